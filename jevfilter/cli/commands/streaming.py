"""Streams rows through a job, in order and in constant memory."""

import asyncio
import queue
import threading
from collections.abc import Awaitable, Callable, Generator, Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing
from typing import TypeVar

from jevfilter._util import sync
from jevfilter.cli.commands.jobs import Job
from jevfilter.cli.io.rows import Row
from jevfilter.cli.io.writing import Result

T = TypeVar("T")

# Reading ahead of the judge's capacity keeps it busy while a slow row holds up the output.
_READ_AHEAD = 4
_PAUSE_SECONDS = 1.0


def results(job: Job, rows: Iterable[Row], is_live: bool = False) -> Generator[Result, None, None]:
    """Yield each row's result once those before it are out, without waiting for more input."""
    batches = job.batches(_with_pauses(rows) if is_live and job.heeds_pauses else rows)
    with closing(batch_results(job.run, batches, job.judge.describe().capacity)) as stream:
        for batch in stream:
            yield from batch


def batch_results(
    work: Callable[[T], Awaitable[list[Result]]], batches: Iterable[T], capacity: int
) -> Generator[list[Result], None, None]:
    """Work on `capacity` batches at once, and yield their results in order."""
    semaphore = asyncio.Semaphore(capacity)
    pending: queue.Queue[Future[list[Result] | Exception] | Exception | None]
    pending = queue.Queue(capacity * _READ_AHEAD)
    stopped = threading.Event()

    async def run(batch: T) -> list[Result] | Exception:
        async with semaphore:
            try:
                return [] if stopped.is_set() else await work(batch)
            except Exception as error:
                return error  # If raised after we have stopped, asyncio would log its traceback.

    def read() -> None:
        try:
            for batch in batches:
                pending.put(sync.submit(run(batch)))
                if stopped.is_set():
                    return
        except Exception as error:
            pending.put(error)
        else:
            pending.put(None)

    threading.Thread(target=read, name="jevfilter-reader", daemon=True).start()
    item = None
    try:
        while (item := pending.get()) is not None:
            done = item if isinstance(item, Exception) else item.result()
            if isinstance(done, Exception):
                raise done
            yield done
    finally:
        stopped.set()
        for left in [item, *(pending.get() for _ in range(pending.qsize()))]:
            if isinstance(left, Future):
                left.cancel()


def _with_pauses(rows: Iterable[Row]) -> Iterator[Row | None]:
    """Add a `None` whenever the writer pauses: it may be waiting for our answer."""
    arrived: queue.Queue[Row | Exception | None] = queue.Queue(_READ_AHEAD)

    def read() -> None:
        try:
            for row in rows:
                arrived.put(row)
        except Exception as error:
            arrived.put(error)
        else:
            arrived.put(None)

    threading.Thread(target=read, name="jevfilter-input", daemon=True).start()
    while True:
        try:
            item = arrived.get(timeout=_PAUSE_SECONDS)
        except queue.Empty:
            yield None
            continue
        if isinstance(item, Exception):
            raise item
        if item is None:
            return
        yield item
