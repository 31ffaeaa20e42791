"""The report's plots, as SVG. Each has a line for every judge."""

import io
from collections.abc import Callable, Sequence

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.metrics import precision_recall_curve

from jevfilter.calibration.evaluation import Evaluation

_LONGEST_NAME = 36
_MAX_POINTS = 500


def plots(evaluations: Sequence[Evaluation]) -> dict[str, str]:
    """By title."""
    kinds = {
        "Reliability": (_reliability, "Confidence", "Share that are positive"),
        "Precision and recall": (_precision_recall, "Recall", "Precision"),
        "Choosing a threshold": (_thresholds, "Threshold on the confidence", "Share"),
    }
    return {title: _svg(title, evaluations, *kind) for title, kind in kinds.items()}


def _svg(
    title: str,
    evaluations: Sequence[Evaluation],
    draw: Callable[[Axes, Evaluation, str, str], None],
    across: str,
    up: str,
) -> str:
    with matplotlib.rc_context({"text.parse_math": False, "svg.hashsalt": "jevfilter"}):
        figure = Figure(figsize=(4.4, 4), layout="constrained")
        axes = figure.subplots()
        axes.set(title=title, xlabel=across, ylabel=up, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        for number, evaluation in enumerate(evaluations):
            name = evaluation.judge
            name = name if len(name) <= _LONGEST_NAME else f"…{name[-_LONGEST_NAME:]}"
            draw(axes, evaluation, f"{number + 1}. {name}", f"C{number}")
        axes.legend(fontsize="small", loc="best")
        out = io.StringIO()
        figure.savefig(out, format="svg", metadata={"Date": None, "Creator": None})
    return out.getvalue()


def _reliability(axes: Axes, evaluation: Evaluation, name: str, colour: str) -> None:
    if not axes.lines:
        axes.plot([0, 1], [0, 1], ":", color="grey", label="Perfect")
    total, said, true = evaluation.outcomes.bins(evaluation.weights)
    used = total > 0
    x, y = said[used] / total[used], true[used] / total[used]
    axes.plot(x, y, color=colour, label=name)
    axes.scatter(x, y, 10 + 250 * total[used] / total.sum(), color=colour)


def _precision_recall(axes: Axes, evaluation: Evaluation, name: str, colour: str) -> None:
    outcomes, weights = evaluation.outcomes, evaluation.weights
    precision, recall, _ = precision_recall_curve(
        outcomes.is_positive, outcomes.confidences, sample_weight=weights
    )
    axes.plot(recall, precision, color=colour, label=name, drawstyle="steps-post")
    now = [evaluation.figures[key] for key in ("recall", "precision")]
    if now[0] and now[1]:
        axes.scatter([now[0].value], [now[1].value], 50, color=colour, edgecolor="black", zorder=3)


def _thresholds(axes: Axes, evaluation: Evaluation, name: str, colour: str) -> None:
    outcomes, weights = evaluation.outcomes, evaluation.weights
    marks = np.linspace(0, 1, _MAX_POINTS + 1)
    for kind, rows, style in (
        ("positives", outcomes.is_positive, "-"),
        ("negatives", ~outcomes.is_positive, "--"),
    ):
        counts, _ = np.histogram(outcomes.confidences[rows], marks, weights=weights[rows])
        above = counts[::-1].cumsum()[::-1] / max(counts.sum(), 1e-300)
        axes.plot(marks[:-1], above, style, color=colour, label=f"{name}: {kind} at or above")
