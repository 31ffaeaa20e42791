"""A policy's figures on labelled rows, each with an interval from resampling whole cases."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from sklearn.metrics import average_precision_score, ndcg_score, roc_auc_score

from jevfilter._util.model import Model
from jevfilter.calibration.bounds import Flags, Floats, Ints

BINS = 10
RESAMPLES = 500
NDCG_DEPTH = 10


class Figure(Model):
    value: float

    low: float | None
    high: float | None
    """The ends of a 95% interval. `None` where there are too few cases for one."""


@dataclass(frozen=True)
class Outcomes:
    """What a policy did with rows. Each measure takes a weight for every row."""

    is_positive: Flags
    confidences: Floats

    acted: Flags
    """Kept, or flagged."""

    blocked: Flags | None = None
    batches: Ints | None = None
    tokens: Floats | None = None

    def measures(self) -> dict[str, Callable[[Floats], float]]:
        good, acted = self.is_positive, self.acted
        found: dict[str, Callable[[Floats], float]] = {
            "auroc": lambda w: self._ranking(roc_auc_score, w),
            "average_precision": lambda w: self._ranking(average_precision_score, w),
            "f1": lambda w: _ratio(2 * w @ (good & acted), w @ good + w @ acted),
            "precision": lambda w: _share(good, acted, w),
            "recall": lambda w: _share(acted, good, w),
            "false_positive_rate": lambda w: _share(acted, ~good, w),
            "calibration_error": self.calibration_error,
            "brier": self.brier,
        }
        if (blocked := self.blocked) is not None:
            found["block_precision"] = lambda w: _share(good, blocked, w)
            found["block_recall"] = lambda w: _share(blocked, good, w)
            found["block_false_positive_rate"] = lambda w: _share(blocked, ~good, w)
            found["review_share"] = lambda w: _ratio(w @ (acted & ~blocked), w.sum())
        if (tokens := self.tokens) is not None:
            firsts, recalls, gains = self._by_query
            found["recall_per_query"] = lambda w: _ratio(w[firsts] @ recalls, w[firsts].sum())
            found["complete"] = lambda w: _ratio(w[firsts] @ (recalls == 1), w[firsts].sum())
            found["ndcg"] = lambda w: _ratio(w[firsts] @ gains, w[firsts].sum())
            found["tokens_saved"] = lambda w: _ratio(w @ (tokens * ~acted), w @ tokens)
        return found

    def bins(self, weights: Floats) -> tuple[Floats, Floats, Floats]:
        """For ten equal bands of confidence: the weight, and its sums of confidence and truth."""
        band = np.minimum(self.confidences * BINS, BINS - 1).astype(int)
        parts = weights, weights * self.confidences, weights * self.is_positive
        total, said, true = (np.asarray(np.bincount(band, p, BINS), np.float64) for p in parts)
        return total, said, true

    def calibration_error(self, weights: Floats) -> float:
        total, said, true = self.bins(weights)
        return _ratio(np.abs(said - true).sum(), total.sum())

    def brier(self, weights: Floats) -> float:
        return _ratio(weights @ (self.confidences - self.is_positive) ** 2, weights.sum())

    def _ranking(self, measure: Callable[..., float], weights: Floats) -> float:
        drawn = weights > 0
        if len(np.unique(self.is_positive[drawn])) < 2:
            return math.nan
        truth, scores = self.is_positive[drawn], self.confidences[drawn]
        return float(measure(truth, scores, sample_weight=weights[drawn]))

    @cached_property
    def _by_query(self) -> tuple[Ints, Floats, Floats]:
        """Of each query that has a relevant passage: one of its rows, its recall and its nDCG."""
        assert self.batches is not None
        order = np.argsort(self.batches, kind="stable")
        firsts, recalls, gains = [], [], []
        for rows in np.split(order, np.flatnonzero(np.diff(self.batches[order])) + 1):
            if (good := self.is_positive[rows]).any():
                firsts.append(rows[0])
                recalls.append(self.acted[rows][good].mean())
                scores = [self.confidences[rows]]
                gains.append(ndcg_score([good], scores, k=NDCG_DEPTH) if len(rows) > 1 else 1)
        return np.array(firsts, np.int64), np.array(recalls), np.array(gains)


def figure(
    measure: Callable[[Floats], float], units: Ints, weights: Floats | None
) -> Figure | None:
    """`None` where the measure has no meaning. Every call draws the same resamples."""
    weights = np.ones(len(units)) if weights is None else weights
    if math.isnan(value := measure(weights)):
        return None
    _, unit = np.unique(units, return_inverse=True)
    count, rng = int(unit.max()) + 1, np.random.default_rng(0)
    draws = (
        np.bincount(rng.integers(count, size=count), minlength=count) for _ in range(RESAMPLES)
    )
    values = [v for v in (measure(weights * times[unit]) for times in draws) if not math.isnan(v)]
    if count < 5 or len(values) < 0.9 * RESAMPLES:
        return Figure(value=value, low=None, high=None)
    low, high = np.quantile(values, [0.025, 0.975])
    return Figure(value=value, low=low, high=high)


def _ratio(part: float | Floats, whole: float | Floats) -> float:
    return float(part / whole) if whole else math.nan


def _share(these: Flags, among: Flags, weights: Floats) -> float:
    return _ratio(weights @ (these & among), weights @ among)
