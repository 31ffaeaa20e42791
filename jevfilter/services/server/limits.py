"""How often each caller may ask, and how much the server takes on at once."""

import itertools
import time
from collections.abc import Hashable
from dataclasses import dataclass

from jevfilter.services.server.errors import ApiError

STANDING_SECONDS = 5.0
"""When most requests have been here this long, more would only wait."""

MAX_PENDING_BYTES = 128 * 2**20

_MOST_CALLERS = 100_000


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


@dataclass(slots=True, eq=False)
class Reservation:
    since: float
    texts: int = 1
    size: int = 0


class Load:
    """Refuses before a body is read, what would only lengthen the queue."""

    def __init__(self, max_texts: float) -> None:
        self.capacity = 1
        self.texts = 0
        self._max_texts = max_texts
        self._bytes = 0
        self._reservations: dict[Reservation, None] = {}

    def enter(self, size: int) -> Reservation:
        """`size` is the most that the body can come to."""
        now, count = time.monotonic(), len(self._reservations)
        is_full = self.texts >= self._max_texts or self._bytes >= MAX_PENDING_BYTES
        if not is_full and count > self.capacity:
            middle = next(itertools.islice(self._reservations, count // 2, None))
            is_full = now - middle.since > STANDING_SECONDS
        if is_full:
            raise _overloaded()
        reservation = Reservation(now, size=size)
        self._reservations[reservation] = None
        self.texts += 1
        self._bytes += size
        return reservation

    def resize(self, reservation: Reservation, size: int) -> None:
        self._bytes += size - reservation.size
        reservation.size = size

    def reserve(self, reservation: Reservation, texts: int) -> None:
        """A request of any size gets in while there is some room, so that none is starved."""
        if self.texts - reservation.texts >= self._max_texts:
            raise _overloaded()
        self.texts += max(texts, 1) - reservation.texts
        reservation.texts = max(texts, 1)

    def leave(self, reservation: Reservation) -> None:
        del self._reservations[reservation]
        self.texts -= reservation.texts
        self._bytes -= reservation.size


def _overloaded() -> ApiError:
    return ApiError(429, "overloaded", "the server has all that it can take. Try again")
