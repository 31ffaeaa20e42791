"""Each tenant's four streams, with a function for each change to them."""

from collections.abc import AsyncIterator, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from jevfilter.broker.address import Address
from jevfilter.broker.store import Argument, Store
from jevfilter.core.errors import RejectedError
from jevfilter.services.moderation import items
from jevfilter.services.moderation.items import Item, Revision

Stream = Literal["in", "out", "dead", "notices"]
STREAMS: tuple[Stream, ...] = ("in", "dead", "out", "notices")

_CALL_SECONDS = 10  # Each write may wait for a disk.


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

    def item(self) -> Item:
        if self.size > items.MAX_BYTES:
            raise items.too_large(self.size)
        if self.count > items.MAX_FIELDS:
            raise RejectedError("too_large", f"it has over {items.MAX_FIELDS} fields")
        return Item.read(self.fields)


@dataclass(frozen=True)
class DeadLetter:
    position: str
    id: str
    cause: str
    error: str


class Streams:
    def __init__(self, address: Address) -> None:
        self.store = Store(address, _CALL_SECONDS)
        self._base = f"{address.prefix}:moderation"

    def key(self, tenant: str, stream: Stream) -> str:
        return f"{self._base}:{tenant}:{stream}"

    async def submit(self, tenant: str, item: Item) -> str:
        position: bytes = await self.store.call("XADD", self.key(tenant, "in"), "*", *item.fields())
        return position.decode()

    async def end_of(self, tenant: str, stream: Stream) -> str:
        last = await self.store.call("XREVRANGE", self.key(tenant, stream), "+", "-", "COUNT", 1)
        return str(last[0][0].decode()) if last else "0-0"

    async def read(
        self, tenant: str, after: dict[Stream, str], seconds: float
    ) -> list[tuple[str, dict[str, str]]]:
        """Give the next entries of some streams, and move the positions in `after` past them."""
        streams = {self.key(tenant, stream): stream for stream in after}
        command = ("XREAD", "COUNT", 500, "BLOCK", round(seconds * 1000), "STREAMS")
        found = await self.store.call(*command, *streams, *after.values(), blocks=seconds)
        entries = []
        for key, page in found or ():
            after[streams[key.decode()]] = page[-1][0].decode()
            for position, flat in page:
                texts = [part.decode(errors="replace") for part in flat]
                entries.append((position.decode(), dict(zip(texts[::2], texts[1::2], strict=True))))
        return entries

    async def tenants(self, stream: Stream) -> list[str]:
        """Search Redis for those that have such a stream. Their names may be invalid."""
        cursor, found = b"0", set[str]()
        name = slice(len(self._base) + 1, -len(stream) - 1)
        while True:
            command = ("SCAN", cursor, "MATCH", self.key("*", stream), "COUNT", 2000)
            cursor, keys = await self.store.call(*command)
            found.update(key.decode(errors="replace")[name] for key in keys)
            if cursor == b"0":
                return sorted(found)

    async def take(
        self, worker: str, tenants: Sequence[str], count: int, lease: float, is_idle: bool
    ) -> tuple[list[Entry], str]:
        """With a `lease`, first take what was held for longer with no renewal.

        The word that comes back is `more` if such entries remain, and `suspect` if one must be
        run with nothing beside it.
        """
        limits = (round(lease * 1000), int(is_idle), items.MAX_BYTES, items.MAX_FIELDS)
        found, word = await self._run("take", worker, count, *limits, *tenants)
        return [Entry(e[0].decode(), e[1].decode(), *e[2:]) for e in found], word.decode()

    async def renew(
        self, worker: str, entries: Sequence[Entry], *, release: bool = False
    ) -> list[Entry]:
        """Give the entries that are no longer this worker's."""
        pairs = (part for entry in entries for part in (entry.tenant, entry.position))
        return [entries[n] for n in await self._run("renew", worker, int(release), *pairs)]

    async def publish(
        self, tenant: str, revisions: Sequence[Revision], keep_hours: float, *, acknowledge: bool
    ) -> list[Revision]:
        """Give those that were published."""
        values = (value for revision in revisions for value in revision.values())
        keep_ms = round(keep_hours * 3_600_000)
        left = set(await self._run("publish", tenant, keep_ms, int(acknowledge), *values))
        return [revision for revision in revisions if revision.id.encode() not in left]

    async def repeat(self, tenant: str, revisions: Sequence[Revision]) -> None:
        await self._run("repeat", tenant, *(v for revision in revisions for v in revision.values()))

    async def reject(self, entry: Entry, why: RejectedError) -> None:
        await self._run("reject", entry.tenant, entry.position, why.cause, why.message)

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
        """Go through a whole stream, a page at a time so that Redis is never held up."""
        start, end, erased = "-", await self._last_id(tenant, stream), 0
        while end:
            count, last = await self._run("erase", tenant, stream, start, end, *ids)
            erased, start = erased + count, f"({last.decode()}"
            if not last:
                break
        return erased

    async def length(self, tenant: str, stream: Stream) -> int:
        return int(await self.store.call("XLEN", self.key(tenant, stream)))

    async def aclose(self) -> None:
        await self.store.aclose()

    async def _last_id(self, tenant: str, stream: Stream) -> str | None:
        return None if (end := await self.end_of(tenant, stream)) == "0-0" else end

    async def _run(self, script: str, *arguments: Argument) -> Any:
        return await self.store.run(script, *arguments, key=self._base, package=__package__)
