"""A worker's calls to Redis, as typed functions, and the items that they return."""

import itertools
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from jevfilter.broker import messages
from jevfilter.broker.messages import WorkerInfo
from jevfilter.broker.store import Argument, Store
from jevfilter.core import serialization
from jevfilter.core.questions import Lane
from jevfilter.services.inference.limits import Offer

_LISTED_MS = 60_000


@dataclass(eq=False, repr=False, slots=True)
class Claim:
    """An entry as Redis has it. Nothing in it is checked yet."""

    stream: bytes
    entry: bytes
    pool: str
    lane: Lane
    tenant: str

    deaths: int
    """How many workers died holding it."""

    waited: float
    expires: float
    version: bytes
    client: bytes
    id: bytes
    timeout: bytes
    trace: bytes
    body: bytes


class Completion(NamedTuple):
    claim: Claim
    reply: bytes = b""

    how: str = ""
    """`return` requeues it for any worker. Any other word sets it aside, as the reason."""


class Taken(NamedTuple):
    claims: list[Claim]
    expired: int

    has_more: bool
    """Redis stopped looking early."""


class Claims:
    def __init__(self, store: Store, worker: str, lease: float) -> None:
        self._store = store
        self._worker = worker
        self._lease_ms = round(lease * 1000)

    async def exchange(
        self,
        completions: Sequence[Completion],
        pool: str,
        offer: Offer,
        skipped: Sequence[tuple[Lane, str]] = (),
    ) -> Taken:
        """End some items and take others. After a failure, it is safe to end them again."""
        streams = " ".join(messages.stream_key(pool, *place) for place in skipped)
        arguments: list[Argument] = [self._worker, pool, *offer, streams]
        for claim, reply, how in completions:
            arguments += (claim.stream, claim.entry, len(claim.body), claim.client, claim.id)
            arguments += (reply, how)
        rows, expired, has_more = await self._store.run("exchange", *arguments)
        now = time.monotonic()
        return Taken([_claim(now, *row) for row in rows], expired, bool(has_more))

    async def beat(self, worker: WorkerInfo, held: Sequence[Claim], sweep: str) -> list[Claim]:
        """Stay alive, and give those claims that were cancelled or went to another worker."""
        places = (part for claim in held for part in (claim.stream, claim.entry))
        own = (self._worker, self._lease_ms, serialization.encode(worker))
        holds = await self._store.run("beat", *own, sweep, *places)
        return list(itertools.compress(held, (not flag for flag in holds)))

    async def announce(self, ms: int = _LISTED_MS) -> None:
        address = self._store.address
        await self._store.run("announce", address.model, ms, key=address.models_key)

    async def leave(self, pool: str) -> None:
        if not await self._store.run("leave", self._worker, pool):
            await self.announce(0)


def _claim(
    now: float, stream: bytes, entry: bytes, deaths: int, waited_ms: int, left_ms: int, *fields: Any
) -> Claim:
    expires = math.inf if left_ms < 0 else now + left_ms / 1000
    place = messages.read_stream_key(stream)
    return Claim(stream, entry, *place, deaths, waited_ms / 1000, expires, *fields)
