"""Decides how many items of each lane a worker may take. It does no I/O."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from jevfilter.core.questions import Lane

MAX_AT_ONCE = 256
"""In one call to Redis, which serves nobody else meanwhile."""

_EXTRA = 4
"""Items held beyond capacity, which let one call to Redis serve several."""

_CREDIT = 8
"""Bulk turns that count as taken in advance, so that they do not cut into a short burst."""

LONG_BYTES = 8000
"""An item this large runs for long, and leaves its slot to short ones."""


class Offer(NamedTuple):
    """Taken in this order: bulk that is owed, interactive, and bulk to fill what is spare."""

    room: int
    """The most in all."""

    bulk_owed: int
    interactive: int

    spare: int
    """More bulk is taken only while there are fewer new items than this."""


NOTHING = Offer(0, 0, 0, 0)


class ConcurrencyLimits:
    """Either lane may fill the judge. A few more slots keep a full one from shutting out the other.

    Args:
        capacity: The items at once that keep the judge busy.
        bulk_share: The share of items that bulk gets while both lanes have work.
    """

    def __init__(self, capacity: int, bulk_share: float) -> None:
        self.capacity = capacity
        self.held: dict[Lane, int] = {"interactive": 0, "bulk": 0}
        self._long: Counter[tuple[Lane, str]] = Counter()
        self._ratio = bulk_share / (1 - bulk_share)
        self._debt = float(-_CREDIT)
        self._was_filled = False

    def offer(self) -> Offer:
        held = dict(self.held)
        for lane in held if self._long else ():
            long = sum(count for (own, _), count in self._long.items() if own == lane)
            held[lane] -= min(long, 3 * self.capacity)
        # Only a backlog earns the extra, so that a burst goes to idle workers first.
        depth = self.capacity + (min(self.capacity, _EXTRA) if self._was_filled else 0)
        spare = depth - sum(held.values())
        return Offer(
            room=min(max(0, spare + max(1, self.capacity // 8)), MAX_AT_ONCE),
            bulk_owed=max(0, min(math.floor(self._debt), depth - held["bulk"])),
            interactive=max(0, depth - held["interactive"]),
            spare=max(0, spare),
        )

    def take(self, lanes: Iterable[Lane]) -> None:
        """Count what an offer brought."""
        for lane in lanes:
            self.held[lane] += 1
            if lane == "bulk":
                self._debt = max(self._debt - 1, -_CREDIT)
            else:
                self._debt = min(self._debt + self._ratio, 1 + self.capacity * self._ratio)
        self._was_filled = sum(self.held.values()) >= self.capacity

    def release(self, lane: Lane) -> None:
        self.held[lane] -= 1

    def count_long(self, lane: Lane, tenant: str, change: int) -> None:
        self._long[lane, tenant] += change
        if not self._long[lane, tenant]:
            del self._long[lane, tenant]

    @property
    def full(self) -> list[tuple[Lane, str]]:
        """The tenants whose long items fill the judge. No more of theirs are taken in that lane."""
        return [place for place, count in self._long.items() if count >= self.capacity]

    def can_wait(self, lane: Lane) -> bool:
        """Whether a reply may wait for others: the judge stays fed, and its lane is queueing."""
        return (sum(self.held.values()) if lane == "bulk" else self.held[lane]) >= self.capacity
