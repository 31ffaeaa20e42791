"""Ridge regression, with predictions for rows that it was not fitted on."""

from dataclasses import dataclass

import numpy as np
from sklearn.model_selection import GroupKFold

from jevfilter.judges.fitted.readouts import Array

_PENALTIES = np.geomspace(0.01, 30, 8)
"""For features whose variances add up to 1."""

_FOLDS = 5


@dataclass(frozen=True)
class Line:
    weight: Array
    bias: Array

    unseen: Array
    """Each row's prediction from the folds that it was not in."""


def fit(features: Array, targets: Array, groups: Array, weights: Array | None = None) -> Line:
    """The penalty is the one that predicts best across folds. A group is never split."""
    shares = np.ones(len(features)) if weights is None else weights / weights.mean()
    scale = (features.std(axis=0) + 1e-6) * np.sqrt(features.shape[1])
    x = features.astype(np.float64) / scale
    unseen = np.zeros((len(_PENALTIES), *targets.shape))
    for seen, left in GroupKFold(min(_FOLDS, len(set(groups.tolist())))).split(x, groups=groups):
        for index, (weight, bias) in enumerate(_solutions(x[seen], targets[seen], shares[seen])):
            unseen[index, left] = x[left] @ weight + bias
    best = int((((unseen - targets) ** 2).sum(axis=2) @ shares).argmin())
    weight, bias = _solutions(x, targets, shares)[best]
    return Line(weight / scale[:, None], bias, unseen[best])


def _solutions(x: Array, y: Array, shares: Array) -> list[tuple[Array, Array]]:
    """One for each penalty, from one decomposition of the smaller of the two products."""
    x_mean, y_mean = (np.average(values, axis=0, weights=shares) for values in (x, y))
    root = np.sqrt(shares)[:, None]
    x, y = (x - x_mean) * root, (y - y_mean) * root
    is_wide = x.shape[1] > len(x)
    values, vectors = np.linalg.eigh(x @ x.T if is_wide else x.T @ x)
    along = vectors.T @ (y if is_wide else x.T @ y)
    solved = (vectors @ (along / (values[:, None] + penalty)) for penalty in _PENALTIES)
    weights = (x.T @ solution if is_wide else solution for solution in solved)
    return [(weight, y_mean - x_mean @ weight) for weight in weights]
