"""Sends what is in the outbox: reviewers' decisions, what a dead worker left, and webhooks."""

import asyncio
import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from jevfilter._util.backoff import backoff
from jevfilter.core.errors import NotJudgedError
from jevfilter.services.moderation import webhooks
from jevfilter.services.moderation.items import Revision
from jevfilter.services.moderation.metrics import Metrics
from jevfilter.services.moderation.outbox import Outbox
from jevfilter.services.moderation.streams import Streams
from jevfilter.services.moderation.tenants import Tenants
from jevfilter.services.runtime.retry import Retry

logger = logging.getLogger("jevfilter")

_POLL_SECONDS = 0.1
_BATCH = 500
_WEBHOOKS_AT_ONCE = 16
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 1.0, 3600
_LONGEST_REST_SECONDS = 30


@dataclass
class Relay:
    outbox: Outbox
    streams: Streams
    tenants: Tenants
    retry: Retry
    metrics: Metrics
    lease: float
    output_hours: float
    _sent: list[Revision] = field(default_factory=list)

    async def publish(
        self, tenant: str, revisions: Sequence[Revision], acknowledge: bool
    ) -> list[Revision]:
        return await self.streams.publish(
            tenant, revisions, self.output_hours, acknowledge=acknowledge
        )

    def note_sent(self, revisions: Iterable[Revision]) -> None:
        """Their rows are cleared together, a moment later."""
        self._sent += revisions

    async def clear(self) -> None:
        while revisions := self._sent[: 10 * _BATCH]:
            names = {revision.tenant for revision in revisions}
            # A tenant whose settings cannot be read may well have one.
            hooked = [n for n in names if not (t := self.tenants.get(n)) or t.settings.webhook]
            await self.retry.database(self.outbox.sent, revisions, with_webhook=hooked)
            del self._sent[: len(revisions)]

    async def to_streams(self) -> None:
        while True:
            await self.clear()
            is_behind = False
            for tenant in await self.retry.database(self.outbox.overdue_tenants):
                is_behind |= await self._catch_up(tenant) == _BATCH
            await asyncio.sleep(0 if is_behind else _POLL_SECONDS)

    async def to_webhook(self, name: str) -> None:
        """One of these runs for each tenant, so that a slow receiver delays no other."""
        rounds_failed = 0
        while (tenant := self.tenants.get(name)) and (url := tenant.settings.webhook):
            hold = 2 * webhooks.TIMEOUT_SECONDS
            taken = await self.retry.database(
                self.outbox.take, "webhook", name, _WEBHOOKS_AT_ONCE, hold
            )
            if not taken:
                await asyncio.sleep(2 * _POLL_SECONDS)
                continue
            problems = await asyncio.gather(
                *(webhooks.post(url, tenant.secret, r) for r, _ in taken)
            )
            delivered = [r for (r, _), problem in zip(taken, problems, strict=True) if not problem]
            pauses = [
                (revision, backoff(failures + 1, _FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS))
                for (revision, failures), problem in zip(taken, problems, strict=True)
                if problem
            ]
            self.metrics.webhooks(len(delivered), len(pauses))
            await self.retry.database(self.outbox.sent, delivered)
            if pauses:
                reason = next(filter(None, problems))
                logger.warning("A webhook failed", extra={"tenant": name, "reason": reason})
                await self.retry.database(self.outbox.postpone, pauses)
            # A receiver that is down is not sent the whole backlog.
            rounds_failed = rounds_failed + 1 if len(pauses) == _WEBHOOKS_AT_ONCE else 0
            if rounds_failed:
                await asyncio.sleep(backoff(rounds_failed, _POLL_SECONDS, _LONGEST_REST_SECONDS))

    async def _catch_up(self, tenant: str) -> int:
        taken = await self.retry.database(self.outbox.take, "stream", tenant, _BATCH, self.lease)
        revisions = [revision for revision, _ in taken]
        try:
            self.note_sent(await self.retry.redis(lambda: self.publish(tenant, revisions, False)))
        except NotJudgedError as error:
            logger.error("Cannot publish", extra={"tenant": tenant, "reason": str(error)})
        return len(taken)
