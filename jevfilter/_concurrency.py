"""Bounded fan-out."""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from contextlib import aclosing
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


async def as_ready(
    function: Callable[[T], Awaitable[R]], items: Iterable[T], limit: int
) -> AsyncGenerator[tuple[int, R], None]:
    """Yield each item's index and result as it is ready, with at most `limit` under way.

    An error, a cancellation or closing the generator cancels whatever is still running.
    """
    waiting = enumerate(items)
    running: dict[asyncio.Future[R], int] = {}
    try:
        while True:
            for index, item in itertools.islice(waiting, limit - len(running)):
                running[asyncio.ensure_future(function(item))] = index
            if not running:
                return
            done, _ = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                yield running.pop(task), task.result()
    finally:
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)


async def in_order(
    function: Callable[[T], Awaitable[R]], items: Iterable[T], limit: int
) -> list[R]:
    """Return every item's result in the items' order, with at most `limit` under way."""
    async with aclosing(as_ready(function, items, limit)) as stream:
        results = {index: result async for index, result in stream}
    return [results[index] for index in range(len(results))]
