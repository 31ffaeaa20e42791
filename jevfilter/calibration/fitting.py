"""Fits the rising map that turns raw confidences into probabilities.

It is Platt's scaling with up to three bends. Unlike isotonic regression it never makes two
scores equal, so rankings survive, and a threshold means the same on either side of it.
"""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from jevfilter.calibration.bounds import Floats, Ints
from jevfilter.policy.guarantees import Calibration, Spread, log_odds

_MAX_PIECES = 4
_RARER_ROWS_FOR_A_PIECE = 40
_MIN_SLOPE, _MIN_WIDTH = 0.02, 0.5
_STIFFNESS = 100.0  # A bend must earn its place: on a few hundred rows, most are noise.
_FOLDS = 5

Points = tuple[tuple[float, float], ...]


def all_log_odds(raw: Floats) -> Floats:
    return np.array([log_odds(p) for p in raw])


def fit(raw: Floats, truth: Floats, weights: Floats | None = None) -> Points:
    """`truth` is 1 or 0 for each row, or a half where its labels disagree."""
    x = all_log_odds(raw)
    weights = np.ones(len(x)) if weights is None else weights / weights.mean()
    positives, negatives = truth.sum(), (1 - truth).sum()
    # Platt's targets stop short of 0 and 1, so a sample that separates well is not taken as proof.
    targets = truth * (positives + 1) / (positives + 2) + (1 - truth) / (negatives + 2)
    pieces = int(np.clip(min(positives, negatives) // _RARER_ROWS_FOR_A_PIECE, 1, _MAX_PIECES))
    knots = _knots(x, truth / max(positives, 1) + (1 - truth) / max(negatives, 1), pieces)

    def reach(values: Floats) -> Floats:
        return np.asarray(np.clip(values[:, None] - knots[:-1], 0, np.diff(knots)))

    centre = reach(x).mean(axis=0)
    design = np.column_stack([np.ones(len(x)), reach(x) - centre])
    bends = np.diff(np.eye(len(knots))[1:], axis=0)

    def loss(parameters: Floats) -> tuple[float, Floats]:
        fitted, bent = design @ parameters, bends @ parameters
        value = weights @ (np.logaddexp(0, fitted) - targets * fitted) + _STIFFNESS * bent @ bent
        slope = design.T @ (weights * (expit(fitted) - targets)) + 2 * _STIFFNESS * bends.T @ bent
        return float(value), slope

    limits = [(None, None), *[(_MIN_SLOPE, 10)] * (len(knots) - 1)]
    start = np.array([0, *[0.2] * (len(knots) - 1)])
    intercept, *slopes = minimize(loss, start, jac=True, bounds=limits).x
    heights = intercept + (reach(knots) - centre) @ slopes
    return tuple((float(k), round(float(h), 4)) for k, h in zip(knots, heights, strict=True))


def _knots(x: Floats, balance: Floats, pieces: int) -> Floats:
    """From the lowest score to the highest, bending where each class has its share of rows."""
    shares = np.linspace(0, 1, pieces + 1)[1:-1]
    knots, last = [x.min() - _MIN_WIDTH / 2], x.max() + _MIN_WIDTH / 2
    for bend in np.quantile(x, shares, weights=balance, method="inverted_cdf"):
        if knots[-1] + _MIN_WIDTH <= bend <= last - _MIN_WIDTH:
            knots.append(bend)
    return np.asarray(np.round([*knots, last], 3))


def cross_fitted(raw: Floats, truth: Floats, units: Ints, weights: Floats | None = None) -> Floats:
    """Each row's probability, by a map that saw nothing of its unit. It needs two units."""
    _, unit = np.unique(units, return_inverse=True)
    folds = (np.random.default_rng(0).permutation(unit.max() + 1) % _FOLDS)[unit]
    found = np.empty(len(raw))
    for fold in np.unique(folds):
        rest = folds != fold
        points = fit(raw[rest], truth[rest], None if weights is None else weights[rest])
        calibration = Calibration(fingerprint="", wording="", log_odds=points)
        found[~rest] = [calibration.apply(p) for p in raw[~rest]]
    return found


def spread_of(raw: Floats, units: Ints, weights: Floats | None) -> Spread:
    marks = np.quantile(raw, np.linspace(0.05, 0.95, 10), weights=weights, method="inverted_cdf")
    shares = (
        (float(mark), round(float(np.average(raw <= mark, weights=weights)), 4))
        for mark in np.unique(marks)
    )
    return Spread(rows=len(raw), cases=len(np.unique(units)), shares=tuple(shares))
