"""The threads that run models, one for each core. All judges in a process share them."""

import asyncio
import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from jevfilter._util.sync import on_fork

T = TypeVar("T")

_MAX_USUAL = 8


@functools.cache
def usual() -> int:
    has_affinity = hasattr(os, "sched_getaffinity")
    return min(len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1, _MAX_USUAL)


def offload(work: Callable[..., T], *arguments: Any, count: int | None = None) -> asyncio.Future[T]:
    return asyncio.get_running_loop().run_in_executor(_pool(count or usual()), work, *arguments)


@functools.cache
def _pool(count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count, thread_name_prefix="jevfilter-model")


on_fork(_pool.cache_clear)
