"""How often each caller may ask, and how much the server takes on at once."""

import itertools
import time
from collections.abc import Hashable
from dataclasses import dataclass, field

from jevfilter.services.server.errors import ApiError

STANDING_SECONDS = 5.0
"""When most requests have been here this long, more would only wait."""

MAX_PENDING_BYTES = 128 * 2**20

_OVERDRAFT = 4
"""Callers below their share may take the total to this many budgets."""
_MOST_CALLERS = 100_000
_MOST_REQUESTS = 2000


class Rates:
    """A token bucket for each caller, which holds a minute's worth."""

    def __init__(self) -> None:
        self._buckets: dict[Hashable, tuple[float, float]] = {}

    def spend(self, caller: Hashable, per_minute: float) -> None:
        now, size = time.monotonic(), max(1.0, per_minute)
        tokens, then = self._buckets.pop(caller, (size, now))
        tokens = min(size, tokens + (now - then) * per_minute / 60)
        self._buckets[caller] = tokens - 1 if tokens >= 1 else tokens, now
        if len(self._buckets) > _MOST_CALLERS:
            del self._buckets[next(iter(self._buckets))]
        if tokens < 1:
            message = f"over the limit of {per_minute:g} a minute"
            raise ApiError(429, "rate_limited", message, retry_after=(1 - tokens) * 60 / per_minute)

    def refund(self, caller: Hashable) -> None:
        if bucket := self._buckets.get(caller):
            self._buckets[caller] = bucket[0] + 1, bucket[1]


@dataclass(slots=True, eq=False)
class Usage:
    """What is in flight: of one request, of one caller, or in all."""

    texts: int = 0
    size: int = 0


@dataclass(slots=True, eq=False)
class _Caller(Usage):
    requests: int = 0
    started: dict[int, dict["Reservation", float]] = field(default_factory=dict)
    """When each request was passed to the judge, by the number of digits in its size."""


@dataclass(slots=True, eq=False)
class Reservation(Usage):
    caller: Hashable = None
    peers: dict["Reservation", float] | None = None


class Load:
    """Refuses what would only lengthen the queue, and refuses it to those who filled it.

    A budget binds a caller only once that caller has an equal share of it.
    """

    def __init__(self, max_texts: float) -> None:
        self.capacity = 1
        self._max_texts = max_texts
        self._all = Usage()
        self._callers: dict[Hashable, _Caller] = {}

    @property
    def texts(self) -> int:
        return self._all.texts

    def enter(self, caller: Hashable) -> Reservation:
        """Before the body is read. Until some of it arrives, a request costs next to nothing."""
        own = self._callers.get(caller) or _Caller()
        is_full = self._is_over(own.texts, self._all.texts, self._max_texts)
        if is_full or own.requests >= max(self._max_texts, _MOST_REQUESTS):
            raise _overloaded()
        self._callers[caller] = own
        own.requests += 1
        return Reservation(caller=caller)

    def receive(self, reservation: Reservation, size: int) -> None:
        """Count bytes of a body as they arrive, or as it expands."""
        own = self._callers[reservation.caller]
        others = own.size - reservation.size, self._all.size - reservation.size
        if self._is_over(*others, MAX_PENDING_BYTES):
            raise _overloaded()
        for usage in (reservation, own, self._all):
            usage.size += size

    def reserve(self, reservation: Reservation, texts: int) -> None:
        """A request of any size gets in while there is some room, so that none is starved.

        Only requests of about its own size count as a standing queue, so short overtakes long.
        """
        own, now = self._callers[reservation.caller], time.monotonic()
        peers = own.started.setdefault(len(str(reservation.size)), {})
        is_standing = len(peers) > self.capacity and (
            now - next(itertools.islice(peers.values(), len(peers) // 2, None)) > STANDING_SECONDS
        )
        if is_standing or self._is_over(own.texts, self._all.texts, self._max_texts):
            raise _overloaded()
        reservation.peers, peers[reservation] = peers, now
        for usage in (reservation, own, self._all):
            usage.texts += texts

    def leave(self, reservation: Reservation) -> None:
        own = self._callers[reservation.caller]
        for usage in (own, self._all):
            usage.texts -= reservation.texts
            usage.size -= reservation.size
        if reservation.peers:
            del reservation.peers[reservation]
        own.requests -= 1
        if not own.requests:
            del self._callers[reservation.caller]

    def _is_over(self, own: int, total: int, budget: float) -> bool:
        if total < budget:
            return False
        return own * len(self._callers) >= budget or total >= _OVERDRAFT * budget


def _overloaded() -> ApiError:
    return ApiError(429, "overloaded", "the server has all that it can take. Try again")
