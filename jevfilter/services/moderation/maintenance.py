"""A moderation worker's periodic tasks: finding tenants, reloading settings, and retention."""

import asyncio
import contextlib
import logging
import time
from dataclasses import dataclass, field

from jevfilter.core.errors import NotJudgedError
from jevfilter.services.moderation.audit import Audit
from jevfilter.services.moderation.items import is_tenant
from jevfilter.services.moderation.relay import Relay
from jevfilter.services.moderation.streams import Streams
from jevfilter.services.moderation.tenants import Tenants
from jevfilter.services.runtime.health import memory_limit
from jevfilter.services.runtime.retry import Retry

logger = logging.getLogger("jevfilter")

_RELOAD_SECONDS = 1.0
_SEARCH_SECONDS = 1.0
_EXPIRE_SECONDS = 600.0


@dataclass
class Maintenance:
    audit: Audit
    streams: Streams
    tenants: Tenants
    relay: Relay
    retry: Retry

    served: set[str] = field(default_factory=lambda: {"default"})
    """The tenants whose streams are read."""

    async def check_redis(self) -> None:
        """Warn of settings under which Redis loses what it has accepted."""
        store = self.streams.store
        await self.retry.redis(lambda: store.call("PING"))
        if (await store.facts("persistence")).get("aof_enabled") == "0":
            logger.warning("A restart of Redis will lose waiting items. Set appendonly to yes")
        await memory_limit(store)

    async def find_tenants(self) -> None:
        """A bare XADD is all that announces one."""
        refused: set[str] = set()
        while True:
            started = time.monotonic()
            found = await self.retry.redis(lambda: self.streams.tenants("in"))
            self.served.update(filter(is_tenant, found))
            for name in set(found) - self.served - refused:
                refused.add(name)
                logger.error(
                    "A stream is not read: that is no tenant's name", extra={"tenant": name}
                )
            # However many keys Redis has, the search takes little of its time.
            await asyncio.sleep(min(_SEARCH_SECONDS + 20 * (time.monotonic() - started), 60))

    async def reload(self) -> None:
        """Also keep a webhook's sender running for each tenant that has one."""
        senders: dict[str, asyncio.Task[None]] = {}
        self.served.update(await self.retry.database(self.audit.tenants))
        async with asyncio.TaskGroup() as group:
            while True:
                await asyncio.to_thread(self.tenants.refresh)
                self.served.update(self.tenants.names)
                for name in self.served:
                    has_webhook = (tenant := self.tenants.get(name)) and tenant.settings.webhook
                    if has_webhook and (name not in senders or senders[name].done()):
                        senders[name] = group.create_task(self.relay.to_webhook(name))
                await asyncio.sleep(_RELOAD_SECONDS)

    async def expire(self) -> None:
        while True:
            for name in await self.retry.database(self.audit.tenants):
                with contextlib.suppress(NotJudgedError):
                    await self.relay.publish(name, [], False)  # It trims a quiet tenant's output.
                if (tenant := self.tenants.get(name)) and (days := tenant.settings.retention_days):
                    before = time.time() - days * 86400
                    deleted = 1
                    while deleted:
                        deleted = await self.retry.database(self.audit.expire, name, before)
                        await asyncio.sleep(0.05)  # Room for other writers.
            await asyncio.sleep(_EXPIRE_SECONDS)
