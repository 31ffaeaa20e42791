"""Starts and stops a worker's loop."""

import asyncio
import contextlib
import gc
import signal
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

from jevfilter.services.runtime.loop import WorkerLoop

GC_THRESHOLD = 20_000
"""Python's own, 700 objects, has the collector go through each batch in flight many times."""
SWITCH_SECONDS = 0.0005
"""With Python's own, 5 ms, a thread on a long text delays each step of every other request."""


@contextlib.contextmanager
def tuned_interpreter() -> Iterator[None]:
    """For a process that is only a service."""
    with contextlib.ExitStack() as undo:
        undo.callback(gc.set_threshold, *gc.get_threshold())
        undo.callback(sys.setswitchinterval, sys.getswitchinterval())
        gc.set_threshold(GC_THRESHOLD)
        sys.setswitchinterval(SWITCH_SECONDS)
        yield


class Service(ABC):
    """A worker's public side: running it until it is told to stop."""

    _stop: Callable[[], object] | None = None
    _is_stopping = False

    @abstractmethod
    def _open(self) -> contextlib.AbstractAsyncContextManager[WorkerLoop]: ...

    async def arun(self) -> None:
        """Serve until stopped. Outages are waited out, and a wrong set-up is raised."""
        from jevfilter.services.runtime.metrics import served

        running = asyncio.get_running_loop()
        async with self._open() as loop, served(loop):
            self._stop = lambda: running.call_soon_threadsafe(loop.stop)
            if self._is_stopping:
                loop.stop()
            try:
                await loop.run()
            finally:
                self._stop, self._is_stopping = None, False

    def run(self) -> None:
        """The sync form of `arun`. On the main thread, SIGTERM and Ctrl-C call `stop`."""
        with contextlib.ExitStack() as handlers:
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGTERM, signal.SIGINT):
                    previous = signal.signal(number, lambda *_: self.stop())
                    handlers.callback(signal.signal, number, previous)
                handlers.enter_context(tuned_interpreter())
            asyncio.run(self.arun())

    def stop(self) -> None:
        """Drain, and then stop. A second call requeues at once. Any thread may call it."""
        self._is_stopping = True
        if stop := self._stop:
            stop()
