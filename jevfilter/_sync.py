"""The one bridge from sync callers to async code.

Coroutines run on a background loop, so the bridge works from any thread, whether or not that
thread has a running loop of its own.
"""

from __future__ import annotations

import asyncio
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")


def on_fork(reset: Callable[[], None]) -> None:
    """Call `reset` in every forked child, which inherits no threads and maybe a held lock."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset)


class _Bridge:
    def __init__(self) -> None:
        self._reset()
        on_fork(self._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self.thread: threading.Thread | None = None

    def loop(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                self.thread = threading.Thread(
                    target=self._loop.run_forever, name="jevfilter-bridge", daemon=True
                )
                self.thread.start()
            return self._loop


_bridge = _Bridge()


def submit(coroutine: Coroutine[Any, Any, T]) -> Future[T]:
    """Start a coroutine on the bridge, without waiting for it."""
    return asyncio.run_coroutine_threadsafe(coroutine, _bridge.loop())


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
