"""Prometheus metrics, and a worker's HTTP endpoints. They run on its loop, and stall with it."""

import contextlib
from collections.abc import AsyncIterator

from aiohttp import web
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import Metric

from jevfilter.core.errors import ConfigError
from jevfilter.services.runtime.loop import WorkerLoop

METRICS_TYPE = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
BUCKETS = (0.005, 0.02, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)


class BaseMetrics:
    """Tenants are never labels, since there may be any number of them."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self._current: tuple[Metric, ...] = ()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)

    def collect(self) -> tuple[Metric, ...]:
        return self._current

    def text(self, *current: Metric) -> bytes:
        """A scrape of the registry, and of what is measured at this moment."""
        self._current = current
        return generate_latest(self.registry)


@contextlib.asynccontextmanager
async def served(worker: WorkerLoop) -> AsyncIterator[None]:
    host, port = worker.settings.metrics_host, worker.settings.metrics_port
    if port is None:
        yield
        return

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=await worker.scrape(), headers=METRICS_TYPE)

    async def health(_: web.Request) -> web.Response:
        return web.Response(text="alive\n")

    async def readiness(_: web.Request) -> web.Response:
        state = await worker.probed_readiness()
        return web.Response(text=f"{state}\n", status=200 if state == "ready" else 503)

    app = web.Application()
    for path, handler in (("/metrics", metrics), ("/healthz", health), ("/readyz", readiness)):
        app.router.add_get(path, handler)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            raise ConfigError(f"cannot serve metrics on {host}:{port}: {error.strerror}.") from None
        yield
    finally:
        await runner.cleanup()
