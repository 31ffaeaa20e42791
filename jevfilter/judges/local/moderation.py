"""Runs the questions for the roles `heads` and `rules`, which choose a model by the language."""

import asyncio
import heapq
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from jevfilter._util.concurrency import in_order
from jevfilter._util.cores import if_long, offload
from jevfilter.core.answers import NotJudged, Outcome, Span, answer_from
from jevfilter.core.errors import NotJudgedError
from jevfilter.core.questions import Request, YesNo
from jevfilter.judges.local import heads
from jevfilter.judges.local.head_models import CATEGORIES, ENGLISH, MULTILINGUAL
from jevfilter.judges.local.house_rules import RuleReader
from jevfilter.judges.local.models import DEFAULTS, MULTILINGUAL_ENTAILMENT, Reading, loaded
from jevfilter.judges.local.readers import Reader
from jevfilter.text.languages import Language, by_language
from jevfilter.text.partial import partly_judged
from jevfilter.text.windows import combine

T = TypeVar("T")
_Parts = Sequence[tuple[Language, Span]]

_UNREADABLE = NotJudged(
    cause="unreadable", message="no model here reads the script of a part of it"
)
_SECOND_LOOKS = 3


@dataclass(frozen=True)
class Moderation:
    precision: str
    threads: int
    is_commercial: bool

    async def prepare(self, request: Request, questions: Mapping[str, YesNo]) -> None:
        for language in {language for language, _ in await _parts(request.text)} - {"unknown"}:
            for question in questions.values():
                if question.head:
                    await self._head_reader(language)
                    if (
                        question.head in CATEGORIES
                        and language == "english"
                        and not self.is_commercial
                    ):
                        await self._entailment()
                elif (reader := await self._rule_reader(language)) and question.examples:
                    await self._on_a_core(reader.learnt, question.text, question.examples)

    async def answer(self, request: Request, questions: Mapping[str, YesNo]) -> dict[str, Outcome]:
        parts, outcomes = await _parts(request.text), {}
        readable = [(language, span) for language, span in parts if language != "unknown"]
        if headed := {name: question for name, question in questions.items() if question.head}:
            readings = await self._by_heads(request, readable)
            if any(question.head in CATEGORIES for question in headed.values()):
                await self._look_again(readings)
            outcomes = {name: heads.outcome_of(q, readings) for name, q in headed.items()}
        for name in questions.keys() - headed.keys():
            try:
                outcomes[name] = await self._by_wording(request, readable, questions[name])
            except NotJudgedError as error:
                outcomes[name] = error.outcome
        if len(readable) < len(parts):  # That is never allowed. A violation in the rest counts.
            for name, outcome in outcomes.items():
                if outcome.judged and outcome.probability(*questions[name].watch) < 0.5:
                    outcomes[name] = partly_judged(_UNREADABLE, outcome, questions[name].watch)
        return outcomes

    async def _by_heads(self, request: Request, parts: _Parts) -> list[heads.Reading]:
        passes, context = [], request.context
        for language, span in parts:
            reader = await self._head_reader(language)
            passes += await self._on_a_core(reader.passes, request.text, span, context)
            context = ""
        return await self._run(passes)

    async def _look_again(self, readings: list[heads.Reading]) -> None:
        """Only the likeliest windows can decide, so a long text costs no more of these."""
        order = heapq.nlargest(
            _SECOND_LOOKS, range(len(readings)), lambda n: readings[n].odds["unsafe"]
        )
        for index in (n for n in order if readings[n].is_close):
            readings[index] = await self._on_a_core(
                readings[index].reconsidered, await self._entailment()
            )

    async def _entailment(self) -> Reader:
        how = Reading(self.precision, "next-token")
        return await loaded.reader(DEFAULTS["statements"], None, how)

    async def _by_wording(self, request: Request, parts: _Parts, question: YesNo) -> Outcome:
        passes: list[tuple[Span, Callable[[], float]]] = []
        context = request.context
        for language, span in parts:
            reader = await self._rule_reader(language)
            passes += await self._on_a_core(reader.passes, question, request.text, span, context)
            context = ""
        if not passes:
            return answer_from(question, [heads.NOTHING, 0])
        found = await self._run([run for _, run in passes])
        answers = [answer_from(question, [odds, 0]) for odds in found]
        return combine(question, [span for span, _ in passes], answers)

    async def _run(self, passes: Sequence[Callable[[], T]]) -> list[T]:
        """A few at a time, so that a long text takes turns with short ones."""
        return await in_order(self._on_a_core, passes, self.threads + 1)

    def _on_a_core(self, work: Callable[..., T], *arguments: object) -> asyncio.Future[T]:
        return offload(work, *arguments, count=self.threads)

    async def _rule_reader(self, language: Language) -> RuleReader:
        model = DEFAULTS["topics"] if language == "english" else MULTILINGUAL_ENTAILMENT
        return await loaded.made(RuleReader, model, self.precision)

    async def _head_reader(self, language: Language) -> heads.HeadReader:
        model = ENGLISH if language == "english" and not self.is_commercial else MULTILINGUAL
        return await loaded.made(heads.HeadReader, model, self.precision)


async def _parts(text: str) -> _Parts:
    return await if_long(len(text), by_language, text)
