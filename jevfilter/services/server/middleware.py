"""What every API request goes through: its key, the limits, its body, and any error's shape."""

import asyncio
import contextlib
import functools
import inspect
import random
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator
from typing import Annotated, Any, cast, get_type_hints

from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel, ConfigDict, Field
from pydantic_core import to_json
from starlette.requests import ClientDisconnect

from jevfilter._util.pools import Pool
from jevfilter.core.image import Image
from jevfilter.services.server import bodies
from jevfilter.services.server.backend import MAX_TEXTS, Backend, Call
from jevfilter.services.server.errors import ApiError, Shape, api_error, respond

Handler = Callable[[Request, bytes], Awaitable[Response]]
Admit = Callable[[Backend, Request, Handler], Awaitable[Response]]

Texts = Annotated[list[str], Field(max_length=MAX_TEXTS)]

_CLIENT_LEFT = 499
_UNWATCHED_SECONDS = 0.02  # Work that ends sooner is not worth a task to watch its connection.
_blocking_routes = Pool("routes", 8)


class Body(BaseModel):
    """Another service's request. What we have no use for is left aside."""

    model_config = ConfigDict(strict=True, use_attribute_docstrings=True)


class Reply(BaseModel):
    """Documents a reply. Routes build theirs as plain values, which is faster."""

    model_config = ConfigDict(use_attribute_docstrings=True)


def example(**fields: Any) -> ConfigDict:
    """A model's `model_config`, with an example for /docs."""
    return ConfigDict(json_schema_extra={"examples": [fields]})


def new_id() -> str:
    """Names a reply in a client's log. It is no secret."""
    return random.randbytes(16).hex()


def images_in(encoded: Iterable[str]) -> tuple[Image, ...]:
    try:
        return tuple(map(Image._from_base64, encoded))
    except ValueError as error:
        raise ApiError(400, "unreadable", str(error)) from None


def as_text(value: object) -> str:
    """Read a string as it is, and anything else as JSON."""
    return value if isinstance(value, str) else to_json(value, inf_nan_mode="null").decode()


def reply(body: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(to_json(body, inf_nan_mode="null"), status, headers, "application/json")


def router(tag: str, shape: Shape, error: type[BaseModel], admit: Admit | None = None) -> APIRouter:
    """Routes that fail in one dialect's shape. By default they are entered with an API key.

    FastAPI routes to them and documents them. A route takes `request` and perhaps `body`, which is
    read here: within limits, as JSON whatever its headers say, and in one pass.
    """
    enter = admit or _with_key

    class Route(APIRoute):
        def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
            endpoint, path = self.endpoint, self.path
            model = get_type_hints(endpoint).get("body")
            if not inspect.iscoroutinefunction(endpoint):
                endpoint = functools.partial(_blocking_routes.run, endpoint)

            def call(request: Request, data: bytes) -> Awaitable[Response]:
                body = {"body": bodies.parse(model, data)} if model else {}
                return cast(
                    Awaitable[Response], endpoint(request=request, **body, **request.path_params)
                )

            async def handle(request: Request) -> Response:
                backend: Backend = request.app.state.backend
                started = time.perf_counter()
                try:
                    response = await enter(backend, request, call)
                except ClientDisconnect:
                    response = Response(status_code=_CLIENT_LEFT)
                except Exception as error:
                    response = respond(api_error(error), shape)
                backend.metrics.served(path, response.status_code, time.perf_counter() - started)
                return response

            return handle

    responses: dict[int | str, dict[str, Any]] = {
        status: {"model": error, "description": meaning}
        for status, meaning in (("4XX", "Refused."), ("503", "Not judged. Try again."))
    }
    return APIRouter(route_class=Route, tags=[tag], responses=responses)


async def _with_key(backend: Backend, request: Request, handler: Handler) -> Response:
    tenant, caller = backend.access.identify(request)
    reservation = backend.load.enter(caller)
    try:
        request.scope["jevfilter.call"] = Call(backend, tenant, reservation)
        count = functools.partial(backend.load.receive, reservation)
        data = await bodies.read(request, backend.max_body_bytes, count)
        with _until_it_leaves(request):
            return await handler(request, data)
    finally:
        backend.load.leave(reservation)


@contextlib.contextmanager
def _until_it_leaves(request: Request) -> Iterator[None]:
    """Cancel the block when the client disconnects."""
    task = asyncio.current_task()
    assert task
    watchers: list[asyncio.Task[None]] = []

    async def watch() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        task.cancel()

    timer = task.get_loop().call_later(
        _UNWATCHED_SECONDS, lambda: watchers.append(asyncio.create_task(watch()))
    )
    try:
        yield
    except asyncio.CancelledError:
        if watchers and watchers[0].done() and not task.uncancel():
            raise ClientDisconnect from None
        raise
    finally:
        timer.cancel()
        for watcher in watchers:
            watcher.cancel()
