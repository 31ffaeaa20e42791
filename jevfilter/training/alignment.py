"""Lines a student's log-odds up with its teacher's where it counts: at a rule's thresholds."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_ndtr

from jevfilter.judges.fitted.readouts import Array

_STIFFNESS = 2.0
"""How firmly a rule that seldom fires is left as it was."""


def aligned(ours: Array, theirs: Array, levels: Sequence[float]) -> tuple[float, float, float]:
    """Give a slope and a shift for `ours`, and the spread of the teacher's odds around the result.

    A regression draws rare, extreme answers towards the mean, and so across a threshold. This is
    the ordered probit of the teacher's side of each threshold, which is not drawn so.
    """
    spread = float(np.sqrt(np.mean((ours - theirs) ** 2))) + 1e-3
    sides = np.where(theirs[:, None] >= np.array(levels), 1, -1)

    def numbers(free: Array) -> tuple[float, float, float]:
        return math.exp(free[0]), float(free[1]) * spread, math.exp(free[2]) * spread

    def loss(free: Array) -> float:
        slope, shift, error = numbers(free)
        margins = sides * (slope * ours[:, None] + shift - np.array(levels)) / error
        return float(_STIFFNESS * (free @ free) / 2 - log_ndtr(margins).sum())

    return numbers(minimize(loss, np.zeros(3), bounds=[(-3, 3)] * 3).x)
