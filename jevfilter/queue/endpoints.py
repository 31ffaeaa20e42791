"""A worker's metrics, health and readiness over HTTP. They run on its loop, and stall with it."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator

from jevfilter.errors import ConfigError, JevFilterError
from jevfilter.queue.loop import WorkerLoop
from jevfilter.queue.status import model_status

_METRICS_TYPE = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}


@contextlib.asynccontextmanager
async def served(loop: WorkerLoop, host: str, port: int | None) -> AsyncIterator[None]:
    if port is None:
        yield
        return
    from aiohttp import web

    async def metrics(_: web.Request) -> web.Response:
        status = None
        with contextlib.suppress(JevFilterError):
            status = await model_status(loop.store)
        body = loop.metrics.render(loop.card(), loop.is_ready, status)
        return web.Response(body=body, headers=_METRICS_TYPE)

    async def health(_: web.Request) -> web.Response:
        return web.Response(text="alive\n")

    async def readiness(_: web.Request) -> web.Response:
        state = "no Redis" if loop.state == "ready" and not loop.is_ready else loop.state
        return web.Response(text=f"{state}\n", status=200 if loop.is_ready else 503)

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
