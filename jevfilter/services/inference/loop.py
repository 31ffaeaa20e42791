"""The worker's loop: end what is done, take what fits, and sleep until either changes."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import math
import time
from typing import Literal

from jevfilter.broker.messages import BEAT_SECONDS, WorkerInfo, pool_key
from jevfilter.broker.store import Store
from jevfilter.core.errors import ConfigError, JevFilterError
from jevfilter.core.questions import Lane
from jevfilter.judges.base import Judge
from jevfilter.services.inference import cache, memory
from jevfilter.services.inference.claims import Claim, Claims
from jevfilter.services.inference.coalescing import Coalescer
from jevfilter.services.inference.drift import watches_for
from jevfilter.services.inference.limits import MAX_AT_ONCE, NOTHING, ConcurrencyLimits
from jevfilter.services.inference.metrics import Metrics
from jevfilter.services.inference.settings import MB, Settings
from jevfilter.services.inference.status import model_status
from jevfilter.services.runtime.health import Health
from jevfilter.services.runtime.service import worker_name

logger = logging.getLogger("jevfilter")

_RETRY_SECONDS = 0.2
_LINGER_SECONDS = 0.1

_SETTLE_SECONDS = 4 * BEAT_SECONDS
"""After an outage every lease has run out. Others get this long to renew theirs."""


class WorkerLoop:
    def __init__(self, judge: Judge, settings: Settings) -> None:
        self.name = worker_name()
        self.store = Store(settings.address)
        self.metrics = Metrics(list(watches_for(settings.watch)))
        self._judge = judge
        self._settings = settings
        self._started = time.time()
        self._claims = Claims(self.store, self.name, settings.lease)
        self._wake = asyncio.Event()
        self._health = Health(judge, self._changed)
        self._limits = ConcurrencyLimits(1, settings.bulk_share)
        self._cache = cache.Cache(
            Store(settings.cache_address, cache.CALL_SECONDS),
            round(settings.cache_mb * MB),
            settings.cache_seconds,
        )
        self._coalescer = Coalescer(
            judge,
            settings.address.key,
            health=self._health,
            cache=self._cache,
            limits=self._limits,
            metrics=self.metrics,
            on_end=self._ended,
        )
        self._linger: asyncio.TimerHandle | None = None
        self._pool = pool_key(settings.address.key, self._health.info.fingerprint)
        self._next_beat = 0.0
        self._stop_by = math.inf
        self._connected_since: float | None = None
        self._has_connected = False
        self._trouble = ""

    @property
    def state(self) -> Literal["starting", "ready", "down", "draining"]:
        if self._stop_by < math.inf:
            return "draining"
        if not self._health.has_started:
            return "starting"
        return "ready" if self._health.is_up else "down"

    @property
    def readiness(self) -> str:
        is_cut_off = self.state == "ready" and self._connected_since is None
        return "no Redis" if is_cut_off else self.state

    async def scrape(self) -> bytes:
        status = None
        with contextlib.suppress(JevFilterError):
            status = await model_status(self.store)
        return self.metrics.render(self.info(), self.readiness == "ready", status)

    def info(self) -> WorkerInfo:
        settings = self._settings
        return WorkerInfo(
            name=self.name,
            state=self.state,
            judge=self._judge.name,
            started=self._started,
            info=self._health.info.model_copy(update={"capacity": self._limits.capacity}),
            queue_bytes=round(settings.queue_mb * MB),
            quota_bytes=round(settings.quota_mb * MB),
            quotas={tenant: round(mb * MB) for tenant, mb in settings.quotas.items()},
            running=len(self._coalescer.held),
            cache_hits=self._cache.hits,
            cache_misses=self._cache.misses,
        )

    def stop(self) -> None:
        """Take no more, and finish what is held. Called again, it requeues that at once."""
        is_first = self._stop_by == math.inf
        self._stop_by = time.monotonic() + self._settings.drain * is_first
        logger.info("Draining", extra={"items": len(self._coalescer.held)})
        self._changed()

    async def run(self) -> None:
        helpers = [
            asyncio.create_task(job)
            for job in (self._health.watch(self._settings.warm_up), self._listen(), self._tick())
        ]
        try:
            while not self._is_done():
                for helper in helpers:
                    if helper.done():
                        helper.result()
                self._wake.clear()
                try:
                    await self._step()
                except JevFilterError as error:
                    await self._lost_redis(error)
                else:
                    if not self._is_done():
                        await self._wake.wait()
        finally:
            for helper in helpers:
                helper.cancel()
            await asyncio.gather(*helpers, return_exceptions=True)
            await self._leave()

    async def _step(self) -> None:
        coalescer = self._coalescer
        if self.state == "down":
            coalescer.return_all()
        if time.monotonic() >= self._next_beat:
            await self._beat()
        if self._linger:
            self._linger.cancel()
            self._linger = None
        completions = coalescer.completions[:MAX_AT_ONCE]
        offer = self._limits.offer() if self.state == "ready" and not coalescer.suspect else NOTHING
        claims: list[Claim] = []
        if completions or offer.room:
            claims, expired, has_more = await self._claims.exchange(completions, self._pool, offer)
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
        may_sweep = self.state == "ready" and has_settled
        sweep = self._pool if may_sweep else ""
        coalescer.drop(await self._claims.beat(self.info(), list(coalescer.held), sweep))
        await self._claims.announce()
        if self._connected_since is None:
            await self._connected()

    async def _connected(self) -> None:
        self._cache.max_bytes = await memory.check(self.store, self._cache.store, self._settings)
        self._connected_since, self._has_connected, self._trouble = time.monotonic(), True, ""
        logger.info("Connected", extra={"redis": self.store.address.name(), "worker": self.name})

    async def _lost_redis(self, error: JevFilterError) -> None:
        if isinstance(error, ConfigError) and not self._has_connected:
            raise error
        if str(error) != self._trouble:
            logger.warning("Waiting for Redis", extra={"reason": str(error)})
        self._connected_since, self._next_beat, self._trouble = None, 0, str(error)
        await asyncio.sleep(_RETRY_SECONDS)

    def _ended(self, lane: Lane) -> None:
        if not self._limits.can_wait(lane):
            self._wake.set()
        elif not self._linger:
            self._linger = asyncio.get_running_loop().call_later(_LINGER_SECONDS, self._wake.set)

    def _changed(self) -> None:
        if self._health.is_up:
            info = self._health.info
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

    def _is_done(self) -> bool:
        is_empty = not (self._coalescer.held or self._coalescer.completions)
        return self.state == "draining" and (is_empty or time.monotonic() >= self._stop_by)

    async def _leave(self) -> None:
        self._coalescer.return_all()
        completions = self._coalescer.completions
        with contextlib.suppress(JevFilterError):  # Then the lease runs out, to the same effect.
            for start in range(0, len(completions), MAX_AT_ONCE):
                batch = completions[start : start + MAX_AT_ONCE]
                await self._claims.exchange(batch, self._pool, NOTHING)
            await self._claims.leave(self._pool)
            await self._cache.get([])
        await self.store.aclose()
        await self._cache.store.aclose()
        logger.info("Stopped")
