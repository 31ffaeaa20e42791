"""Which decisions are fair labels, and what they say of all the items."""

import math
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Row

_Z = 1.96


class Labels:
    """Tells of each item, shown oldest first, whether its decision is a fair label.

    It must be in the review band or the random sample: what users report is no random draw. And
    it must be older than every such item that still waits, since priority picks who is decided.
    """

    def __init__(self) -> None:
        self._behind: set[tuple[str, str]] = set()

    def is_fair(self, row: Row[Any]) -> bool:
        if row.weight and not row.decided:
            self._behind.add((row.tenant, row.action))
        return bool(row.weight) and (row.tenant, row.action) not in self._behind


@dataclass
class Share:
    """The weighted share of violations among labels."""

    labels: int = 0
    _total: float = 0
    _violations: float = 0
    _squares: float = 0

    def add(self, row: Row[Any]) -> None:
        self.labels += 1
        self._total += row.weight
        self._squares += row.weight**2
        self._violations += row.weight * (row.decided == "block")

    def among(self, count: int) -> tuple[int, int, int] | None:
        """The violations among so many items, and Wilson's 95% interval on the effective size."""
        if not self.labels:
            return None
        share, spread = self._violations / self._total, _Z**2 * self._squares / self._total**2
        middle = (share + spread / 2) / (1 + spread)
        half = math.sqrt(spread * share * (1 - share) + spread**2 / 4) / (1 + spread)
        low, high = max(0.0, middle - half), min(1.0, middle + half)
        return round(count * share), math.floor(count * low), math.ceil(count * high)
