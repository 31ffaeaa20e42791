"""An application's side of the moderation queue."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import itertools
import uuid
from collections.abc import AsyncGenerator, Iterable, Iterator, Mapping, Sequence
from typing import Any

from jevfilter._util import sync
from jevfilter._util.loops import PerLoop
from jevfilter.broker.address import Address, parse_queue
from jevfilter.core.arguments import checked_timeout, listed
from jevfilter.core.errors import (
    ConfigError,
    NotJudgedError,
    RejectedError,
    not_judged,
    require_extra,
)
from jevfilter.core.image import Image, as_images
from jevfilter.services.moderation.details import Complaint, Details, details_in
from jevfilter.services.moderation.items import Item, ModerationEvent, checked_tenant
from jevfilter.services.moderation.streams import Stream, Streams
from jevfilter.services.moderation.subscription import POSITION, events, read

_Fields = dict[str, str]


class ModerationClient:
    """Submits one tenant's items, and waits for or follows their verdicts.

    It uses only that tenant's keys, and connects on first use.

    Args:
        redis: The URL of the streams. By default as for `Worker`.
        tenant: Whose streams.
    """

    def __init__(self, redis: str | None = None, *, tenant: str = "default") -> None:
        require_extra("The moderation client", "redis", "hiredis", "redis")
        self._address = parse_queue(redis, None)
        self.tenant = checked_tenant(tenant)

    def __repr__(self) -> str:
        return f"<moderation client of {self.tenant} on {self._address.name()}>"

    async def asubmit(
        self,
        text: str,
        *,
        id: str | None = None,
        context: str = "",
        sources: Sequence[str] | None = None,
        query: str = "",
        author: str | None = None,
        channel: str | None = None,
        link: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        language: str | None = None,
        version: int | None = None,
        images: Iterable[Image | bytes] = (),
    ) -> str:
        """Give an item to Redis, and give its id. After any error, submit it again under that id.

        The arguments from `author` to `version` come back in its events. For an edit, pass the
        same `id` with a higher `version`.

        Raises:
            RejectedError: It is malformed or too large.
            NotJudgedError: Redis is out of reach or full.
        """
        item = _item(text, id, context, sources, query, details_in(locals()), images)
        await self._put(item)
        return item.id

    async def amoderate(
        self,
        text: str,
        *,
        id: str | None = None,
        context: str = "",
        sources: Sequence[str] | None = None,
        timeout: float | None = 60,
        query: str = "",
        author: str | None = None,
        channel: str | None = None,
        link: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        language: str | None = None,
        version: int | None = None,
        images: Iterable[Image | bytes] = (),
    ) -> ModerationEvent:
        """Submit an item, and wait for its verdict. One that has a verdict gets its latest event.

        Raises:
            RejectedError: It became a dead letter, as when its id was used for other content.
            NotJudgedError: Redis is out of reach, or the time ran out. The item stays submitted.
        """
        item = _item(text, id, context, sources, query, details_in(locals()), images)
        try:
            async with asyncio.timeout(checked_timeout(timeout)):
                fields = await self._connection.ask(item)
        except TimeoutError:
            message = f"no verdict within {timeout:g} seconds. Is a moderation worker running?"
            raise not_judged("timeout", message) from None
        if fields.get("notice") == "rejected":
            raise RejectedError(fields["cause"], fields["error"])
        return ModerationEvent._read(self.tenant, fields)

    async def areport(self, id: str, reporter: str, *, reason: str = "", note: str = "") -> None:
        """Send an item to review for a user. Each reporter counts once, and its action stays.

        A `reason` that names a rule, such as `self-harm`, gives it that rule's priority.
        """
        report = Complaint.of(kind="report", id=id, reporter=reporter, reason=reason, note=note)
        await self._put(report)

    async def aappeal(self, id: str, *, note: str = "") -> None:
        """Send a blocked item to review for its author, once for each version."""
        await self._put(Complaint.of(kind="appeal", id=id, note=note))

    async def asubscribe(self, after: str | None = None) -> AsyncGenerator[ModerationEvent, None]:
        """Yield every event in the output stream, and then each new one. Outages are waited out.

        To go on from where you left off, pass the last event's `position` as `after`. What the
        stream has dropped by then comes from the database, through a worker.
        """
        if after is not None and not POSITION.fullmatch(after):
            raise ConfigError("`after` must be an event's position.")
        async with contextlib.aclosing(
            events(self._connection.streams, self.tenant, after)
        ) as found:
            async for position, fields in found:
                yield ModerationEvent._read(self.tenant, fields, position)

    submit = sync.blocking(asubmit)
    moderate = sync.blocking(amoderate)
    report = sync.blocking(areport)
    appeal = sync.blocking(aappeal)

    def subscribe(self, after: str | None = None) -> Iterator[ModerationEvent]:
        """The sync form of `asubscribe`."""
        found = self.asubscribe(after)
        while True:
            yield sync.run(found.__anext__())

    async def _put(self, entry: Item | Complaint) -> None:
        await self._connection.streams.submit(self.tenant, entry)

    @property
    def _connection(self) -> _Connection:
        return _connections(self._address, self.tenant).get()


def _item(
    text: str,
    item_id: str | None,
    context: str,
    sources: Sequence[str] | None,
    query: str,
    details: Details | None,
    images: Iterable[Image | bytes],
) -> Item:
    item_id = uuid.uuid4().hex if item_id is None else item_id
    item = Item(
        item_id,
        text,
        context,
        None if sources is None else listed(sources, "sources"),
        query,
        details,
    )
    if not all(
        isinstance(part, str) for part in (item_id, text, context, query, *(item.sources or ()))
    ):
        raise TypeError("`text`, `id`, `context`, `query` and each of `sources` must be a string")
    item.images = as_images(images)
    return item


class _Connection:
    """One event loop's connections. One reader serves all that wait, and stops when none does."""

    def __init__(self, address: Address, tenant: str) -> None:
        self.streams = Streams(address)
        self._tenant = tenant
        self._waiting: dict[str, list[asyncio.Queue[_Fields | Exception]]] = {}
        self._reader: asyncio.Task[None] | None = None
        self._starting = asyncio.Lock()

    async def ask(self, item: Item) -> _Fields:
        # The answer may be read before XADD returns, so all that comes for the id is kept.
        inbox: asyncio.Queue[_Fields | Exception] = asyncio.Queue()
        self._waiting.setdefault(item.id, []).append(inbox)
        try:
            await self._listen()
            entry = await self.streams.submit(self._tenant, item)
            while True:
                if isinstance(fields := await inbox.get(), Exception):
                    raise fields
                if fields.get("entry") == entry:
                    return fields
        finally:
            self._waiting[item.id].remove(inbox)
            if not self._waiting[item.id]:
                del self._waiting[item.id]

    async def close(self) -> None:
        if self._reader:
            self._reader.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await self._reader
        await self.streams.aclose()

    async def _listen(self) -> None:
        async with self._starting:
            if not self._reader or self._reader.done():
                streams: tuple[Stream, ...] = ("out", "notices")
                after = {name: await self.streams.end_of(self._tenant, name) for name in streams}
                self._reader = asyncio.create_task(self._read(after))

    async def _read(self, after: dict[Stream, str]) -> None:
        try:
            while self._waiting:
                for _, _, fields in await read(self.streams, self._tenant, after):
                    for inbox in self._waiting.get(fields.get("id", ""), ()):
                        inbox.put_nowait(fields)
        except (ConfigError, NotJudgedError) as error:
            for inbox in itertools.chain.from_iterable(self._waiting.values()):
                inbox.put_nowait(error)


@functools.cache
def _connections(address: Address, tenant: str) -> PerLoop[_Connection]:
    return PerLoop(functools.partial(_Connection, address, tenant), _Connection.close)
