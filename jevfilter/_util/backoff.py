"""The one rule for how long to wait before trying again."""

import math
import random


def backoff(failures: int, first: float, longest: float = math.inf) -> float:
    """Double the pause with each failure, and vary it so that callers do not return together."""
    return min(first * 2.0 ** min(failures - 1, 60), longest) * random.uniform(0.5, 1.5)
