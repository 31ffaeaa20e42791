"""Measures a policy with one judge: its figures, and its worst mistakes."""

import logging
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from jevfilter.calibration.bounds import Floats
from jevfilter.calibration.examples import Example
from jevfilter.calibration.metrics import Figure, Outcomes, figure
from jevfilter.calibration.scoring import Scored
from jevfilter.calibration.search import CONTESTED
from jevfilter.pipeline.passages import estimate_tokens
from jevfilter.policy import FilterPolicy, Table

logger = logging.getLogger("jevfilter")

MISTAKES_OF_A_KIND = 10


@dataclass(frozen=True)
class Mistake:
    example: Example
    action: str
    confidence: float


@dataclass(frozen=True)
class Evaluation:
    judge: str
    fingerprint: str
    is_calibrated: bool
    rows: int
    cases: int
    not_judged: int
    figures: Mapping[str, Figure | None]
    outcomes: Outcomes
    weights: Floats
    mistakes: Sequence[Mistake]


def outcomes_of(table: Table, scored: Scored) -> tuple[Outcomes, list[str]]:
    """A row that was labelled both ways counts as wrong, whatever was done with it."""
    actions, confidences = scored.replay(table)
    acted, labels = np.isin(actions, ["keep", "review", "block"]), scored.columns.labels
    is_positive = np.where(labels == CONTESTED, ~acted, labels == 1)
    if not isinstance(table, FilterPolicy):
        return Outcomes(is_positive, confidences, acted, np.equal(actions, "block")), actions
    tokens = np.array([estimate_tokens(example.text) for example in scored.examples], np.float64)
    return Outcomes(is_positive, confidences, acted, None, scored.columns.batches, tokens), actions


def evaluate(
    table: Table,
    scored: Scored,
    judge: str,
    seconds: float,
    price: float | None,
    only: Container[str] | None = None,
) -> Evaluation:
    """`seconds` is what the judge took for these rows, and `price` what an hour of it costs."""
    columns = scored.columns
    if table.guarantee and table.guarantee.labels == columns.digest:
        logger.warning("The policy was calibrated on these very rows, so its figures flatter it.")
    table = table.without_guarantee(scored.fingerprint)
    outcomes, actions = outcomes_of(table, scored)
    figures = {
        name: figure(measure, columns.units, columns.weights)
        for name, measure in outcomes.measures().items()
        if only is None or name in only
    }
    rows = len(scored.examples)
    pace = 1000 * seconds / max(rows + scored.not_judged, 1)
    figures["seconds_per_1000"] = Figure(value=pace, low=None, high=None)
    if price is not None:
        figures["cost_per_1000"] = Figure(value=pace * price / 3600, low=None, high=None)

    order = np.argsort(outcomes.confidences, kind="stable")
    missed = order[(outcomes.is_positive & ~outcomes.acted)[order]]
    false_alarms = order[(outcomes.acted & ~outcomes.is_positive)[order]][::-1]
    worst = [*missed[:MISTAKES_OF_A_KIND], *false_alarms[:MISTAKES_OF_A_KIND]]
    return Evaluation(
        judge=judge,
        fingerprint=scored.fingerprint,
        is_calibrated=any(rule.calibration for rule in table.rules.values()),
        rows=rows,
        cases=len(set(columns.units)),
        not_judged=scored.not_judged,
        figures=figures,
        outcomes=outcomes,
        weights=np.ones(rows) if columns.weights is None else columns.weights,
        mistakes=[Mistake(scored.examples[n], actions[n], outcomes.confidences[n]) for n in worst],
    )
