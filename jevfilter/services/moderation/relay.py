"""Publishes events: verdicts, reviewers' decisions, and what a worker or a subscriber missed."""

import asyncio
import contextlib
import logging
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

from jevfilter.core.errors import NotJudgedError, RejectedError
from jevfilter.services.moderation.catch_up import missed
from jevfilter.services.moderation.database import Database
from jevfilter.services.moderation.delivery import Delivery
from jevfilter.services.moderation.items import Revision
from jevfilter.services.moderation.outbox import Outbox
from jevfilter.services.moderation.streams import Bounds, CatchUp, Streams
from jevfilter.services.runtime.retry import Retry

logger = logging.getLogger("jevfilter")

_POLL_SECONDS = 0.5
_GATHER_SECONDS = 0.05
_BATCH = 500
_MOST_REQUESTS = 100


@dataclass
class Relay:
    database: Database
    streams: Streams
    delivery: Delivery
    retry: Retry
    lease: float
    bounds: Bounds
    _sent: list[tuple[list[Revision], int]] = field(default_factory=list)
    _has_sent: asyncio.Event = field(default_factory=asyncio.Event)
    _requests: dict[str, deque[CatchUp]] = field(default_factory=dict)
    _has_requests: asyncio.Event = field(default_factory=asyncio.Event)

    async def publish(self, tenant: str, revisions: Sequence[Revision], acknowledge: bool) -> None:
        """Their outbox rows are cleared together, a moment later. It sees to any that are not."""
        sent, position = await self.retry.redis(
            lambda: self.streams.publish(tenant, revisions, self.bounds, acknowledge=acknowledge)
        )
        if sent:
            self._sent.append((sent, position))
            self._has_sent.set()

    async def clear(self) -> None:
        while some := self._sent[:100]:
            batches = [(own[0].tenant, position, _earliest(own)) for own, position in some]
            hooked = set(filter(self.delivery.may_have_webhook, {row[0] for row in batches}))
            revisions = [revision for own, _ in some for revision in own]
            await self.retry.database(
                Outbox(self.database).sent, revisions, with_webhook=hooked, batches=batches
            )
            del self._sent[: len(some)]
            self.delivery.wake(hooked)

    async def keep_clear(self) -> None:
        while await self._has_sent.wait():
            await asyncio.sleep(_GATHER_SECONDS)
            self._has_sent.clear()
            await self.clear()

    async def poll_outbox(self) -> None:
        """Only tenants with rows in it cost anything."""
        outbox = Outbox(self.database)
        while True:
            is_behind = False
            overdue, hooked = await self.retry.database(
                lambda: (outbox.due_tenants("stream"), outbox.due_tenants("webhook"))
            )
            self.delivery.wake(hooked)
            for tenant in overdue:
                taken = await self.retry.database(outbox.take, "stream", tenant, _BATCH, self.lease)
                is_behind |= len(taken) == _BATCH
                try:
                    await self.publish(tenant, [revision for revision, _ in taken], False)
                except NotJudgedError as error:
                    logger.error("Cannot publish", extra={"tenant": tenant, "reason": str(error)})
            await asyncio.sleep(0 if is_behind else _POLL_SECONDS)

    def ask(self, requests: Sequence[CatchUp]) -> None:
        """A subscriber whose request is dropped asks again."""
        for asked in requests:
            self._requests.setdefault(asked.tenant, deque(maxlen=_MOST_REQUESTS)).append(asked)
            self._has_requests.set()

    async def resend(self) -> None:
        """Tenants take turns, a page at a time."""
        while await self._has_requests.wait():
            self._has_requests.clear()
            while tenant := next(iter(self._requests), None):
                asked = (own := self._requests.pop(tenant)).popleft()
                if own:
                    self._requests[tenant] = own
                try:
                    page = await self.retry.database(missed, self.database, tenant, asked.after)
                except (ValueError, RecursionError, RejectedError):
                    page = None
                with contextlib.suppress(NotJudgedError):
                    await self.streams.resend(asked, page)


def _earliest(revisions: Sequence[Revision]) -> float:
    """A moment before, since events have their times only to the millisecond."""
    return datetime.fromisoformat(min(revision.at for revision in revisions)).timestamp() - 0.001
