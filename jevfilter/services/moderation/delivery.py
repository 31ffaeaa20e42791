"""Delivers the outbox to webhooks. A tenant has a task only while it has something due."""

import asyncio
import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from jevfilter._util.backoff import backoff
from jevfilter.services.moderation import webhooks
from jevfilter.services.moderation.items import Revision
from jevfilter.services.moderation.metrics import Metrics
from jevfilter.services.moderation.outbox import Outbox
from jevfilter.services.moderation.tenants import Tenants
from jevfilter.services.runtime.loop import Task
from jevfilter.services.runtime.retry import Retry

logger = logging.getLogger("jevfilter")

_AT_ONCE = 16
_MOST_OPEN = 512
"""With this many posts open in all, each tenant gets one, and no more."""

_GATHER_SECONDS = 0.05
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 1.0, 3600
_REST_SECONDS = (0.1, 30)

_Posts = dict[asyncio.Task[str | None], tuple[Revision, int]]


@dataclass
class Delivery:
    outbox: Outbox
    tenants: Tenants
    retry: Retry
    metrics: Metrics
    spawn: Callable[[Task], object]
    _senders: dict[str, asyncio.Event] = field(default_factory=dict)
    _open: int = 0

    def may_have_webhook(self, name: str) -> bool:
        """A tenant whose settings cannot be read may well have one."""
        return not (tenant := self.tenants.get(name)) or bool(tenant.settings.webhook)

    def wake(self, names: Iterable[str]) -> None:
        for name in names:
            if name in self._senders:
                self._senders[name].set()
            elif (tenant := self.tenants.get(name)) and tenant.settings.webhook:
                self._senders[name] = woken = asyncio.Event()
                self.spawn(self._send(name, woken))

    async def _send(self, name: str, woken: asyncio.Event) -> None:
        """Each post that ends makes room for the next, so one that hangs holds up no other."""
        posts: _Posts = {}
        failed_in_a_row = 0
        try:
            while True:
                woken.clear()
                for is_delivered in await self._record(name, posts):
                    failed_in_a_row = 0 if is_delivered else failed_in_a_row + 1
                # A receiver that is down is not sent the whole backlog.
                if is_down := failed_in_a_row >= _AT_ONCE:
                    await asyncio.sleep(backoff(failed_in_a_row // _AT_ONCE, *_REST_SECONDS))
                room = (1 if self._open >= _MOST_OPEN else _AT_ONCE) - len(posts)
                if room > 0 and not (is_down and posts):
                    await self._start(name, room, posts, woken)
                if not posts and not woken.is_set():
                    return
                await woken.wait()
                if posts:
                    await asyncio.wait(posts, timeout=_GATHER_SECONDS)
        finally:
            del self._senders[name]
            for post in posts:
                post.cancel()

    async def _start(self, name: str, count: int, posts: _Posts, woken: asyncio.Event) -> None:
        if not (tenant := self.tenants.get(name)) or not (url := tenant.settings.webhook):
            return
        hold = 2 * webhooks.TIMEOUT_SECONDS
        for taken in await self.retry.database(self.outbox.take, "webhook", name, count, hold):
            post = asyncio.create_task(webhooks.post(url, tenant.secret, taken[0]))
            post.add_done_callback(lambda _: woken.set())
            posts[post] = taken
            self._open += 1

    async def _record(self, name: str, posts: _Posts) -> list[bool]:
        """Say of each post that has ended whether it was delivered."""
        ended = [(post.result(), *posts.pop(post)) for post in list(posts) if post.done()]
        self._open -= len(ended)
        delivered = [revision for problem, revision, _ in ended if not problem]
        pauses = [
            (revision, backoff(failures + 1, _FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS))
            for problem, revision, failures in ended
            if problem
        ]
        self.metrics.webhooks(len(delivered), len(pauses))
        if delivered:
            await self.retry.database(self.outbox.sent, delivered)
        if pauses:
            reason = next(problem for problem, _, _ in ended if problem)
            logger.warning("A webhook failed", extra={"tenant": name, "reason": reason})
            await self.retry.database(self.outbox.postpone, pauses)
        return [not problem for problem, _, _ in ended]
