"""Threads for blocking calls. Each kind has its own, so that none can use up another's."""

import asyncio
import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import ParamSpec, TypeVar

from jevfilter._util.sync import on_fork

P = ParamSpec("P")
T = TypeVar("T")


class Pool:
    def __init__(self, name: str, size: int = 1) -> None:
        self._threads = functools.cache(lambda: ThreadPoolExecutor(size, f"jevfilter-{name}"))
        on_fork(self._threads.cache_clear)

    async def run(self, call: Callable[P, T], /, *arguments: P.args, **named: P.kwargs) -> T:
        work = functools.partial(call, *arguments, **named)
        return await asyncio.get_running_loop().run_in_executor(self._threads(), work)


DATABASE = Pool("database", 8)
SETTINGS = Pool("settings")
"""For reloading keys and policies, which must not wait behind anybody's requests."""
