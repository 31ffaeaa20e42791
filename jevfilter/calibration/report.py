"""Writes evaluations as JSON, and as one HTML page that needs nothing else."""

import base64
from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Any

import jinja2

from jevfilter.calibration.evaluation import Evaluation
from jevfilter.text.strings import without_surrogates

FORMAT_VERSION = 1


def as_json(policy: str, evaluations: Sequence[Evaluation]) -> dict[str, Any]:
    """It holds none of the rows' text."""
    judges = [
        {
            "judge": e.judge,
            "fingerprint": e.fingerprint,
            "calibrated": e.is_calibrated,
            "rows": e.rows,
            "cases": e.cases,
            "not_judged": e.not_judged,
            "metrics": {name: f and f.model_dump() for name, f in e.figures.items()},
            "worst_lines": [mistake.example.line for mistake in e.mistakes],
        }
        for e in evaluations
    ]
    return {"version": FORMAT_VERSION, "policy": policy, "judges": judges}


def as_html(
    source: str, policy: str, meanings: Mapping[str, str], evaluations: Sequence[Evaluation]
) -> str:
    from jevfilter.calibration.plots import plots  # matplotlib is slow to import

    images = {
        title: f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"
        for title, svg in plots(evaluations).items()
    }
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    template = environment.from_string((files(__package__) / "report.html").read_text("utf-8"))
    return without_surrogates(
        template.render(
            source=source, policy=policy, meanings=meanings, evaluations=evaluations, images=images
        )
    )
