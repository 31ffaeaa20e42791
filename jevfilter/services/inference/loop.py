"""The worker's loop: end what is done, take what fits, and sleep until either changes."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Iterable
from typing import Literal

from jevfilter.broker.messages import BEAT_SECONDS, LANES, WorkerInfo, pool_key
from jevfilter.broker.store import Store
from jevfilter.core.errors import JevFilterError
from jevfilter.core.questions import Lane
from jevfilter.judges.base import Judge
from jevfilter.services.inference import cache
from jevfilter.services.inference.claims import Claim, Claims
from jevfilter.services.inference.coalescing import Coalescer
from jevfilter.services.inference.drift import watches_for
from jevfilter.services.inference.limits import MAX_AT_ONCE, NOTHING, ConcurrencyLimits
from jevfilter.services.inference.metrics import Metrics
from jevfilter.services.inference.monitor import JudgeMonitor
from jevfilter.services.inference.settings import MB, Settings
from jevfilter.services.inference.status import model_status
from jevfilter.services.runtime.health import memory_limit
from jevfilter.services.runtime.loop import Task, WorkerLoop

logger = logging.getLogger("jevfilter")

_RETRY_SECONDS = 0.2
_LINGER_SECONDS = 0.1

_SETTLE_SECONDS = 4 * BEAT_SECONDS
"""After an outage every lease has run out. Others get this long to renew theirs."""


class InferenceLoop(WorkerLoop):
    def __init__(self, judge: Judge, settings: Settings) -> None:
        super().__init__(Store(settings.address), settings)
        self.metrics = Metrics(list(watches_for(settings.watch)))
        self._judge = judge
        self._settings = settings
        self._started = time.time()
        self._claims = Claims(self.store, self.name, settings.lease)
        self._wake = asyncio.Event()
        self._monitor = JudgeMonitor(judge, self._changed)
        self._limits = ConcurrencyLimits(1, settings.bulk_share)
        self._cache = cache.Cache(
            Store(settings.cache_address, cache.CALL_SECONDS),
            round(settings.cache_mb * MB),
            settings.cache_seconds,
        )
        self._coalescer = Coalescer(
            judge,
            settings.address.key,
            monitor=self._monitor,
            cache=self._cache,
            limits=self._limits,
            metrics=self.metrics,
            on_end=self._completed,
        )
        self._linger: asyncio.TimerHandle | None = None
        self._pool = pool_key(settings.address.key, self._monitor.info.fingerprint)
        self._next_beat = 0.0
        self._connected_since: float | None = None

    def tasks(self) -> Iterable[Task]:
        yield self._monitor.watch(self._settings.warm_up)
        yield from (self._listen(), self._tick(), self._work())
        if self.store.address.cluster:
            yield self._announce()

    def state(self) -> Literal["starting", "ready", "down", "draining"]:
        if self.is_draining:
            return "draining"
        if not self._monitor.has_started:
            return "starting"
        return "ready" if self._monitor.is_up else "down"

    def unfinished(self) -> int:
        return len(self._coalescer.held) + len(self._coalescer.completions)

    @property
    def readiness(self) -> str:
        state = super().readiness
        return "no Redis" if state == "ready" and self._connected_since is None else state

    async def scrape(self) -> bytes:
        status = None
        with contextlib.suppress(JevFilterError):
            status = await model_status(self.store)
        return self.metrics.render(self.info(), self.readiness == "ready", status)

    def info(self) -> WorkerInfo:
        settings = self._settings
        return WorkerInfo(
            name=self.name,
            state=self.state(),
            judge=self._judge.name,
            started=self._started,
            info=self._monitor.info.model_copy(update={"capacity": self._limits.capacity}),
            roles=self._monitor.info.roles,
            queue_bytes=round(settings.queue_mb * MB),
            quota_bytes=round(settings.quota_mb * MB),
            quotas={tenant: round(mb * MB) for tenant, mb in settings.quotas.items()},
            running=len(self._coalescer.held),
            cache_hits=self._cache.hits,
            cache_misses=self._cache.misses,
        )

    def stop(self) -> None:
        super().stop()
        self._changed()

    async def _work(self) -> None:
        async def step() -> None:
            if self.retry.down:
                self._connected_since, self._next_beat = None, 0
            async with self.uninterrupted:
                await self._step()

        while True:
            self._wake.clear()
            await self.retry.redis(step, on_any_error=True)
            await self._wake.wait()

    async def _step(self) -> None:
        coalescer = self._coalescer
        if self.state() == "down":
            coalescer.return_all()
        if time.monotonic() >= self._next_beat:
            await self._beat()
        if self._linger:
            self._linger.cancel()
            self._linger = None
        completions = coalescer.completions[:MAX_AT_ONCE]
        offer = (
            self._limits.offer() if self.state() == "ready" and not coalescer.suspect else NOTHING
        )
        claims: list[Claim] = []
        if completions or offer.room:
            claims, expired, has_more = await self._claims.exchange(
                completions, self._pool, offer, self._limits.full
            )
            del coalescer.completions[: len(completions)]
            self.metrics.expired_waiting(expired)
            if has_more or coalescer.completions or len(claims) == MAX_AT_ONCE:
                self._wake.set()
        await coalescer.admit(claims)

    async def _beat(self) -> None:
        now, coalescer = time.monotonic(), self._coalescer
        self._next_beat = now + BEAT_SECONDS
        coalescer.expire()
        has_settled = now - (self._connected_since or now) >= _SETTLE_SECONDS
        may_sweep = self.state() == "ready" and has_settled
        sweep = self._pool if may_sweep else ""
        coalescer.drop(await self._claims.beat(self.info(), list(coalescer.held), sweep))
        if not self.store.address.cluster:
            await self._claims.announce()
        if self._connected_since is None:
            await self._connected()

    async def _announce(self) -> None:
        """The list of models may be on another shard, whose outage must not stop the work."""
        while True:
            with contextlib.suppress(JevFilterError):
                await self._claims.announce()
            await asyncio.sleep(BEAT_SECONDS)

    async def _connected(self) -> None:
        """Fit the cache into Redis's memory, and warn if the queue does not fit."""
        settings, limit = self._settings, await memory_limit(self.store)
        self._cache.max_bytes = round(settings.cache_mb * MB)
        if limit and settings.cache_address.hosts == settings.address.hosts:
            self._cache.max_bytes = min(self._cache.max_bytes, limit // 4)
        if limit and limit < len(LANES) * settings.queue_mb * MB:
            logger.warning("Redis's maxmemory will refuse items before --queue-mb does")
        self._connected_since = time.monotonic()
        logger.info("Connected", extra={"redis": self.store.address.name(), "worker": self.name})

    def _completed(self, lane: Lane) -> None:
        if not self._limits.can_wait(lane):
            self._wake.set()
        elif not self._linger:
            self._linger = asyncio.get_running_loop().call_later(_LINGER_SECONDS, self._wake.set)

    def _changed(self) -> None:
        if self._monitor.is_up:
            info = self._monitor.info
            self._pool = pool_key(self.store.address.key, info.fingerprint)
            self._limits.capacity = self._settings.concurrency or info.capacity
        self._next_beat = 0
        self._wake.set()

    async def _listen(self) -> None:
        """Wake the loop when work arrives. Should this miss any, the next beat finds it."""
        position = b"0"
        while True:
            try:
                rings = await self.store.read(f"{self._pool}:wake", position, BEAT_SECONDS)
            except JevFilterError:
                position = b"0"
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            if rings:
                position = rings[-1][0]
                self._wake.set()

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(max(self._next_beat - time.monotonic(), BEAT_SECONDS / 5))
            self._wake.set()

    async def requeue(self) -> None:
        self._coalescer.return_all()
        completions = self._coalescer.completions
        for start in range(0, len(completions), MAX_AT_ONCE):
            await self._claims.exchange(
                completions[start : start + MAX_AT_ONCE], self._pool, NOTHING
            )
        await self._claims.leave(self._pool)
        await self._cache.get([])

    async def aclose(self) -> None:
        await self._cache.store.aclose()
