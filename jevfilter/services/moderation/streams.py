"""Each tenant's streams, with a function for each change to them."""

import asyncio
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from jevfilter.broker.address import Address
from jevfilter.broker.store import Argument, Store
from jevfilter.core.errors import NotJudgedError, RejectedError, not_judged
from jevfilter.policy.tables import Burst
from jevfilter.services.moderation import items
from jevfilter.services.moderation.details import Complaint
from jevfilter.services.moderation.items import Item, Revision
from jevfilter.text.sketches import Sketch

Stream = Literal["in", "out", "dead", "notices", "requests", "trimmed"]
STREAMS: tuple[Stream, ...] = ("in", "dead", "out", "notices")
"""Those that hold items or events."""

LONG_BYTES = (2000, 20_000)
"""From these sizes on, an entry is long and very long."""

REPLY_BYTES = 4 * 2**20
"""Taking stops once it has read this much."""

BRIEF_SECONDS = 0.25
"""On a cluster, how long taking and renewing wait for one shard before they go on without it."""

_CALL_SECONDS = 10  # Each write may wait for a disk.
_SHARD_SECONDS = 2.0
"""And how long completing does. A shard that has been silent for that long gets a moment."""
_MOMENT_SECONDS = 0.05


@dataclass(slots=True)
class Entry:
    tenant: str
    position: str

    deaths: int
    """How many workers died holding it."""

    size: int
    count: int

    fields: Sequence[bytes] = field(repr=False)
    """Empty if it is over a limit."""

    def item(self) -> Item | Complaint:
        if self.size > items.MAX_BYTES:
            raise items.too_large(self.size)
        if self.count > items.MAX_FIELDS:
            raise RejectedError("too_large", f"it has over {items.MAX_FIELDS} fields")
        return Item.read(self.fields)


class Offer(NamedTuple):
    """What a worker has room for."""

    short: int
    long: int
    by_tenant: Sequence[tuple[str, int, int]]
    """The tenants to take from, each with its room for long and for very long entries."""
    bytes: int = REPLY_BYTES


class CatchUp(NamedTuple):
    """A subscriber's request for the events that it missed."""

    tenant: str
    name: str
    after: str


class Taken(NamedTuple):
    entries: list[Entry]
    word: str
    """`more` if the script stopped early, and `suspect` if an entry must be run alone."""
    empty: list[str]
    """The tenants that have no entries at all."""
    requests: list[CatchUp]
    long: int = 0
    """How many of the entries took a slot for long ones."""


class Bounds(NamedTuple):
    """Of an output stream."""

    ms: int
    bytes: int


@dataclass(frozen=True)
class DeadLetter:
    position: str
    id: str
    cause: str
    error: str


