"""A client's side of the queue: sends items in batches, and sees each through to one outcome.

An item is kept here until it has one, since Redis may lose it. Nothing runs while none waits.
"""

import asyncio
import contextlib
import contextvars
import itertools
import math
import time
import uuid
from collections import deque
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass
from typing import Any

from jevfilter.broker.messages import BEAT_SECONDS, LANES, read_workers, stream_key
from jevfilter.broker.store import Argument, Store
from jevfilter.core.errors import JevFilterError, NotJudgedError, not_judged
from jevfilter.core.questions import Lane
from jevfilter.judges.redis.discovery import Discovery, View

_BATCH_ITEMS = 256
_BATCH_BYTES = 2 * 2**20
_SAMPLE = 16
_RETRY_SECONDS = 0.1
_REFRESH_WAIT_SECONDS = 0.25
_TRUST_SECONDS = 10
_REFUSALS = {
    b"quota": "this tenant has used up its share of the queue",
    b"full": "the queue is full",
    b"slow": "items before this one have already waited for over half of its timeout",
}


@dataclass(eq=False, repr=False, slots=True)
class Item:
    body: bytes
    lane: Lane
    tenant: str
    deadline: float

    timeout: float | None
    """The caller's own, which the worker passes on to its judge."""

    outage_wait: float
    """For how long after an outage began it still waits."""

    trace: str
    reply: asyncio.Future[bytes]
    id: bytes = b""
    pool: str = ""
    stream: str = ""

    entry: bytes = b""
    """Its id in the stream. Empty until Redis is known to have it."""

    def fail(self, error: JevFilterError) -> None:
        if not self.reply.done():
            # A copy, since an error collects the frames of everybody to whom it is raised.
            self.reply.set_exception(type(error)(*error.args))

    def has_waited_too_long(self, view: View) -> bool:
        is_outage = isinstance(view.error, NotJudgedError)
        return not (is_outage and time.monotonic() < view.down_since + self.outage_wait)


