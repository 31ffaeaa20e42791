"""Watches a worker's judge, so that the worker takes work only while it can be done."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Sequence

from jevfilter.core.answers import JudgeInfo, NotJudged
from jevfilter.core.errors import ConfigError, JevFilterError
from jevfilter.core.questions import Request, YesNo
from jevfilter.judges.base import Judge, explain
from jevfilter.pipeline.prepare import Steps, Subject
from jevfilter.policy.rules import FilterRule, ModerationRule
from jevfilter.services.runtime.health import Probes

logger = logging.getLogger("jevfilter")

CHECK_SECONDS = 1.0

STALL_SECONDS = 10.0
"""A judge that has had work for this long, and answered none, is asked a trivial question."""

PROBE_SECONDS = 20.0

# With a search query, the local judge needs only its smallest model.
_PROBE = {"probe": YesNo(text="Is this a test?", search_query="test")}


class JudgeMonitor:
    def __init__(self, judge: Judge, on_change: Callable[[], None]) -> None:
        self._judge = judge
        self._on_change = on_change
        self._probes = Probes()
        self._silent_since: float | None = None
        self.has_started = False
        self.info = JudgeInfo(fingerprint="unknown")

    @property
    def is_up(self) -> bool:
        return self.has_started and not self.info.problem

    async def watch(self, warm_up: Sequence[FilterRule | ModerationRule]) -> None:
        """Run for the worker's life. A judge that is wrongly set up from the start is an error."""
        try:
            info = await self._judge.adescribe()
            for rule in warm_up:
                steps = Steps(rule, rule.calibration.fingerprint if rule.calibration else None)
                (question,) = steps.questions(Subject("a", query="a"), None, info.roles)
                await self._judge.prepare(Request(text="a", questions={"warm": question}))
            self._update(info)
            while True:
                await asyncio.sleep(CHECK_SECONDS)
                since = self._silent_since
                if self.info.problem or (since and time.monotonic() - since > STALL_SECONDS):
                    await self.probe()
                else:
                    await self.describe()
        finally:
            self._probes.cancel()

    def asked(self) -> None:
        self._silent_since = self._silent_since or time.monotonic()

    def answered(self) -> None:
        self._silent_since = None

    async def describe(self) -> None:
        """Notice a new fingerprint, or a problem. Only a probe can show that one is over."""
        info = await self._described()
        if not self.info.problem:
            self._update(info)

    async def probe(self) -> bool:
        """Say whether the judge answers at all."""
        return await self._probes.run(self._probe)

    async def _probe(self) -> bool:
        problem = await self._try()
        info = await self._described()
        self._silent_since = None
        self._update(info.model_copy(update={"problem": info.problem or problem}))
        return self.is_up

    async def _try(self) -> NotJudged | None:
        request = Request(text="This is a test.", questions=_PROBE, timeout=PROBE_SECONDS)
        with contextlib.suppress(Exception):
            try:
                await self._judge.prepare(request)
            except ConfigError:
                return None  # It lacks a model for this question, which says nothing of others.
        try:
            outcome = (await self._judge.aask(request)).answers["probe"]
        except Exception as error:
            return _as_problem(error)
        return outcome if isinstance(outcome, NotJudged) and outcome.retryable else None

    async def _described(self) -> JudgeInfo:
        try:
            return await self._judge.adescribe()
        except Exception as error:
            return JudgeInfo(fingerprint="unknown", problem=_as_problem(error))

    def _update(self, info: JudgeInfo) -> None:
        if self.has_started and info == self.info:
            return
        if info.problem:
            logger.warning("The judge is down", extra={"reason": info.problem.message})
        else:
            logger.info("The judge is up", extra={"fingerprint": info.fingerprint})
        self.has_started, self.info = True, info
        self._on_change()


def _as_problem(error: Exception) -> NotJudged:
    if isinstance(error, JevFilterError):
        return NotJudged(cause="unavailable", message=str(error))
    return explain(error)
