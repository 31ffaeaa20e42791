"""Waits out an outage of Redis or the database, and says so once."""

from __future__ import annotations

import asyncio
import itertools
import logging
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from jevfilter._util.backoff import backoff
from jevfilter.core.errors import ConfigError, NotJudgedError

logger = logging.getLogger("jevfilter")

T = TypeVar("T")

_FIRST_SECONDS, _LONGEST_SECONDS = 0.05, 1.0


class Retry:
    """Only for calls that are harmless to repeat."""

    def __init__(self) -> None:
        self.down: dict[str, str] = {}
        """What is out of reach, and why."""

        self._reached: set[str] = set()

    async def redis(self, call: Callable[[], Awaitable[T]]) -> T:
        return await self._insist("Redis", call)

    async def database(self, call: Callable[..., T], *arguments: Any, **named: Any) -> T:
        return await self._insist("database", lambda: asyncio.to_thread(call, *arguments, **named))

    async def _insist(self, what: str, call: Callable[[], Awaitable[T]]) -> T:
        for failures in itertools.count(1):
            try:
                result = await call()
                break
            except NotJudgedError as error:
                if not error.outcome.retryable:
                    raise
                reason = error.outcome.message
            except ConfigError as error:  # At the start a mistake, but later perhaps a failover.
                if what not in self._reached:
                    raise
                reason = str(error)
            if self.down.get(what) != reason:
                logger.warning(f"Waiting for {what}", extra={"reason": reason})
            self.down[what] = reason
            await asyncio.sleep(backoff(failures, _FIRST_SECONDS, _LONGEST_SECONDS))
        self._reached.add(what)
        if self.down.pop(what, None):
            logger.info(f"Reached {what} again")
        return result
