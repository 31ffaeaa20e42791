"""A moderation worker's periodic tasks: reloading settings, and retention."""

import asyncio
import contextlib
import logging
import time
from dataclasses import dataclass

from jevfilter._util.pools import SETTINGS
from jevfilter.core.errors import NotJudgedError
from jevfilter.services.moderation.audit import Audit
from jevfilter.services.moderation.relay import Relay
from jevfilter.services.moderation.streams import Streams
from jevfilter.services.moderation.tenants import Tenants
from jevfilter.services.runtime.health import memory_limit
from jevfilter.services.runtime.retry import Retry

logger = logging.getLogger("jevfilter")

_RELOAD_SECONDS = 1.0
_STEP_SECONDS = 0.05
_EXPIRE_SECONDS = 600.0


@dataclass
class Maintenance:
    audit: Audit
    streams: Streams
    tenants: Tenants
    relay: Relay
    retry: Retry

    async def check_redis(self) -> None:
        """Warn of settings under which Redis loses what it has accepted."""
        store = self.streams.store
        await self.retry.redis(lambda: store.call("PING"))
        if any(facts.get("aof_enabled") == "0" for facts in await store.facts("persistence")):
            logger.warning("A restart of Redis will lose waiting items. Set appendonly to yes")
        await memory_limit(store)

    async def reload(self) -> None:
        while True:
            started = time.monotonic()
            await SETTINGS.run(self.tenants.refresh)
            await asyncio.sleep(_RELOAD_SECONDS + min(20 * (time.monotonic() - started), 10))

    async def expire(self) -> None:
        """It pauses at each step, to leave room for items."""
        while True:
            for name in await self.retry.database(self.audit.tenants):
                await asyncio.sleep(_STEP_SECONDS)
                with contextlib.suppress(NotJudgedError):
                    await self.relay.publish(name, [], False)  # It trims a quiet tenant's output.
                if (tenant := self.tenants.get(name)) and (days := tenant.settings.retention_days):
                    before = time.time() - days * 86400
                    while await self.retry.database(self.audit.expire, name, before):  # noqa: ASYNC110
                        await asyncio.sleep(_STEP_SECONDS)
            await asyncio.sleep(_EXPIRE_SECONDS)
