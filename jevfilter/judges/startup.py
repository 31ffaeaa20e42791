"""The base of judges that must first meet their model, and may lose it again."""

from __future__ import annotations

import asyncio
import contextlib
import os
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any

from jevfilter.core.answers import JudgeInfo, Outcome, Response
from jevfilter.core.errors import JevFilterError, NotJudgedError, not_judged
from jevfilter.core.questions import Request
from jevfilter.judges.base import Judge, explain

PAUSE_SECONDS = 1.0
"""After a failed start, callers get that failure at once for this long."""


class StaleError(Exception):
    """What was found out at the start may no longer hold. The argument is the outcome if so."""

    def __init__(self, failure: NotJudgedError) -> None:
        super().__init__(failure)
        self.failure = failure


class Session(ABC):
    """A model that has passed its checks."""

    info: JudgeInfo

    @abstractmethod
    async def answer(self, request: Request) -> Mapping[str, Outcome]:
        """Answer a request, or raise `StaleError`."""


class _Start:
    """One attempt. It has a thread of its own, so callers on any loop can share it."""

    def __init__(self, judge: StartingJudge, after: Exception | None) -> None:
        self.after = after
        self.process = os.getpid()
        self.ended = 0.0
        self.future: Future[Session | Exception] = Future()
        self.future.set_running_or_notify_cancel()  # One caller's timeout must not cancel it.
        threading.Thread(
            target=self._run, args=[judge], name="jevfilter-start", daemon=True
        ).start()

    def _run(self, judge: StartingJudge) -> None:
        result: Session | Exception
        try:
            result = asyncio.run(judge._start())
        except StaleError as error:
            result = error.failure
        except JevFilterError as error:
            result = error
        except Exception as error:
            result = NotJudgedError(explain(error))
        self.ended = time.monotonic()
        self.future.set_result(result)

    @property
    def failure(self) -> Exception | None:
        result = self.future.result() if self.future.done() else None
        return result if isinstance(result, Exception) else None

    async def result(self, max_wait: float | None) -> Session | Exception:
        """Wait for it. While the model is known to be down, wait no longer than `max_wait`."""
        if not self.future.done():
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(max_wait if self.after else None):
                    await asyncio.wrap_future(self.future)
        return self.after if self.after and not self.future.done() else self.future.result()


class StartingJudge(Judge):
    """Starts once for all callers, and again when the model went away or changed.

    A model that is out of reach gives "not judged". One that is wrongly set up is an error.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._latest: _Start | None = None
        self._known: JudgeInfo | None = None

    @abstractmethod
    async def _start(self) -> Session:
        """Meet the model and check it. This runs on a loop of its own, and may block."""

    async def adescribe(self) -> JudgeInfo:
        start = self._current()
        if self._known and not start.after and not start.future.done():
            return self._known
        try:
            self._known = _session(await start.result(max_wait=0)).info
        except NotJudgedError as error:
            return JudgeInfo(fingerprint="unknown", problem=error.outcome)
        return self._known

    async def answer(self, request: Request) -> Response:
        failure = not_judged("unavailable", "the model keeps changing")
        for _ in range(2):
            start = self._current()
            session = _session(await start.result(max_wait=PAUSE_SECONDS))
            try:
                answers = await session.answer(request)
                return Response(answers=answers, fingerprint=session.info.fingerprint)
            except StaleError as error:
                failure = error.failure
                self._current(stale=start)
        raise failure

    def _current(self, stale: _Start | None = None) -> _Start:
        with self._lock:
            start = self._latest
            if start is None or start is stale or start.process != os.getpid():
                start = _Start(self, after=None)
            elif start.failure and time.monotonic() - start.ended >= PAUSE_SECONDS:
                start = _Start(self, after=start.failure)
            self._latest = start
            return start

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k not in {"_lock", "_latest", "_known"}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        StartingJudge.__init__(self)
        vars(self).update(state)


def _session(result: Session | Exception) -> Session:
    if isinstance(result, Exception):
        raise result.with_traceback(None)  # It is raised to many, and would collect their frames.
    return result
