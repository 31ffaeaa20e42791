"""Follows a tenant's output stream, and asks a worker for any events that it has dropped."""

import asyncio
import functools
import itertools
import logging
import re
import time
import uuid
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import TypeVar

from jevfilter._util.backoff import backoff
from jevfilter.core.errors import ConfigError, NotJudgedError
from jevfilter.services.moderation.streams import CatchUp, Stream, Streams

logger = logging.getLogger("jevfilter")

T = TypeVar("T")

POSITION = re.compile(r"[0-9]{1,19}(-[0-9]{1,19})?( \[.*\])?")
"""A place in the stream. While catching up, it is where to go on, and then the worker's cursor."""

_BLOCK_SECONDS = 2.0
_PAUSE_SECONDS = 0.25
_REPLY_SECONDS = 10.0
_RETRY_SECONDS = (0.05, 2.0)

_Fields = dict[str, str]


async def events(
    streams: Streams, tenant: str, after: str | None
) -> AsyncGenerator[tuple[str, _Fields], None]:
    """Yield each event's position and fields."""
    after = after or await _patiently(lambda: streams.end_of(tenant, "trimmed"))
    position, _, cursor = after.partition(" ")
    while True:
        while cursor:
            page = await _missed(streams, tenant, cursor)
            cursor = page[-1]["next"] if page else ""
            for fields in page:
                yield f"{position} {fields['next']}", fields
        found = await read(streams, tenant, {"trimmed": position, "out": position})
        if edge := next((place for stream, place, _ in found if stream == "trimmed"), None):
            end = await _patiently(lambda: streams.end_of(tenant, "out"))
            position, cursor = edge if end == "0-0" else end, position
            continue
        for _, position, fields in found:
            yield position, fields


async def read(
    streams: Streams, tenant: str, after: dict[Stream, str]
) -> list[tuple[Stream, str, _Fields]]:
    """Wait a moment for the next entries. It returns in an outage too, so a caller can stop."""
    try:
        return await streams.read(tenant, after, _BLOCK_SECONDS)
    except NotJudgedError as error:
        if not error.outcome.retryable:
            raise
    await asyncio.sleep(_PAUSE_SECONDS)
    return []


async def _missed(streams: Streams, tenant: str, after: str) -> list[_Fields]:
    while True:
        asked, page = CatchUp(tenant, uuid.uuid4().hex, after), []
        end = await _patiently(lambda: streams.end_of(tenant, "notices"))
        place: dict[Stream, str] = {"notices": end}
        await _patiently(functools.partial(streams.request, asked))
        deadline = time.monotonic() + _REPLY_SECONDS
        while time.monotonic() < deadline:
            found = await read(streams, tenant, place)
            page += [fields for _, _, fields in found if fields.get("request") == asked.name]
            if page and page[-1]["notice"] == "end":
                if (count := int(page.pop()["count"])) < 0:
                    raise ConfigError("`after` must be an event's position.")
                if count == len(page):
                    return page
                break  # Some were trimmed or erased before we read them.
        else:
            logger.warning("Waiting for a moderation worker to resend missed events")


async def _patiently(call: Callable[[], Awaitable[T]]) -> T:
    failures = itertools.count(1)
    while True:
        try:
            return await call()
        except NotJudgedError as error:
            if not error.outcome.retryable:
                raise
        await asyncio.sleep(backoff(next(failures), *_RETRY_SECONDS))
