"""Timeouts that share a timer. `asyncio.timeout` costs the server over 5% (see the benchmarks)."""

from __future__ import annotations

import asyncio
import math
import time

from jevfilter._util.loops import PerLoop

_TICK_SECONDS = 0.01
"""The timer goes through every deadline, so it fires no more often than this."""


class Deadline:
    """Cancels its block after so many seconds, and raises `TimeoutError` there."""

    __slots__ = ("_cancellations", "_watch", "is_over", "task", "when")

    def __init__(self, seconds: float) -> None:
        self.when = time.monotonic() + seconds
        self.is_over = False

    def __enter__(self) -> None:
        loop = asyncio.get_running_loop()
        task = asyncio.current_task(loop)
        assert task
        self.task, self._cancellations = task, task.cancelling()
        self._watch = watch = _watches.get(loop)
        watch.running.add(self)
        if self.when < watch.next:
            watch.wake_at(self.when)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._watch.running.discard(self)
        is_ours = self.is_over and self.task.uncancel() <= self._cancellations
        if is_ours and kind is asyncio.CancelledError:
            raise TimeoutError


class _Watch:
    def __init__(self) -> None:
        self.running: set[Deadline] = set()
        self.next = math.inf
        self._timer: asyncio.TimerHandle | None = None

    def wake_at(self, when: float) -> None:
        if self._timer:
            self._timer.cancel()
        self.next = when
        self._timer = asyncio.get_running_loop().call_later(when - time.monotonic(), self._sweep)

    def _sweep(self) -> None:
        now, self.next = time.monotonic(), math.inf
        for deadline in [deadline for deadline in self.running if deadline.when <= now]:
            self.running.remove(deadline)
            deadline.is_over = True
            deadline.task.cancel()
        if self.running:
            self.wake_at(max(min(deadline.when for deadline in self.running), now + _TICK_SECONDS))


_watches = PerLoop(_Watch)
