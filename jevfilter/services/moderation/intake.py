"""Takes entries from Redis: as many as the judge will soon need, and fairly by their cost."""

import random
import time
from collections import deque
from dataclasses import dataclass, field

from jevfilter.services.moderation.arrivals import Arrivals
from jevfilter.services.moderation.in_flight import InFlight
from jevfilter.services.moderation.streams import CatchUp, Offer, Streams
from jevfilter.services.moderation.tenants import Tenants
from jevfilter.services.runtime.retry import Retry

BATCH = 512
SWEEP_SECONDS = 0.5

_AHEAD_SECONDS = 0.5
"""A worker takes about this much work ahead, so a slow judge leaves the rest to other workers."""

_TENANTS_AT_ONCE = 500
_VERY_LONG = 16
"""At once for one tenant, whatever the judge's capacity, so that memory is left for others."""


@dataclass
class Intake:
    worker: str
    streams: Streams
    arrivals: Arrivals
    in_flight: InFlight
    tenants: Tenants
    retry: Retry
    lease: float
    capacity: int = 0
    """The items at once that keep the judge busy."""
    requests: list[CatchUp] = field(default_factory=list)
    _recent: deque[tuple[float, int]] = field(default_factory=deque)
    _next_sweep: float = 0
    _has_suspect: bool = False

    def completed(self, count: int) -> None:
        self._recent.append((time.monotonic(), count))

    async def take(self) -> bool:
        """Add entries to those in flight. Say whether Redis stopped looking early."""
        in_flight, now, ahead = self.in_flight, time.monotonic(), self._ahead()
        if (self._has_suspect and in_flight.active) or len(in_flight.done) > ahead:
            return False
        names = [
            n for n in self.arrivals.active if in_flight.has_room_for(n) and self.tenants.get(n)
        ]
        wanted, lease = ahead, self.lease if now >= self._next_sweep else 0
        if 2 * (waiting := in_flight.ready.qsize()) > ahead:
            # There is work enough, but a tenant with none here need not wait for it.
            names = [name for name in names if name not in in_flight.ready.by_tenant]
            wanted, lease = min(len(names), 2 * ahead - waiting), 0
        random.shuffle(names)
        goal, word = len(in_flight.jobs) + min(wanted, in_flight.room), ""
        for start in range(0, len(names), _TENANTS_AT_ONCE):
            if word or (count := min(goal - len(in_flight.jobs), wanted)) <= 0:
                break
            word = await self._take(names[start : start + _TENANTS_AT_ONCE], count, lease)
            self._has_suspect = word == "suspect"
            if lease:
                self._next_sweep = 0 if word else now + SWEEP_SECONDS
        return word == "more"

    def _ahead(self) -> int:
        while self._recent and self._recent[0][0] < time.monotonic() - _AHEAD_SECONDS:
            self._recent.popleft()
        return min(max(self.capacity, sum(count for _, count in self._recent)), BATCH)

    async def _take(self, names: list[str], count: int, lease: float) -> str:
        """Long entries have slots of their own, of which one tenant gets only a few."""
        in_flight, active = self.in_flight, self.arrivals.active
        long, each = in_flight.long, max(1, self.capacity // 2)
        rooms = [
            (name, each - long[name, 1], min(each, _VERY_LONG) - long[name, 2]) for name in names
        ]
        offer = Offer(count, 4 * self.capacity - long.total(), rooms)
        active.difference_update(names)
        taken = await self.retry.redis(
            lambda: self.streams.take(self.worker, offer, lease, not in_flight.active)
        )
        active.update(set(names).difference(taken.empty))
        self.requests += taken.requests
        for entry in taken.entries:
            in_flight.add(entry)
        return taken.word
