"""The one bridge from sync callers to async code.

Coroutines run on a background loop, so the bridge works from any thread, whether or not that
thread has a running loop of its own.
"""

import asyncio
import atexit
import contextlib
import functools
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Concatenate, ParamSpec, TypeVar

P = ParamSpec("P")
S = TypeVar("S")
T = TypeVar("T")


def on_fork(reset: Callable[[], None]) -> None:
    """Call `reset` in every forked child, which inherits no threads and maybe a held lock."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset)


class BackgroundLoop:
    """An event loop on a thread of its own, started on first use."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._reset()
        on_fork(self._reset)
        atexit.register(self._close_connections)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self.thread: threading.Thread | None = None

    def submit(self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        """Start a coroutine there, without waiting for it."""
        with self._lock:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                self.thread = threading.Thread(
                    target=self._loop.run_forever, name=self._name, daemon=True
                )
                self.thread.start()
            return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    def _close_connections(self) -> None:
        if self._loop is not None:
            with contextlib.suppress(TimeoutError):
                self.submit(_shut_down()).result(timeout=2)


async def _shut_down() -> None:
    """Tasks go first, as in `asyncio.run`: a generator cannot be closed while one is in it."""
    tasks = asyncio.all_tasks() - {asyncio.current_task()}
    for task in tasks:
        task.cancel()
    if tasks:
        await asyncio.wait(tasks, timeout=1)
    await asyncio.get_running_loop().shutdown_asyncgens()


_bridge = BackgroundLoop("jevfilter-bridge")
submit = _bridge.submit


def run(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine to its end. An interrupt cancels it."""
    if threading.current_thread() is _bridge.thread:
        # Called back from code that the bridge is running: waiting on the bridge would hang.
        with ThreadPoolExecutor(1) as helper:
            return helper.submit(asyncio.run, coroutine).result()
    future = submit(coroutine)
    try:
        return future.result()
    finally:
        future.cancel()


def blocking(
    method: Callable[Concatenate[S, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[S, P], T]:
    """Make the sync form of an async method. It follows a subclass that overrides the method."""

    def call(self: S, /, *args: P.args, **kwargs: P.kwargs) -> T:
        result: T = run(getattr(self, method.__name__)(*args, **kwargs))
        return result

    functools.update_wrapper(call, method, assigned=("__module__", "__doc__"), updated=())
    call.__name__ = call.__qualname__ = method.__name__.removeprefix("a")
    return call
