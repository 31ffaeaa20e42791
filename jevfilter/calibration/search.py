"""Finds the thresholds at which a target holds. Pure: arrays in, and arrays out.

A sample's scores cut the line into steps, and every threshold within a step acts on the same
rows. Steps are tested in an order fixed in advance, from the safe end, until one fails. A wrong
threshold can then pass only if the first wrong one does, which is as rare as a single test allows.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jevfilter.calibration import bounds
from jevfilter.calibration.bounds import Flags, Floats, Ints
from jevfilter.policy.guarantees import Measure, Target

CONTESTED = -1
"""The label of a row that was labelled both ways. It counts only where it would be an error."""

_PILOT_SHARE = 0.25
_STARTS = (1.0, 0.6)
_MARGIN = 1e-5


@dataclass(frozen=True)
class Sample:
    scores: Floats
    """A row is acted on from its score down. An infinite one means always, or never."""

    labels: Ints

    units: Ints
    """Rows with the same number are not independent. They count as one case, by their mean."""

    weights: Floats | None = None
    strata: Ints | None = None

    @cached_property
    def edges(self) -> Floats:
        """Step `n` is the thresholds above edge `n - 1`, up to and including edge `n`."""
        return np.unique(self.scores[np.isfinite(self.scores)])

    @cached_property
    def is_by_row(self) -> bool:
        return len(np.unique(self.units)) == len(self.units)

    def curve(self, measure: Measure, rows: Flags | None = None) -> tuple[Floats, Floats]:
        """At each step, the sum of the cases' error rates, and the number of cases."""
        chosen = np.arange(len(self.scores)) if rows is None else np.flatnonzero(rows)
        order = chosen[np.lexsort((-self.scores[chosen], self.units[chosen]))]
        _, firsts, unit = np.unique(self.units[order], return_index=True, return_inverse=True)
        own = (self.labels[order] == np.array([[1], [0], [CONTESTED]])).astype(np.float64)
        totals = np.array([np.bincount(unit, kind, len(firsts)) for kind in own], float)[:, unit]
        running = own.cumsum(axis=1)
        acted = running - (running - own)[:, firsts][:, unit]  # Once the threshold reaches the row.
        weights = np.ones(len(order)) if self.weights is None else self.weights[order]
        before, after = (_state(measure, a, totals) * weights for a in (acted - own, acted))

        scores, steps = self.scores[order], len(self.edges) + 1
        step, can_act = np.searchsorted(self.edges, scores), scores > -math.inf
        changes = np.stack([np.bincount(step, d * can_act, steps) for d in after - before])
        errors, cases = before[:, firsts].sum(axis=1)[:, None] + changes[:, ::-1].cumsum(1)[:, ::-1]
        return errors, cases

    def p_values(self, target: Target, rows: Flags | None = None) -> Floats:
        """With strata, the largest of theirs: a step passes only if it does in all."""
        is_binary = self.is_by_row or target.measure == "complete"
        test = bounds.binomial if is_binary else bounds.hoeffding_bentkus
        rows = np.ones(len(self.scores), bool) if rows is None else rows
        parts = [rows]
        if self.strata is not None:
            parts = [rows & (self.strata == stratum) for stratum in np.unique(self.strata)]
        found = [test(*self.curve(target.measure, part), target.error_rate) for part in parts]
        return np.asarray(np.max(found, axis=0))


def _state(measure: Measure, acted: Floats, totals: Floats) -> Floats:
    """A case's error rate, and whether it has one, given how many of each label were acted on."""
    (good, bad, contested), (all_good, all_bad, all_contested) = acted, totals
    if measure in {"recall", "complete"}:
        missed = all_contested - contested
        errors, size = all_good - good + missed, all_good + missed
        if measure == "complete":
            return np.stack([errors > 0, size > 0]).astype(np.float64)
    else:
        errors = bad + contested
        size = errors + good if measure == "precision" else all_bad + contested
    return np.stack([errors / np.maximum(size, 1), size > 0])


def passing(sample: Sample, target: Target, risk: float | None) -> Flags:
    """The steps at which a target holds, except with a chance of `risk` that any of them does not.

    Without a risk, those at which it holds in the sample. That is an estimate, and no promise.
    """
    if risk is None:
        errors, cases = sample.curve(target.measure)
        slack = 1e-9 * cases.max()
        return np.asarray((cases > slack) & (errors <= target.error_rate * cases + slack))
    if target.measure == "precision":
        return _passing_precision(sample, target, risk)
    passes = sample.p_values(target) <= risk
    if target.is_about_misses:
        return np.logical_and.accumulate(passes)
    return np.logical_and.accumulate(passes[::-1])[::-1]


def _passing_precision(sample: Sample, target: Target, risk: float) -> Flags:
    """Precision has no safe end: at the top too few rows are left, and it may rise and fall.

    So a random part of the cases picks where to start, and the rest do the testing.
    """
    _, unit = np.unique(sample.units, return_inverse=True)
    is_pilot = (np.random.default_rng(0).random(unit.max() + 1) < _PILOT_SHARE)[unit]
    found = np.zeros(len(sample.edges) + 1, bool)
    choices = np.flatnonzero(np.isin(sample.edges, sample.scores[is_pilot]))
    if not len(choices):
        return found
    best = int(sample.p_values(target, is_pilot)[choices].argmin())
    passes = sample.p_values(target, ~is_pilot) <= risk / len(_STARTS)
    for share in _STARTS:
        start = choices[-math.ceil((len(choices) - best) * share)]
        found[: start + 1] |= np.logical_and.accumulate(passes[start::-1])[::-1]
    return found


def threshold(sample: Sample, targets: Sequence[Target], risk: float | None) -> float | None:
    """The threshold that meets all the targets, each at this risk, with the least given away."""
    steps = np.flatnonzero(np.all([passing(sample, target, risk) for target in targets], axis=0))
    if not len(steps) or not len(sample.edges):
        return None
    wants_highest = any(target.is_about_misses for target in targets)
    step = steps[-1] if wants_highest else steps[0]
    if step == len(sample.edges) and not (sample.scores == math.inf).any():
        return None  # It would act on nothing.
    edges = np.concatenate([sample.edges[:1] - 1, sample.edges, sample.edges[-1:] + 1])
    low, high = edges[step : step + 2]
    margin = min(_MARGIN, (high - low) / 2)  # So that rounding cannot move a row across.
    return float(high - margin if wants_highest else low + margin)


def cases_needed(target: Target, risk: float) -> int:
    if target.measure != "precision":
        return bounds.cases_needed(target.error_rate, risk)
    tested = bounds.cases_needed(target.error_rate, risk / len(_STARTS))
    return math.ceil(tested / (1 - _PILOT_SHARE))


def best_possible(sample: Sample, target: Target, risk: float | None) -> Target | None:
    """The strictest target of this kind that the sample supports, to a thousandth."""

    def allowing(thousandths: int) -> Target:
        is_rate = target.measure == "false_positive_rate"
        value = (thousandths if is_rate else 1000 - thousandths) / 1000
        return target.model_copy(update={"value": value})

    fails, holds = 0, 1000
    while holds - fails > 1:
        middle = (fails + holds) // 2
        if threshold(sample, [allowing(middle)], risk) is None:
            fails = middle
        else:
            holds = middle
    return allowing(holds) if holds < 1000 else None
