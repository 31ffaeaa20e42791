"""The base of both workers' loops: supervising their tasks, readiness, and draining."""

import asyncio
import contextlib
import logging
import math
import os
import socket
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Coroutine, Iterable
from typing import Any

from pydantic import Field

from jevfilter._util.model import Model
from jevfilter.broker.store import Store
from jevfilter.core.errors import JevFilterError
from jevfilter.services.runtime.retry import Retry

logger = logging.getLogger("jevfilter")

Task = Coroutine[Any, Any, None]


class RuntimeSettings(Model):
    concurrency: int | None = Field(ge=1, le=4096)
    lease: float = Field(ge=1, le=3600)
    drain: float = Field(ge=0, allow_inf_nan=False)
    metrics_host: str
    metrics_port: int | None = Field(ge=1, le=65535)


class WorkerLoop(ABC):
    def __init__(self, store: Store, settings: RuntimeSettings) -> None:
        self.name = f"{socket.gethostname()}-{os.getpid()}-{uuid.uuid4().hex[:6]}"
        self.store, self.settings, self.retry = store, settings, Retry()
        self.uninterrupted = asyncio.Lock()
        """Stopping waits for whoever holds it."""
        self._tasks: set[asyncio.Task[None]] = set()
        self._stopping = asyncio.Event()
        self._stop_by = math.inf
        self._error: BaseException | None = None

    @abstractmethod
    def tasks(self) -> Iterable[Task]:
        """What runs for the worker's life. An error in any ends the worker."""

    @abstractmethod
    def state(self) -> str:
        """`ready`, or else a word or two on why the judge is not."""

    @abstractmethod
    def unfinished(self) -> int:
        """How many items draining waits for."""

    @abstractmethod
    async def requeue(self) -> None:
        """Give back the items in flight. If this fails, their lease runs out."""

    @abstractmethod
    async def scrape(self) -> bytes: ...

    @property
    def is_draining(self) -> bool:
        return self._stop_by < math.inf

    @property
    def readiness(self) -> str:
        if self.is_draining:
            return "draining"
        return f"no {min(self.retry.down)}" if self.retry.down else self.state()

    async def probed_readiness(self) -> str:
        """For `/readyz`. A worker may try what it would otherwise find out only from an item."""
        return self.readiness

    def stop(self) -> None:
        """Take no more, and finish what is in flight. Called again, it requeues that at once."""
        self._stop_by = time.monotonic() + (0 if self.is_draining else self.settings.drain)
        logger.info("Draining", extra={"items": self.unfinished()})
        self._stopping.set()

    def spawn(self, work: Task) -> asyncio.Task[None]:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._ended)
        return task

    async def run(self) -> None:
        for work in self.tasks():
            self.spawn(work)
        try:
            await self._stopping.wait()
            while not self._error and self.unfinished() and time.monotonic() < self._stop_by:  # noqa: ASYNC110
                await asyncio.sleep(0.02)
            if self._error:
                raise self._error
        finally:
            async with self.uninterrupted:
                for task in self._tasks:
                    task.cancel()
                await asyncio.gather(*self._tasks, return_exceptions=True)
            with contextlib.suppress(JevFilterError, TimeoutError):
                async with asyncio.timeout(3):
                    await self.requeue()
            await self.store.aclose()
            logger.info("Stopped")

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self._error = self._error or error
            self._stopping.set()
