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
    return rendered(
        "report.html",
        source=source,
        policy=policy,
        meanings=meanings,
        evaluations=evaluations,
        images=images_of(evaluations),
    )


def images_of(evaluations: Sequence[Evaluation]) -> dict[str, str]:
    """The plots by title, as data URLs."""
    from jevfilter.calibration.plots import plots  # matplotlib is slow to import

    return {
        title: f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"
        for title, svg in plots(evaluations).items()
    }


def rendered(template: str, **values: object) -> str:
    """Fill one of this package's templates. Every value is escaped."""
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(lambda name: (files(__package__) / name).read_text("utf-8")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    return without_surrogates(environment.get_template(template).render(values))
