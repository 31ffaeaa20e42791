"""Reads the state of the queues on a Redis."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Mapping, Sequence

from jevfilter._util.model import Model
from jevfilter.broker.address import Address
from jevfilter.broker.messages import LANES, WorkerInfo, pool_key, read_stream_key, read_workers
from jevfilter.broker.store import Store
from jevfilter.core.errors import ConfigError
from jevfilter.core.questions import Lane


class Depth(Model):
    waiting: int = 0
    running: int = 0
    bytes: int = 0
    oldest_wait_seconds: float = 0

    def __add__(self, other: Depth) -> Depth:
        return Depth(
            waiting=self.waiting + other.waiting,
            running=self.running + other.running,
            bytes=self.bytes + other.bytes,
            oldest_wait_seconds=max(self.oldest_wait_seconds, other.oldest_wait_seconds),
        )


class WorkerStatus(Model):
    name: str
    state: str
    judge: str
    fingerprint: str
    running: int
    capacity: int
    problem: str | None


class ModelStatus(Model):
    model: str
    workers: Sequence[WorkerStatus]
    lanes: Mapping[Lane, Depth]
    tenants: Mapping[str, Depth]

    cache_hit_rate: float | None
    """Since the live workers started. `None` before the first look-up."""

    refused: int

    set_aside: Mapping[str, int]
    """By reason."""


async def model_status(store: Store) -> ModelStatus:
    workers = read_workers((await store.run("status"))[0])
    pools = {pool_key(store.address.key, worker.info.fingerprint) for worker in workers}
    _, rows, reasons, refused = await store.run("status", *pools)
    lanes = dict.fromkeys(LANES, Depth())
    tenants: dict[str, Depth] = {}
    for stream, waiting, running, size, wait_ms in rows:
        _, lane, tenant = read_stream_key(stream)
        depth = Depth(
            waiting=waiting, running=running, bytes=size, oldest_wait_seconds=wait_ms / 1000
        )
        lanes[lane] += depth
        tenants[tenant] = tenants.get(tenant, Depth()) + depth
    hits = sum(worker.cache_hits for worker in workers)
    lookups = hits + sum(worker.cache_misses for worker in workers)
    return ModelStatus(
        model=store.address.model,
        workers=[_worker(worker) for worker in sorted(workers, key=lambda worker: worker.started)],
        lanes=lanes,
        tenants=dict(sorted(tenants.items(), key=lambda pair: -pair[1].waiting)),
        cache_hit_rate=hits / lookups if lookups else None,
        refused=refused,
        set_aside=Counter(reason.decode() for reason in reasons),
    )


async def statuses(address: Address) -> list[ModelStatus]:
    """Of the model that the address names, or else of every one that is served."""
    models = [address.model]
    if "model" not in address.model_fields_set:
        async with contextlib.aclosing(Store(address)) as store:
            with contextlib.suppress(ConfigError):
                models = await store.models() or models
    found = []
    for model in models:
        async with contextlib.aclosing(Store(address.model_copy(update={"model": model}))) as store:
            found.append(await model_status(store))
    return found


def _worker(worker: WorkerInfo) -> WorkerStatus:
    info = worker.info
    return WorkerStatus(
        name=worker.name,
        state=worker.state,
        judge=worker.judge,
        fingerprint=info.fingerprint,
        running=worker.running,
        capacity=info.capacity,
        problem=info.problem.message if info.problem else None,
    )
