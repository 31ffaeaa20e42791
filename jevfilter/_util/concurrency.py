"""Bounded fan-out."""

import asyncio
import itertools
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection, Iterable
from typing import Any, TypeVar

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
        await _cancel(running)


async def _cancel(tasks: Collection[asyncio.Future[Any]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def in_order(
    function: Callable[[T], Awaitable[R]], items: Iterable[T], limit: int
) -> list[R]:
    """Return every item's result in the items' order, with at most `limit` under way."""
    if isinstance(items, list) and len(items) == 1:
        return [await function(items[0])]
    waiting = enumerate(items)
    results: dict[int, R] = {}

    async def work(first: tuple[int, T]) -> None:
        for index, item in itertools.chain([first], waiting):
            results[index] = await function(item)

    def start(count: int) -> list[asyncio.Task[None]]:
        return [asyncio.create_task(work(first)) for first in itertools.islice(waiting, count)]

    # A task for each slot costs less than one for each item, and work that never waits needs one.
    workers = start(1)
    try:
        await asyncio.sleep(0)
        if workers and workers[0].done():
            workers[0].result()
        else:
            workers += start(limit - 1)
            await asyncio.gather(*workers)
    except BaseException:
        await _cancel(workers)
        raise
    return [results[index] for index in range(len(results))]