class QueueClient:
    """All that one event loop has asked of one model."""

    def __init__(self, discovery: Discovery) -> None:
        self._discovery = discovery
        self._store = Store(discovery.address)
        self._name = uuid.uuid4().hex
        self._replies = f"{discovery.address.key}:replies:{self._name}"
        self._position = b"0"
        self._count = 0
        self._waiting: dict[bytes, Item] = {}
        self._unsent: dict[Lane, deque[Item]] = {lane: deque() for lane in LANES}
        self._abandoned: list[Item] = []
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._next_audit = 0.0
        self._poll_began = 0.0

    async def refresh(self) -> None:
        """Poll for workers. With an earlier view to go by, do not wait long for that."""
        view, now = self._discovery.view, time.monotonic()
        if self._start(self._look):
            self._poll_began = now
        wait: float | None = self._poll_began + _REFRESH_WAIT_SECONDS - now
        if not view.pool and now - view.seen > _TRUST_SECONDS:
            wait = None
        if wait is None or wait > 0:
            await asyncio.wait([self._tasks["_look"]], timeout=wait)

    async def ask(self, item: Item) -> bytes:
        view = self._discovery.view
        if view.error and item.has_waited_too_long(view):
            item.fail(view.error)
            return await item.reply
        self._count += 1
        item.id = b"%d" % self._count
        self._waiting[item.id] = item
        self._enqueue(item)
        self._start(self._receive)
        try:
            return await item.reply
        except BaseException:
            item.reply.cancel()
            if self._waiting.pop(item.id, None) and item.entry:
                self._abandon(item)
            raise

    async def close(self) -> None:
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)
        if self._count and self._discovery.view.pool:
            with contextlib.suppress(JevFilterError):
                await self._withdraw([*self._abandoned, *self._queued()])
                await self._store.call("DEL", self._replies)
        await self._store.aclose()

    def _start(self, job: Callable[[], Coroutine[Any, Any, None]]) -> bool:
        """Start a job unless it is running. It runs once callers that are ready have had a turn."""
        task = self._tasks.get(job.__name__)
        if task and not task.done():
            return False
        self._tasks[job.__name__] = asyncio.create_task(job(), context=contextvars.Context())
        return True

    def _enqueue(self, item: Item) -> None:
        item.entry = b""
        self._unsent[item.lane].append(item)
        self._start(self._send)

    def _abandon(self, item: Item) -> None:
        self._abandoned.append(item)
        self._start(self._send)

    def _queued(self) -> list[Item]:
        return [item for item in self._waiting.values() if item.entry]

    async def _send(self) -> None:
        """Send all that there is to send. After a failure, the next audit starts this again."""
        await asyncio.sleep(0)  # A batch's first item comes one turn of the loop before the rest.
        try:
            while True:
                if abandoned := self._abandoned[:_BATCH_ITEMS]:
                    await self._withdraw(abandoned)
                    del self._abandoned[: len(abandoned)]
                elif (view := self._discovery.view).worker and (batch := self._batch()):
                    await self._submit(batch, view)
                else:
                    return
        except JevFilterError as error:
            self._discovery.fail(error)
            self._next_audit = 0

    def _batch(self) -> list[Item]:
        batch: list[Item] = []
        size = 0
        for unsent in self._unsent.values():
            while unsent and len(batch) < _BATCH_ITEMS and size < _BATCH_BYTES:
                if not (item := unsent.popleft()).reply.done():
                    batch.append(item)
                    size += len(item.body)
        return batch

    async def _submit(self, batch: Sequence[Item], view: View) -> None:
        assert view.worker
        worker, now = view.worker, time.monotonic()
        arguments: list[Argument] = [self._name, worker.queue_bytes]
        for item in batch:
            item.pool, item.stream = view.pool, stream_key(view.pool, item.lane, item.tenant)
            quota = worker.quotas.get(item.tenant, worker.quota_bytes)
            left = max(0, math.ceil((item.deadline - now) * 1000))
            arguments += (item.stream, quota, item.id, left, item.timeout or "", item.trace)
            arguments.append(item.body)
        try:
            results = await self._store.run("submit", *arguments)
        except JevFilterError as error:
            if isinstance(error, NotJudgedError) and error.outcome.cause == "unavailable":
                # They may have arrived. If so they run twice, and the first answer counts.
                for item in reversed(batch):
                    self._unsent[item.lane].appendleft(item)
                raise
            for item in batch:
                self._end(item, error)
            return
        for item, result in zip(batch, results, strict=True):
            if result in _REFUSALS:
                self._end(item, not_judged("overloaded", _REFUSALS[result]))
            else:
                item.entry = result
                if item.reply.done() and (item.reply.cancelled() or item.reply.exception()):
                    self._abandoned.append(item)

    def _end(self, item: Item, error: JevFilterError) -> None:
        self._waiting.pop(item.id, None)
        item.fail(error)

    async def _withdraw(self, items: Sequence[Item], *, spare: bool = False) -> list[Item]:
        """Remove items from Redis, and give those that are gone."""
        gone: list[Item] = []
        for start in range(0, len(items), _BATCH_ITEMS):
            batch = items[start : start + _BATCH_ITEMS]
            places = (part for i in batch for part in (i.stream, i.entry, len(i.body)))
            flags = await self._store.run("withdraw", "spare" if spare else "", *places)
            gone += itertools.compress(batch, flags)
        return gone

    async def _receive(self) -> None:
        while self._waiting:
            try:
                if (left := self._next_audit - time.monotonic()) > 0:
                    await self._read(left)
                else:
                    await self._audit()
            except JevFilterError as error:
                self._discovery.fail(error)
                view = self._discovery.view
                for item in [i for i in self._waiting.values() if i.has_waited_too_long(view)]:
                    self._end(item, error)
                    if item.entry:
                        self._abandoned.append(item)
                self._forget_ended()
                self._next_audit = 0
                if self._waiting:
                    await asyncio.sleep(_RETRY_SECONDS)

    async def _read(self, seconds: float) -> None:
        for entry, fields in await self._store.read(self._replies, self._position, seconds):
            self._position = entry
            for id, reply in zip(fields[2::2], fields[3::2], strict=True):
                if (item := self._waiting.pop(id, None)) and not item.reply.done():
                    item.reply.set_result(reply)

    async def _look(self) -> None:
        try:
            await self._poll()
        except JevFilterError as error:
            self._discovery.fail(error)

    async def _poll(self, items: Sequence[Item] = (), read_to: bytes = b"0") -> list[Item]:
        """See which workers there are, and give those of the items that Redis no longer has."""
        places = (part for item in items for part in (item.stream, item.entry))
        texts, exists = await self._store.run("poll", self._name, read_to, *places)
        models = []
        if not texts:
            # A user may be allowed one model's keys only, and a cluster has the list elsewhere.
            with contextlib.suppress(JevFilterError):
                models = await self._store.models()
        self._discovery.see(read_workers(texts), models)
        return [item for item, there in zip(items, exists, strict=True) if not there]

    async def _audit(self) -> None:
        """Send again what Redis has lost, and move or fail what no worker is left to take."""
        queued = self._queued()
        # A loss takes the oldest, or after a failover the newest. Any other becomes the oldest.
        sample = queued[:_SAMPLE] + queued[_SAMPLE:][-_SAMPLE:]
        # What is read gets deleted. Starting over then does no harm if Redis's clock went back.
        read_to, self._position = self._position, b"0"
        if await self._resend(await self._poll(sample, read_to)):
            queued = self._queued()
            for start in range(0, len(queued), _BATCH_ITEMS):
                await self._resend(await self._poll(queued[start : start + _BATCH_ITEMS]))

        view = self._discovery.view
        stranded = [item for item in self._queued() if item.pool not in view.ready]
        if view.error:
            unsent = [item for item in self._waiting.values() if not item.entry]
            late = [item for item in stranded if item.has_waited_too_long(view)]
            if late := await self._withdraw(late, spare=True):
                await self._read(0)
            for item in late + [item for item in unsent if item.has_waited_too_long(view)]:
                self._end(item, view.error)
            self._forget_ended()
        else:
            await self._resend(await self._withdraw(stranded, spare=True))
            if self._abandoned or any(self._unsent.values()):
                self._start(self._send)
        self._next_audit = time.monotonic() + (_RETRY_SECONDS if view.error else BEAT_SECONDS)

    async def _resend(self, gone: Sequence[Item]) -> bool:
        """Of items that are gone from Redis, send those again that did not leave a reply."""
        if gone:
            await self._read(0)
        lost = [item for item in gone if not item.reply.done()]
        for item in lost:
            self._enqueue(item)
        return bool(lost)

    def _forget_ended(self) -> None:
        for lane, unsent in self._unsent.items():
            self._unsent[lane] = deque(item for item in unsent if not item.reply.done())
