"""Lays one request out as passes of its models, and puts their results together again."""

from __future__ import annotations

import heapq
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from jevfilter.core.answers import Answer, NotJudged, Outcome
from jevfilter.core.errors import NotJudgedError
from jevfilter.core.questions import Question, Request, YesNo
from jevfilter.judges.base import explain
from jevfilter.text.windows import MIN_WINDOW_TOKENS, Window, combine, cut, sentences_in

if TYPE_CHECKING:
    from jevfilter.judges.local.readers import Numbers, Plan, Probe, Reader
    from jevfilter.judges.tokens import Tokens

SECOND_LOOK = 8
"""One window in this many, and at most this many, are read again sentence by sentence."""

_PLAINLY_RELEVANT = 0.5
_FOCUS = 0.3  # Of the query's content tokens.
_START_TOKENS = 30  # A reranker reads this much of a window well.
MAX_UNKNOWN_SHARE = 0.9
"""A text with more of its letters than this outside the vocabulary was not read at all."""


@dataclass(frozen=True)
class Pass:
    reader: Reader
    probe: Probe
    first: int
    last: int


@dataclass
class _Reading:
    """One question's way through the text."""

    question: Question
    reader: Reader
    plan: Plan
    windows: list[Window]
    outcomes: list[Outcome] = field(default_factory=list)

    def passes(self, window: Window) -> list[Pass]:
        return [Pass(self.reader, probe, window.first, window.last) for probe in self.plan.probes]

    @property
    def unread(self) -> list[Window]:
        return self.windows[len(self.outcomes) :]


class Layout:
    """The passes that a request needs. The text is tokenised once for each model.

    Run what `pending` lists and `record` the results, until nothing is pending.
    """

    def __init__(self, request: Request, readers: Mapping[str, Reader]) -> None:
        self._request = request
        self._tokens: dict[Reader, Tokens] = {}
        self._windows: dict[tuple[Reader, int], list[Window]] = {}
        self._readings: dict[str, _Reading] = {}
        self._refused: dict[str, Outcome] = {}
        for name, question in request.questions.items():
            try:
                self._readings[name] = self._plan(question, readers[name])
            except Exception as error:
                self._refused[name] = explain(error)

    def pending(self) -> list[Pass]:
        needed = (p for r in self._readings.values() for w in r.unread for p in r.passes(w))
        return list(dict.fromkeys(needed))

    def run(self, step: Pass) -> Numbers | NotJudged:
        try:
            ids = self._tokens[step.reader].ids[step.first : step.last]
            return step.reader.run(step.probe, ids)
        except Exception as error:
            return explain(error)

    def record(self, results: Mapping[Pass, Numbers | NotJudged]) -> None:
        for reading in self._readings.values():
            is_first_look = not reading.outcomes
            reading.outcomes += [
                _interpreted(reading.plan, [results[step] for step in reading.passes(window)])
                for window in reading.unread
            ]
            if is_first_look and reading.question.combine != "mean":
                plan = reading.plan
                again = self._second_look(reading) if plan.is_search or plan.focus else []
                if plan.focus:
                    again += [one for one in self._closest_sentence(reading) if one not in again]
                reading.windows = reading.windows + again

    def outcomes(self) -> dict[str, Outcome]:
        return self._refused | {
            name: combine(r.question, [window.span for window in r.windows], r.outcomes)
            for name, r in self._readings.items()
        }

    def _second_look(self, reading: _Reading) -> list[Window]:
        """Pick sentences from the likeliest windows, to be read free of what surrounds them."""
        suspects = [
            (outcome.probability(*reading.question.watch), window)
            for window, outcome in zip(reading.windows, reading.outcomes, strict=True)
            if isinstance(outcome, Answer)
        ]
        count = min(len(suspects) // SECOND_LOOK, SECOND_LOOK)
        offsets = self._tokens[reading.reader].offsets
        return [
            sentence
            for _, window in heapq.nlargest(count, suspects, key=lambda suspect: suspect[0])
            for sentence in sentences_in(self._request.text, offsets, window)
        ]

    def _closest_sentence(self, reading: _Reading) -> list[Window]:
        """Unless a window is plainly relevant, pick the later sentence most like the query."""
        focus, tokens = reading.plan.focus, self._tokens[reading.reader]
        assert focus
        if any(not o.judged or o.probability("yes") >= _PLAINLY_RELEVANT for o in reading.outcomes):
            return []
        rated = [
            (focus(tokens.ids[sentence.first : sentence.last]), sentence)
            for window in reading.windows
            if focus(tokens.ids[window.first : window.last]) >= _FOCUS
            for sentence in sentences_in(self._request.text, tokens.offsets, window)
            if sentence.first - window.first >= _START_TOKENS
        ]
        rating, best = max(rated, key=lambda pair: pair[0], default=(0, None))
        return [best] if best and rating >= _FOCUS else []

    def _plan(self, question: Question, reader: Reader) -> _Reading:
        request = self._request
        if reader not in self._tokens:
            self._tokens[reader] = reader.encode(request.text)
        tokens = self._tokens[reader]
        check_readable("text", request.text, tokens)
        asked = (question.search_query if isinstance(question, YesNo) else None) or question.text
        if not asked.isascii():
            check_readable("question", asked, reader.tokenizer.part(asked))

        plan = reader.plan(question, request.context)
        frame = max(len(probe.before) + len(probe.after) for probe in plan.probes)
        room = reader.max_tokens - frame - plan.reply
        if room < min(MIN_WINDOW_TOKENS, len(tokens.ids)):
            message = (
                f"the question, with its query, labels and context, takes {frame:,} of the "
                f"model's {reader.max_tokens:,} tokens and leaves too few for the text"
            )
            raise NotJudgedError(NotJudged(cause="too_long", message=message))
        is_whole = plan.is_search and len(tokens.ids) <= room
        size = min(room, question.window_tokens or (room if is_whole else plan.window))
        if (reader, size) not in self._windows:
            self._windows[reader, size] = cut(
                request.text, tokens.offsets, size, overlap=not plan.focus
            )
        return _Reading(question, reader, plan, self._windows[reader, size])


def check_readable(what: str, text: str, tokens: Tokens) -> None:
    unknown = tokens.unknown_letters
    if unknown and unknown > MAX_UNKNOWN_SHARE * sum(map(str.isalpha, text)):
        message = f"the model has no tokens for this {what}. Name a model that knows its script"
        raise NotJudgedError(NotJudged(cause="unreadable", message=message))


def _interpreted(plan: Plan, results: list[Numbers | NotJudged]) -> Outcome:
    numbers = []
    for result in results:
        if isinstance(result, NotJudged):
            return result
        numbers.append(result)
    return plan.interpret(numbers)