class Streams:
    def __init__(self, address: Address) -> None:
        self.store = Store(address, _CALL_SECONDS)
        self.is_cluster = address.cluster
        self._base = f"{address.prefix}:moderation"

    def prefix(self, tenant: str) -> str:
        """The start of a tenant's keys. On a cluster, braces keep them in one slot."""
        return f"{self._base}:{{{tenant}}}" if self.is_cluster else f"{self._base}:{tenant}"

    def key(self, tenant: str, stream: Stream) -> str:
        return f"{self.prefix(tenant)}:{stream}"

    async def submit(self, tenant: str, item: Item | Complaint) -> str:
        position: bytes = await self.store.call("XADD", self.key(tenant, "in"), "*", *item.fields())
        return position.decode()

    async def end_of(self, tenant: str, stream: Stream) -> str:
        last = await self.store.call("XREVRANGE", self.key(tenant, stream), "+", "-", "COUNT", 1)
        return str(last[0][0].decode()) if last else "0-0"

    async def read(
        self, tenant: str, after: dict[Stream, str], seconds: float
    ) -> list[tuple[Stream, str, dict[str, str]]]:
        """Give the next entries of some streams, and move the positions in `after` past them."""
        streams = {self.key(tenant, stream): stream for stream in after}
        command = ("XREAD", "COUNT", 500, "BLOCK", round(seconds * 1000), "STREAMS")
        found = await self.store.call(*command, *streams, *after.values(), blocks=seconds)
        entries = []
        for key, page in found or ():
            after[stream := streams[key.decode()]] = page[-1][0].decode()
            for position, flat in page:
                texts = [part.decode(errors="replace") for part in flat]
                fields = dict(zip(texts[::2], texts[1::2], strict=True))
                entries.append((stream, position.decode(), fields))
        return entries

    async def tenants(self, stream: Stream) -> list[str]:
        """Search Redis for those that have such a stream. Their names may be invalid."""
        found = set[str]()
        await self.search(stream, found.update)
        if self.is_cluster:  # A stream may have moved to a master that had been searched.
            await self.search(stream, found.update)
        return sorted(found)

    async def search(self, stream: Stream, found: Callable[[list[str]], None]) -> None:
        """Report them as they are found, which a shard that is down does not hold up."""
        pattern = f"{self._base}:*:{stream}"
        await self.store.scan(pattern, lambda keys: found(list(map(self._tenant_of, keys))))

    async def watch(self, arrived: Callable[[str | None], None]) -> None:
        """Report each tenant whose input or requests change, or `None` for any, until a failure."""

        def changed(keys: Sequence[bytes] | None) -> None:
            if keys is None:
                return arrived(None)
            for key in keys:
                if key.endswith((b":in", b":requests")):
                    arrived(self._tenant_of(key))
            return None

        await self.store.watch(f"{self._base}:", changed)

    async def take(self, worker: str, offer: Offer, lease: float, is_idle: bool) -> Taken:
        """With a `lease`, first take what was held for longer with no renewal.

        On a cluster, the offer must be for one tenant.
        """
        limits = (round(lease * 1000), int(is_idle), items.MAX_BYTES, items.MAX_FIELDS, *LONG_BYTES)
        rooms = (part for tenant in offer.by_tenant for part in tenant)
        arguments = (worker, *offer[:2], *limits, offer.bytes, *rooms)
        tenant = offer.by_tenant[0][0] if self.is_cluster else ""
        found, word, empty, asked, long = await self._script("take", tenant, *arguments)
        return Taken(
            [Entry(e[0].decode(), e[1].decode(), *e[2:]) for e in found],
            word.decode(),
            [name.decode() for name in empty],
            [CatchUp(*(part.decode(errors="replace") for part in one)) for one in asked],
            long,
        )

    async def renew(
        self, worker: str, entries: Sequence[Entry], *, release: bool = False
    ) -> list[Entry]:
        """Give the entries that are known to be no longer this worker's."""

        async def renew(tenant: str, own: Sequence[Entry]) -> list[Entry]:
            pairs = (part for entry in own for part in (entry.tenant, entry.position))
            lost = await self._script("renew", tenant, worker, int(release), *pairs)
            return [own[n] for n in lost]

        if not self.is_cluster:
            return await renew("", entries)
        groups: dict[str, list[Entry]] = {}
        for entry in entries:
            groups.setdefault(entry.tenant, []).append(entry)
        calls = {self.prefix(name): self.store.spawn(renew(name, groups[name])) for name in groups}
        await self.store.wait(calls, _SHARD_SECONDS if release else BRIEF_SECONDS)
        answered = (call for call in calls.values() if call.done() and not call.exception())
        return [entry for call in answered for entry in call.result()]

    async def publish(
        self, tenant: str, revisions: Sequence[Revision], bounds: Bounds, *, acknowledge: bool
    ) -> tuple[list[Revision], int]:
        """Give those that were published, and the time in the last one's position."""
        values = (value for revision in revisions for value in revision.values())
        last, places = await self._complete("publish", tenant, *bounds, int(acknowledge), *values)
        left = set(places)
        return [r for n, r in enumerate(revisions) if n not in left], int(last.partition(b"-")[0])

    async def request(self, asked: CatchUp) -> None:
        fields = ("request", asked.name, "after", asked.after)
        await self.store.call(
            "XADD", self.key(asked.tenant, "requests"), "MAXLEN", 100, "*", *fields
        )

    async def resend(self, asked: CatchUp, page: Sequence[tuple[Revision, str]] | None) -> None:
        """`None` says that the request makes no sense."""
        values = (value for event, cursor in page or () for value in (cursor, *event.values()))
        count = -1 if page is None else len(page)
        await self._complete("resend", asked.tenant, asked.name, count, *values)

    async def waves(
        self, tenant: str, posts: Sequence[tuple[Revision, Sketch, Burst | None]]
    ) -> list[tuple[str, bool]]:
        """Give each its wave, and whether it is part of a burst. It is harmless to repeat."""
        arguments: list[Argument] = []
        for revision, sketch, burst in posts:
            limits = (burst.posts, round(burst.seconds * 1000)) if burst else (0, 0)
            arguments += (revision.entry, revision.id, *sketch, *limits)
        found = await self._complete("waves", tenant, *arguments)
        return list(zip(map(bytes.decode, found[::2]), map(bool, found[1::2]), strict=True))

    async def forget_waves(self, tenant: str) -> None:
        await self.store.call(
            "UNLINK", *(f"{self.prefix(tenant)}:{n}" for n in ("waves", "old-waves"))
        )

    async def repeat(self, tenant: str, revisions: Sequence[Revision]) -> None:
        await self._complete(
            "repeat", tenant, *(v for revision in revisions for v in revision.values())
        )

    async def acknowledge(self, tenant: str, positions: Sequence[str]) -> None:
        await self._complete("acknowledge", tenant, *positions)

    async def reject(self, entry: Entry, why: RejectedError) -> None:
        await self._complete("reject", entry.tenant, entry.position, why.cause, why.message)

    async def dead_letters(self, tenant: str) -> AsyncIterator[DeadLetter]:
        """Those that are there at the start, so that replaying as it goes cannot go round."""
        start, end = "-", await self._last_id(tenant, "dead")
        while end and (page := await self._run("letters", tenant, start, end)):
            for letter in page:
                yield DeadLetter(*(part.decode(errors="replace") for part in letter))
            start = f"({page[-1][0].decode()}"

    async def revive(self, tenant: str, letter: DeadLetter) -> int:
        return int(await self._run("revive", tenant, letter.position))

    async def drop(self, tenant: str, letter: DeadLetter) -> int:
        return int(await self.store.call("XDEL", self.key(tenant, "dead"), letter.position))

    async def erase(self, tenant: str, stream: Stream, ids: Collection[str]) -> int:
        return sum([count async for count in self._pages("erase", tenant, stream, *ids)])

    async def authored(self, tenant: str, stream: Stream, author: str) -> set[str]:
        """The ids in its entries. They may be invalid."""
        pages = self._pages("authored", tenant, stream, author)
        return {found.decode(errors="replace") async for page in pages for found in page}

    async def _pages(
        self, script: str, tenant: str, stream: Stream, *more: str
    ) -> AsyncIterator[Any]:
        """Go through a whole stream, a page at a time so that Redis is never held up."""
        start, end = "-", await self._last_id(tenant, stream)
        while end:
            found, last = await self._run(script, tenant, stream, start, end, *more)
            yield found
            start, end = f"({last.decode()}", end if last else None

    async def length(self, tenant: str, stream: Stream) -> int:
        return int(await self.store.call("XLEN", self.key(tenant, stream)))

    async def aclose(self) -> None:
        await self.store.aclose()

    async def _last_id(self, tenant: str, stream: Stream) -> str | None:
        return None if (end := await self.end_of(tenant, stream)) == "0-0" else end

    def _tenant_of(self, key: bytes) -> str:
        """On a cluster, a key without its braces is given whole, which is no tenant's name."""
        whole = key.decode(errors="replace")
        name = whole[len(self._base) + 1 :].rpartition(":")[0]
        if not self.is_cluster:
            return name
        return name[1:-1] if name.startswith("{") and name.endswith("}") else whole

    async def _complete(self, script: str, tenant: str, *arguments: Argument) -> Any:
        """Run a script for which other tenants' items wait, since they are completed together.

        On a cluster, an outage of the tenant's shard is therefore not to be waited out. Its
        entries stay in Redis and its events in the outbox, and both are taken up after the lease.
        """
        if not self.is_cluster:
            return await self._run(script, tenant, *arguments)
        seconds = _SHARD_SECONDS - self.store.stalled(self.prefix(tenant))
        call = self.store.spawn(self._run(script, tenant, *arguments))
        await asyncio.wait([call], timeout=max(seconds, _MOMENT_SECONDS))
        if not call.done():
            raise not_judged("error", "the tenant's shard is silent, or its slot is being moved")
        try:
            return call.result()
        except NotJudgedError as error:
            raise not_judged("error", error.outcome.message) from None

    async def _run(self, script: str, tenant: str, *arguments: Argument) -> Any:
        return await self._script(script, tenant, tenant, *arguments)

    async def _script(self, script: str, tenant: str, *arguments: Argument) -> Any:
        """The tenant only picks a cluster's slot."""
        key = self.prefix(tenant) if self.is_cluster else self._base
        return await self.store.run(script, *arguments, key=key, package=__package__)
