"""Knows which tenants may have entries, so that idle ones cost nothing."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Iterable

from jevfilter.core.errors import JevFilterError, NotJudgedError
from jevfilter.services.moderation.items import is_tenant
from jevfilter.services.moderation.streams import Streams
from jevfilter.services.runtime.retry import Retry

logger = logging.getLogger("jevfilter")

_POLL_SECONDS = 0.05
_SEARCH_SECONDS = 1.0
_WATCHED_SEARCH_SECONDS = 60.0
_RETRY_SECONDS = 1.0
_REST = 20
"""However many keys Redis has, a search is followed by a rest of this many times its length."""


class Arrivals:
    """Redis reports each write, even a bare XADD. Where it will not, every tenant is polled."""

    def __init__(self, streams: Streams, retry: Retry, wake: Callable[[], None]) -> None:
        self._streams = streams
        self._retry = retry
        self.wake = wake
        self._known = {"default"}
        self._refused: set[str] = set()
        self._is_watching = False
        self._must_search = asyncio.Event()
        self.active: set[str] = set()
        """Whoever looks at a tenant's stream takes it out first, and puts it back unless empty."""

    async def watch(self) -> None:
        said = ""
        while True:
            try:
                await self._streams.watch(self._arrived)
            except JevFilterError as error:
                if not self._is_watching and not self._retry.down and said != str(error):
                    logger.info("Polling for items", extra={"reason": (said := str(error))})
            if self._is_watching:
                self._is_watching = False
                self._must_search.set()
            await asyncio.sleep(_RETRY_SECONDS)

    async def search(self) -> None:
        while True:
            self._must_search.clear()
            started = time.monotonic()
            await self._retry.redis(self._search)
            rest = min(_SEARCH_SECONDS + _REST * (time.monotonic() - started), 60)
            if self._is_watching:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._must_search.wait(), _WATCHED_SEARCH_SECONDS)
                continue
            end = time.monotonic() + rest
            while time.monotonic() < end and not self._is_watching:
                await asyncio.sleep(_POLL_SECONDS * (1 + len(self._known) / 500))
                self._add(self._known)

    async def _search(self) -> None:
        try:
            await self._streams.search("in", self._add)
        except NotJudgedError:
            if self._streams.is_cluster:  # The shards that are up are searched again each time.
                self._add(() if self._is_watching else self._known)
                await asyncio.sleep(_RETRY_SECONDS)
            raise

    def _arrived(self, name: str | None) -> None:
        if name is None:
            self._is_watching = True
            self._must_search.set()
        else:
            self._add([name])

    def _add(self, names: Iterable[str]) -> None:
        for name in names:
            if name in self._known or is_tenant(name):
                self._known.add(name)
                self.active.add(name)
            elif name not in self._refused:
                self._refused.add(name)
                event = "A stream is not read: that is no tenant's name"
                if self._streams.is_cluster:
                    event += f". On a cluster, write to {self._streams.key('TENANT', 'in')}"
                logger.error(event, extra={"tenant": name})
        self.wake()
