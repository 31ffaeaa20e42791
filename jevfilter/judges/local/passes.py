"""Lays one request out as passes of its models, and puts their results together again."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from jevfilter.answers import NotJudged, Outcome
from jevfilter.errors import NotJudgedError
from jevfilter.judges.base import explain
from jevfilter.judges.windows import Window, combine, cut
from jevfilter.questions import Request

if TYPE_CHECKING:
    from jevfilter.judges.local.readers import Numbers, Plan, Probe, Reader
    from jevfilter.judges.local.tokens import Tokens

MIN_WINDOW_TOKENS = 64
MAX_UNKNOWN_SHARE = 0.9
"""A text with more of its letters than this outside the vocabulary was not read at all."""


@dataclass(frozen=True)
class Pass:
    reader: Reader
    probe: Probe
    first: int
    last: int


class Layout:
    """The distinct passes that a request needs. The text is tokenised once for each model."""

    def __init__(self, request: Request, readers: Mapping[str, Reader]) -> None:
        self._request = request
        self._readers = readers
        self._tokens: dict[Reader, Tokens] = {}
        self._windows: dict[tuple[Reader, int], list[Window]] = {}
        self._plans: dict[str, tuple[Plan, list[Window]]] = {}
        self._refused: dict[str, Outcome] = {}
        for name in request.questions:
            try:
                self._plans[name] = self._plan(name)
            except Exception as error:
                self._refused[name] = explain(error)
        self.passes = list(
            dict.fromkeys(
                step
                for name, (_, windows) in self._plans.items()
                for window in windows
                for step in self._passes(name, window)
            )
        )

    def run(self, step: Pass) -> Numbers | NotJudged:
        try:
            ids = self._tokens[step.reader].ids[step.first : step.last]
            return step.reader.run(step.probe, ids)
        except Exception as error:
            return explain(error)

    def outcomes(self, results: Mapping[Pass, Numbers | NotJudged]) -> dict[str, Outcome]:
        outcomes = dict(self._refused)
        for name, (plan, windows) in self._plans.items():
            each = [
                _interpreted(plan, [results[step] for step in self._passes(name, window)])
                for window in windows
            ]
            spans = [window.span for window in windows]
            outcomes[name] = combine(self._request.questions[name], spans, each)
        return outcomes

    def _passes(self, name: str, window: Window) -> list[Pass]:
        probes = self._plans[name][0].probes
        return [Pass(self._readers[name], probe, window.first, window.last) for probe in probes]

    def _plan(self, name: str) -> tuple[Plan, list[Window]]:
        request, reader = self._request, self._readers[name]
        if reader not in self._tokens:
            self._tokens[reader] = reader.tokenizer.encode(request.text)
        tokens = self._tokens[reader]
        unknown = tokens.unknown_letters
        if unknown and unknown > MAX_UNKNOWN_SHARE * sum(map(str.isalpha, request.text)):
            message = "the model has no tokens for this text. Name a model that knows its script"
            raise NotJudgedError(NotJudged(cause="unreadable", message=message))

        plan = reader.plan(request.questions[name], request.context)
        frame = max(len(probe.before) + len(probe.after) for probe in plan.probes)
        size = min(plan.largest_window, reader.max_tokens - frame)
        if size < min(MIN_WINDOW_TOKENS, len(tokens.ids)):
            message = (
                f"the question, with its query, labels and context, takes {frame:,} of the "
                f"model's {reader.max_tokens:,} tokens and leaves too few for the text"
            )
            raise NotJudgedError(NotJudged(cause="too_long", message=message))
        if (reader, size) not in self._windows:
            self._windows[reader, size] = cut(request.text, tokens.offsets, size)
        return plan, self._windows[reader, size]


def _interpreted(plan: Plan, results: list[Numbers | NotJudged]) -> Outcome:
    numbers = []
    for result in results:
        if isinstance(result, NotJudged):
            return result
        numbers.append(result)
    return plan.interpret(numbers)
