"""Connections and locks belong to one event loop, and a judge may be called from any."""

from __future__ import annotations

import asyncio
import contextlib
import weakref
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any, Generic, TypeVar

from jevfilter._util.sync import on_fork

T = TypeVar("T")

_all: weakref.WeakSet[PerLoop[Any]] = weakref.WeakSet()


class PerLoop(Generic[T]):
    """One value for each event loop, made on first use and closed as that loop shuts down."""

    def __init__(
        self, make: Callable[[], T], close: Callable[[T], Awaitable[object]] | None = None
    ) -> None:
        self._make = make
        self._close = close
        self._entries: dict[asyncio.AbstractEventLoop, tuple[T, object]] = {}
        _all.add(self)

    def get(self, running: asyncio.AbstractEventLoop | None = None) -> T:
        loop = running or asyncio.get_running_loop()
        if loop not in self._entries:
            for other in list(self._entries):
                if other.is_closed():
                    self._entries.pop(other, None)
            value = self._make()
            # A loop has no shutdown hook, but it does close every async generator it has started.
            keeper = self._keep(value)
            with contextlib.suppress(StopIteration):
                keeper.asend(None).send(None)
            self._entries[loop] = value, keeper
        return self._entries[loop][0]

    async def _keep(self, value: T) -> AsyncGenerator[None, None]:
        try:
            yield
        finally:
            if self._close:
                await self._close(value)

    def __reduce__(self) -> tuple[Any, ...]:
        return PerLoop, (self._make, self._close)


def _disown() -> None:
    """Keep a forked child from ever closing its parent's connections, even as it exits."""
    for per_loop in _all:
        if per_loop._entries:
            import ctypes

            ctypes.pythonapi.Py_IncRef(ctypes.py_object(per_loop._entries))
            per_loop._entries = {}


on_fork(_disown)
