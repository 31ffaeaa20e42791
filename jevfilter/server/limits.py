"""How often each caller may ask, and how much the server takes on at once."""

from __future__ import annotations

import itertools
import time
from collections.abc import Hashable
from dataclasses import dataclass

from jevfilter.server.refusals import RefusalError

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
        self._buckets[caller] = tokens - (tokens >= 1), now
        if len(self._buckets) > _MOST_CALLERS:
            del self._buckets[next(iter(self._buckets))]
        if tokens < 1:
            message = f"over the limit of {per_minute:g} a minute"
            raise RefusalError(
                429, "rate_limited", message, retry_after=(1 - tokens) * 60 / per_minute
            )


@dataclass(slots=True, eq=False)
class Ticket:
    since: float
    texts: int = 1
    size: int = 0


class Load:
    """Refuses at the door, before a body is read, what would only lengthen the queue."""

    def __init__(self, max_texts: float) -> None:
        self.capacity = 1
        self.texts = 0
        self._max_texts = max_texts
        self._bytes = 0
        self._tickets: dict[Ticket, None] = {}

    def enter(self, size: int) -> Ticket:
        """`size` is the most that the body can come to."""
        now, count = time.monotonic(), len(self._tickets)
        is_full = self.texts >= self._max_texts or self._bytes >= MAX_PENDING_BYTES
        if not is_full and count > self.capacity:
            middle = next(itertools.islice(self._tickets, count // 2, None))
            is_full = now - middle.since > STANDING_SECONDS
        if is_full:
            raise _overloaded()
        ticket = Ticket(now, size=size)
        self._tickets[ticket] = None
        self.texts += 1
        self._bytes += size
        return ticket

    def resize(self, ticket: Ticket, size: int) -> None:
        self._bytes += size - ticket.size
        ticket.size = size

    def weigh(self, ticket: Ticket, texts: int) -> None:
        """A request of any size gets in while there is some room, so that none is starved."""
        if self.texts - ticket.texts >= self._max_texts:
            raise _overloaded()
        self.texts += max(texts, 1) - ticket.texts
        ticket.texts = max(texts, 1)

    def leave(self, ticket: Ticket) -> None:
        del self._tickets[ticket]
        self.texts -= ticket.texts
        self._bytes -= ticket.size


def _overloaded() -> RefusalError:
    return RefusalError(429, "overloaded", "the server has all that it can take. Try again")
