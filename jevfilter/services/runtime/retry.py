"""Waits out an outage of Redis or the database, and says so once."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from jevfilter._util.backoff import backoff
from jevfilter._util.pools import DATABASE
from jevfilter.core.errors import ConfigError, NotJudgedError

logger = logging.getLogger("jevfilter")

T = TypeVar("T")

_FIRST_SECONDS = 0.05
_LONGEST_SECONDS = {"Redis": 0.2, "database": 1.0}


class Retry:
    """Only for calls that are harmless to repeat."""

    def __init__(self) -> None:
        self.down: dict[str, str] = {}
        """What is out of reach, and why."""
        self._reached: set[str] = set()
        self._waiting: Counter[str] = Counter()

    async def redis(self, call: Callable[[], Awaitable[T]], *, on_any_error: bool = False) -> T:
        return await self._repeat("Redis", call, on_any_error)

    async def database(self, call: Callable[..., T], *arguments: Any, **named: Any) -> T:
        return await self._repeat("database", lambda: DATABASE.run(call, *arguments, **named))

    async def _repeat(
        self, what: str, call: Callable[[], Awaitable[T]], on_any_error: bool = False
    ) -> T:
        """It counts as down while any call waits: on a full disk, reads still succeed."""
        failures = 0
        try:
            while True:
                try:
                    result = await call()
                    self._reached.add(what)
                    return result
                except NotJudgedError as error:
                    if not (error.outcome.retryable or on_any_error):
                        raise
                    reason = error.outcome.message
                except ConfigError as error:  # At the start a mistake, later perhaps a failover.
                    if what not in self._reached:
                        raise
                    reason = str(error)
                if self.down.get(what) != reason:
                    logger.warning(f"Waiting for {what}", extra={"reason": reason})
                self.down[what] = reason
                self._waiting[what] += not failures
                failures += 1
                await asyncio.sleep(backoff(failures, _FIRST_SECONDS, _LONGEST_SECONDS[what]))
        finally:
            if failures:
                self._waiting[what] -= 1
                if not self._waiting[what]:
                    del self.down[what]
                    logger.info(f"No longer waiting for {what}")
