"""Puts the routes together, and runs them."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.responses import PlainTextResponse, RedirectResponse
from fastapi.routing import APIRoute
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from jevfilter.core.errors import JevFilterError
from jevfilter.core.version import __version__
from jevfilter.services.runtime.metrics import METRICS_TYPE
from jevfilter.services.server import cohere, decisions, jev, native, openai, submissions, tei
from jevfilter.services.server.backend import Backend
from jevfilter.services.server.console import desk, leads, session, trying
from jevfilter.services.server.errors import ApiError, own_shape, respond

_BEARER = {"key": {"type": "http", "scheme": "bearer"}}

_DIALECTS = (cohere.router, tei.router, openai.router, jev.router, decisions.router)
_API = (*_DIALECTS, native.router, submissions.router)
_operations = APIRouter(tags=["operations"])


@_operations.get("/healthz", response_class=PlainTextResponse)
async def health() -> str:
    """Whether the process is alive."""
    return "alive\n"


@_operations.get(
    "/readyz",
    response_class=PlainTextResponse,
    responses={503: {"description": "What is missing."}},
)
async def readiness(request: Request) -> Response:
    """Whether the judge can answer, and the database takes writes."""
    backend: Backend = request.app.state.backend
    state = "no judge"
    with contextlib.suppress(JevFilterError, TimeoutError):
        async with asyncio.timeout(2):
            state = state if (await backend.judge.adescribe()).problem else "ready"
    if state == "ready" and not await backend.write_probe.passes():
        state = "no database"
    return PlainTextResponse(f"{state}\n", 200 if state == "ready" else 503)


@_operations.get("/metrics", response_class=PlainTextResponse)
async def metrics(request: Request) -> Response:
    """For Prometheus."""
    backend: Backend = request.app.state.backend
    return Response(backend.metrics.render(backend.load.texts), headers=METRICS_TYPE)


@_operations.get("/", include_in_schema=False)
@_operations.get("/review", include_in_schema=False)
async def home() -> Response:
    return RedirectResponse("review/")


def create_app(backend: Backend) -> FastAPI:
    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        refreshing = asyncio.create_task(backend.keep_fresh())
        yield
        refreshing.cancel()

    app = FastAPIOffline(
        title="jevfilter",
        version=__version__,
        redoc_url=None,
        lifespan=lifespan,
        redirect_slashes=False,
        exception_handlers={HTTPException: _no_such_route},
        routes=[route for router in (*_API, _operations) for route in router.routes],
        swagger_ui_parameters={"validatorUrl": None},
    )
    app.state.backend = backend
    for hidden in (session.router, desk.router, leads.router, trying.router, session.page):
        app.include_router(hidden, include_in_schema=False)
    described = app.openapi

    def with_keys() -> dict[str, Any]:
        schema = described()
        schema["components"]["securitySchemes"] = _BEARER
        return schema | {"security": [{"key": []}, {}]}

    app.openapi = with_keys  # type: ignore[method-assign]
    return app


def with_shortcuts(app: FastAPI) -> ASGIApp:
    """Send the API's own paths straight to their handlers, which do all that FastAPI's stack would.

    That stack costs the rerank route a tenth of its rate.
    """
    handlers = {
        (method, route.path): route.get_route_handler()
        for router in _API
        for route in router.routes
        if isinstance(route, APIRoute) and not route.param_convertors
        for method in route.methods or ()
    }

    async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
        if handler := handlers.get((scope.get("method", ""), scope.get("path", ""))):
            scope["app"] = app
            await (await handler(Request(scope, receive)))(scope, receive, send)
        else:
            await app(scope, receive, send)

    return dispatch


async def _no_such_route(_: Request, error: Any) -> Response:
    response = respond(ApiError(error.status_code, "no_route", error.detail), own_shape)
    response.headers.update(error.headers or {})
    return response
