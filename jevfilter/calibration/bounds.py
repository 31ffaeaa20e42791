"""P-values for "the true error rate is above the limit". A small one certifies that it is not.

Angelopoulos, Bates, Candès, Jordan and Lei, "Learn then Test", 2021.
"""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.special import rel_entr
from scipy.stats import binom

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]

_ROUNDING = 1e-7


def binomial(errors: Floats, cases: Floats, limit: float) -> Floats:
    """Exact, for cases that each fail wholly or not at all."""
    return np.asarray(binom.cdf(np.ceil(errors - _ROUNDING), np.rint(cases), limit))


def hoeffding_bentkus(errors: Floats, cases: Floats, limit: float) -> Floats:
    """For cases that may fail in part, each by a share between 0 and 1."""
    rate = np.clip(errors / np.maximum(cases, 1), 0, limit)
    hoeffding = np.exp(-cases * (rel_entr(rate, limit) + rel_entr(1 - rate, 1 - limit)))
    return np.asarray(np.minimum(hoeffding, math.e * binomial(errors, cases, limit)))


def cases_needed(limit: float, risk: float) -> int:
    """The fewest cases that certify a limit under either bound, if none of them fails."""
    return math.ceil(math.log(risk) / math.log1p(-limit) - _ROUNDING)
