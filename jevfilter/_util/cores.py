"""The threads that run models and read long texts, shared fairly by all judges and tenants.

Work has an owner: a tenant's short texts, or its long ones. Owners take turns at one thread for
each core. One that has nothing running starts at once, on a spare thread, so a short text never
waits for a window of a long one.
"""

import asyncio
import functools
import os
import threading
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

from jevfilter._util.sync import on_fork

T = TypeVar("T")

LONG_CHARACTERS = 2000
"""Tokenising less takes under a millisecond, which is not worth a change of thread."""

_MAX_USUAL = 8

_Owner = tuple[str, bool]
_owner: ContextVar[_Owner] = ContextVar("owner", default=("default", False))


@functools.cache
def usual() -> int:
    has_affinity = hasattr(os, "sched_getaffinity")
    return min(len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1, _MAX_USUAL)


def charge_to(tenant: str, characters: int = 0) -> None:
    """Say whose work this task offloads from here on, and how long its text is."""
    if _owner.get() != (owner := (tenant, characters >= LONG_CHARACTERS)):
        _owner.set(owner)


def offload(
    work: Callable[..., T], *arguments: Any, count: int | None = None, characters: int | None = None
) -> asyncio.Future[T]:
    owner = _owner.get()
    if characters is not None:
        owner = owner[0], characters >= LONG_CHARACTERS
    job = _Job(owner, functools.partial(work, *arguments), Future())
    _scheduler(count or usual()).submit(job)
    return asyncio.wrap_future(job.result)


async def if_long(characters: int, work: Callable[..., T], *arguments: Any) -> T:
    """Offload the work on a long text, which would block the event loop."""
    if characters < LONG_CHARACTERS:
        return work(*arguments)
    return await offload(work, *arguments, characters=characters)


class _Job(NamedTuple):
    owner: _Owner
    work: Callable[[], Any]
    result: Future[Any]

    def run(self) -> None:
        if self.result.set_running_or_notify_cancel():
            try:
                self.result.set_result(self.work())
            except BaseException as error:
                self.result.set_exception(error)


class _Scheduler:
    def __init__(self, cores: int) -> None:
        self._cores, self._most = cores, 2 * cores + 1
        self._threads = ThreadPoolExecutor(self._most, thread_name_prefix="jevfilter-model")
        self._lock = threading.Lock()
        self._waiting: dict[_Owner, deque[_Job]] = {}
        self._running: Counter[_Owner] = Counter()

    def submit(self, job: _Job) -> None:
        with self._lock:
            self._waiting.setdefault(job.owner, deque()).append(job)
            if first := self._next():
                self._threads.submit(self._work, first)

    def _work(self, job: _Job | None) -> None:
        while job:
            job.run()
            with self._lock:
                self._running -= Counter([job.owner])
                job = self._next()

    def _next(self) -> _Job | None:
        owner = min(self._waiting, key=self._running.__getitem__, default=None)
        if not owner:
            return None
        if self._running.total() >= (self._cores if self._running[owner] else self._most):
            return None
        job = (jobs := self._waiting.pop(owner)).popleft()
        if jobs:
            self._waiting[owner] = jobs  # Behind the others.
        self._running[owner] += 1
        return job


_scheduler = functools.cache(_Scheduler)
on_fork(_scheduler.cache_clear)
