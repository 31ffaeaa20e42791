"""A worker's metrics, health and readiness over HTTP. They run on its loop, and stall with it."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator
from typing import Protocol

from jevfilter.core.errors import ConfigError

METRICS_TYPE = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}


class Observed(Protocol):
    @property
    def readiness(self) -> str:
        """`ready`, or else a word or two on why not."""

    async def scrape(self) -> bytes: ...


@contextlib.asynccontextmanager
async def served(worker: Observed, host: str, port: int | None) -> AsyncIterator[None]:
    if port is None:
        yield
        return
    from aiohttp import web

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=await worker.scrape(), headers=METRICS_TYPE)

    async def health(_: web.Request) -> web.Response:
        return web.Response(text="alive\n")

    async def readiness(_: web.Request) -> web.Response:
        state = worker.readiness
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
