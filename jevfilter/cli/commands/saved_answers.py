"""Saves each answer as it arrives, so that a resumed run need not ask for it again.

A batch that was not yet written is simply run again, and finds its answers here. That also holds
for a retrieved set of which only some passages had been judged.
"""

import hashlib
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from jevfilter.cli.io.journal import Journal
from jevfilter.core.answers import Response
from jevfilter.core.questions import Request
from jevfilter.core.serialization import decode, encode, encode_request
from jevfilter.judges.base import Judge
from jevfilter.judges.wrapper import JudgeWrapper
from jevfilter.pipeline.filter import RelevanceFilter
from jevfilter.pipeline.moderator import Moderator
from jevfilter.pipeline.score import Scorer

_batch: ContextVar[tuple[Journal, int] | None] = ContextVar("batch", default=None)


def save_answers(journal: Journal, batch: int) -> None:
    """Save what the current task asks from now on, under a batch's number."""
    _batch.set((journal, batch))


def saving(judge: Judge) -> Judge:
    """The judge itself, unless the current task saves its answers."""
    return _SavingJudge(judge, *batch) if (batch := _batch.get()) else judge


class SavingFilter(RelevanceFilter):
    def _scorer(self, *args: Any, **kwargs: Any) -> Scorer:
        return _saving_scorer(super()._scorer(*args, **kwargs))


class SavingModerator(Moderator):
    def _scorer(self, *args: Any, **kwargs: Any) -> Scorer:
        return _saving_scorer(super()._scorer(*args, **kwargs))


def _saving_scorer(scorer: Scorer) -> Scorer:
    """Wrapping the default judge alone would miss those that rules name."""
    return replace(scorer, judges={name: saving(judge) for name, judge in scorer.judges.items()})


class _SavingJudge(JudgeWrapper):
    def __init__(self, judge: Judge, journal: Journal, batch: int) -> None:
        super().__init__(judge)
        self._journal = journal
        self._batch = batch

    async def answer(self, request: Request) -> Response:
        body = encode_request(request)
        saved = self._journal.answer(self._batch, _key(body, (await self.adescribe()).fingerprint))
        if saved and (response := decode(Response, saved)):
            return response
        response = await self._judge.aask(request)
        if all(outcome.judged for outcome in response.answers.values()):
            self._journal.add_answer(
                self._batch, _key(body, response.fingerprint), encode(response)
            )
        return response


def _key(request: bytes, fingerprint: str) -> bytes:
    return hashlib.sha256(request + fingerprint.encode()).digest()
