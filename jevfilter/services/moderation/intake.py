"""Takes entries from Redis: as many as the judge will soon need, and fairly by their cost."""

import asyncio
import bisect
import functools
import logging
import random
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from jevfilter.core.errors import JevFilterError
from jevfilter.services.moderation.arrivals import Arrivals
from jevfilter.services.moderation.in_flight import InFlight
from jevfilter.services.moderation.streams import (
    BRIEF_SECONDS,
    LONG_BYTES,
    CatchUp,
    Entry,
    Offer,
    Streams,
    Taken,
)
from jevfilter.services.moderation.tenants import Tenants
from jevfilter.services.runtime.retry import Retry

logger = logging.getLogger("jevfilter")

BATCH = 512
SWEEP_SECONDS = 0.5

_AHEAD_SECONDS = 0.5
"""A worker takes about this much work ahead, so a slow judge leaves the rest to other workers."""

_TENANTS_AT_ONCE = 500
_VERY_LONG = 16
"""At once for one tenant, whatever the judge's capacity, so that memory is left for others."""

_SLOTS_AT_ONCE = 32
_REST_SECONDS = 0.2
_ALONE_SECONDS = 2.0
"""For the call that takes an entry to run alone. Should it come late, it runs beside others."""

_Room = tuple[str, int, int]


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

    def __post_init__(self) -> None:
        streams = self.streams
        self._source = SlotBySlot(streams, self.arrivals.wake) if streams.is_cluster else streams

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
            lambda: self._source.take(self.worker, offer, lease, not in_flight.active)
        )
        active.update(set(names).difference(taken.empty))
        self.requests += taken.requests
        for entry in taken.entries:
            in_flight.add(entry)
        return taken.word


class SlotBySlot:
    """Takes from a cluster, where a script reaches one tenant: in rounds of calls at once.

    A round divides what is left of the offer equally, and those that used their share go again.
    A tenant that fails or is slow is left out, and no error is raised for it.
    """

    def __init__(self, streams: Streams, wake: Callable[[], None]) -> None:
        self._streams = streams
        self._wake = wake
        self._late: dict[str, asyncio.Task[Taken]] = {}
        """Each tenant's latest call that nobody waits for."""
        self._entries: list[Entry] = []
        self._requests: list[CatchUp] = []
        """Those two are what such calls brought."""
        self._lease = 0.0
        self._unswept: set[str] = set()
        self._failures: dict[str, tuple[float, str]] = {}
        self._suspect: str | None = None

    async def take(self, worker: str, offer: Offer, lease: float, is_idle: bool) -> Taken:
        entries, self._entries = self._entries[: offer.short], self._entries[offer.short :]
        requests, self._requests = self._requests, []
        if lease:  # The offer may run out before a tenant's turn.
            self._lease = lease
            self._unswept.update(name for name, *_ in offer.by_tenant)
        turns = deque(room for room in offer.by_tenant if self._is_worth_waiting_for(worker, room))
        suspect = next((room for room in turns if room[0] == self._suspect), None)
        if suspect and (entries or not is_idle):
            return Taken(entries, "suspect", [], requests)
        self._suspect = None
        short, size = offer.short - len(entries), sum(entry.size for entry in entries)
        long = max(0, offer.long - sum(entry.size >= LONG_BYTES[0] for entry in entries))
        empty, word = [], "more" if self._entries else ""
        while turns and short > 0 and size < offer.bytes and word != "suspect":
            if suspect:
                shares = [Offer(1, 0, [suspect])]
            else:
                shares = _shares(turns, short, long, offer.bytes - size)
            is_alone, suspect = bool(suspect), None
            for share, taken in await self._round(worker, shares, is_alone):
                name, *room = share.by_tenant[0]
                entries += taken.entries
                requests += taken.requests
                empty += taken.empty
                count = len(taken.entries) - taken.long
                short, long = short - count, long - taken.long
                size += sum(entry.size for entry in taken.entries)
                if taken.word == "suspect" or not word:
                    word = taken.word
                if taken.word == "suspect":
                    self._unswept.add(name)
                    self._suspect = None if is_alone else name
                elif taken.word == "more":  # It may have left some of a dead worker's entries.
                    self._unswept.add(name)
                elif not (taken.empty or is_alone) and (
                    count == share.short or (taken.long == share.long and long > 0)
                ):
                    for entry in taken.entries:
                        if length := bisect.bisect(LONG_BYTES, entry.size):
                            room[length - 1] -= 1
                    turns.append((name, room[0], room[1]))
        return Taken(entries, word or ("more" if size >= offer.bytes else ""), empty, requests)

    def _is_worth_waiting_for(self, worker: str, room: _Room) -> bool:
        """A stalled shard is asked for one entry, to learn when it is back."""
        name, streams = room[0], self._streams
        if name in self._failures and time.monotonic() < self._failures[name][0]:
            return False
        if streams.store.stalled(streams.prefix(name)) < BRIEF_SECONDS:
            return True
        if name not in self._late:
            call = streams.store.spawn(streams.take(worker, Offer(1, 0, [room]), 0, False))
            self._leave(name, call)
        return False

    async def _round(
        self, worker: str, shares: list[Offer], is_alone: bool
    ) -> list[tuple[Offer, Taken]]:
        streams, calls = self._streams, {}
        for share in shares:
            name = share.by_tenant[0][0]
            lease = self._lease if name in self._unswept else 0
            self._unswept.discard(name)
            calls[name] = streams.store.spawn(streams.take(worker, share, lease, is_alone))
        by_key = {streams.prefix(name): call for name, call in calls.items()}
        await streams.store.wait(by_key, _ALONE_SECONDS if is_alone else BRIEF_SECONDS)
        results = []
        for share, (name, call) in zip(shares, calls.items(), strict=True):
            if not call.done():
                self._leave(name, call)
            elif taken := self._result(name, call):
                results.append((share, taken))
        return results

    def _leave(self, name: str, call: asyncio.Task[Taken]) -> None:
        self._late[name] = call
        call.add_done_callback(functools.partial(self._keep, name))

    def _keep(self, name: str, call: asyncio.Task[Taken]) -> None:
        """It may say that the tenant is empty, which by the next offer may no longer be true."""
        if self._late.get(name) is call:
            del self._late[name]
        if not call.cancelled() and (taken := self._result(name, call)):
            self._entries += taken.entries
            self._requests += taken.requests
            if taken.entries or taken.requests:
                self._wake()

    def _result(self, name: str, call: asyncio.Task[Taken]) -> Taken | None:
        _, said = self._failures.pop(name, (0, ""))
        try:
            return call.result()
        except JevFilterError as error:
            self._failures[name] = time.monotonic() + _REST_SECONDS, str(error)
            if str(error) != said:
                logger.warning("Cannot take items", extra={"tenant": name, "reason": str(error)})
            return None


def _shares(turns: deque[_Room], short: int, long: int, size: int) -> list[Offer]:
    """Take the next tenants out of `turns`, and give each an offer. They add up to no more."""
    count, each = min(len(turns), short, _SLOTS_AT_ONCE), max(1, short // len(turns))
    return [
        Offer(each, (long + count - 1 - n) // count, [turns.popleft()], max(1, size // count))
        for n in range(count)
    ]
