"""The worker that serves a judge to every client of a Redis."""

from __future__ import annotations

import asyncio
import contextlib
import gc
import os
import signal
import threading
from collections.abc import Callable, Iterable, Mapping

from jevfilter._arguments import listed
from jevfilter.errors import ConfigError, require_extra
from jevfilter.judges.base import Judge
from jevfilter.judges.names import validated
from jevfilter.judges.resolve import resolve_judge
from jevfilter.policy import Policy
from jevfilter.questions import Request
from jevfilter.queue.address import parse_queue
from jevfilter.queue.judge import RedisJudge
from jevfilter.queue.settings import Settings

_GC_THRESHOLD = 20_000
"""Python's own, 700 objects, has the collector go through each batch in flight many times."""


class Worker:
    """Answers the questions that `RedisJudge`s send, with any judge.

    Args:
        judge: A judge or its name. By default `$JEVFILTER_JUDGE`, or else `local`.
        redis: The URL, as for `RedisJudge`. By default `$JEVFILTER_REDIS`, a queue in
            `$JEVFILTER_JUDGE`, or else localhost.
        model: The name that clients pick these workers by.
        concurrency: Items at once. By default, what the judge says keeps it busy.
        bulk_share: The share of items that bulk gets while both lanes have work.
        queue_mb: The most that may be waiting or running in each lane.
        quota_mb: The most of that for one tenant.
        quotas: Other quotas, by tenant.
        cache: The URL of another Redis for the answer cache.
        cache_mb: The cache's size. 0 turns it off.
        cache_seconds: The longest that an answer stays in the cache.
        lease: Seconds of silence after which this worker counts as dead.
        drain: Seconds to finish the items in hand when asked to stop. The rest go back.
        warm: Policies whose models to load before taking work.
        watch: Calibrated policies, to warn when live scores leave their distribution.
        metrics_port: Serve `/metrics`, `/healthz` and `/readyz` on this port.
        metrics_host: And on this address.
    """

    def __init__(
        self,
        judge: Judge | str | None = None,
        redis: str | None = None,
        *,
        model: str | None = None,
        concurrency: int | None = None,
        bulk_share: float = 0.1,
        queue_mb: float = 128,
        quota_mb: float = 32,
        quotas: Mapping[str, float] | None = None,
        cache: str | None = None,
        cache_mb: float = 64,
        cache_seconds: float = 3600,
        lease: float = 5,
        drain: float = 25,
        warm: Iterable[Policy | str | os.PathLike[str]] = (),
        watch: Iterable[Policy | str | os.PathLike[str]] = (),
        metrics_port: int | None = None,
        metrics_host: str = "127.0.0.1",
    ) -> None:
        require_extra("The worker", "worker", "aiohttp", "hiredis", "prometheus_client", "redis")
        address = parse_queue(redis, model)
        self._settings = validated(
            Settings,
            address=address,
            cache_address=parse_queue(cache, address.model) if cache else address,
            concurrency=concurrency,
            bulk_share=bulk_share,
            queue_mb=queue_mb,
            quota_mb=quota_mb,
            quotas=quotas or {},
            cache_mb=cache_mb,
            cache_seconds=cache_seconds,
            lease=lease,
            drain=drain,
            warm_up=[_request_of(Policy.load(policy)) for policy in listed(warm, "warm")],
            watch=[Policy.load(policy) for policy in listed(watch, "watch")],
            metrics_host=metrics_host,
            metrics_port=metrics_port,
        )
        self.judge = resolve_judge(judge)
        if isinstance(self.judge, RedisJudge):
            raise ConfigError(
                "a worker needs a judge that has a model, and this one is a queue. "
                "Name another, such as local, in place of any in JEVFILTER_JUDGE."
            )
        self._stop: Callable[[], object] | None = None
        self._is_stopping = False

    async def arun(self) -> None:
        """Serve until stopped. Outages are waited out, and a wrong set-up is raised."""
        from jevfilter.queue import endpoints
        from jevfilter.queue.loop import WorkerLoop

        settings, running = self._settings, asyncio.get_running_loop()
        loop = WorkerLoop(self.judge, settings)
        async with endpoints.served(loop, settings.metrics_host, settings.metrics_port):
            self._stop = lambda: running.call_soon_threadsafe(loop.stop)
            if self._is_stopping:
                loop.stop()
            try:
                await loop.run()
            finally:
                self._stop, self._is_stopping = None, False

    def run(self) -> None:
        """The sync form of `arun`. On the main thread, SIGTERM and Ctrl-C call `stop`."""
        with contextlib.ExitStack() as handlers:
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGTERM, signal.SIGINT):
                    previous = signal.signal(number, lambda *_: self.stop())
                    handlers.callback(signal.signal, number, previous)
                handlers.callback(gc.set_threshold, *gc.get_threshold())
                gc.set_threshold(_GC_THRESHOLD)
            asyncio.run(self.arun())

    def stop(self) -> None:
        """Drain, and then stop. A second call hands back at once. Any thread may call it."""
        self._is_stopping = True
        if stop := self._stop:
            stop()


def _request_of(policy: Policy) -> Request:
    sections = (section for section in (policy.filter, policy.moderation) if section)
    rules = (rule for section in sections for rule in section.rules.values())
    return Request(text="", questions={str(n): r.to_question("a") for n, r in enumerate(rules)})
