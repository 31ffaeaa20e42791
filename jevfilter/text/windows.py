"""Cuts a long text into overlapping windows, and makes one answer of theirs."""

import bisect
import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from jevfilter.core.answers import Answer, NotJudged, Outcome, Span
from jevfilter.core.questions import Question, Request
from jevfilter.text.partial import failure_of, found_in, partly_judged
from jevfilter.text.sentences import sentences

MIN_WINDOW_TOKENS = 64
"""A question that leaves less room than this for a longer text is refused."""

_SHORTEST_SENTENCE = 5  # tokens
_SHORTEST_SEGMENT, _LONGEST_SEGMENT = 4, 32
_WORD = re.compile(r"[!-~]{1,12}|\S{1,3}")


@dataclass(frozen=True)
class Window:
    first: int
    last: int
    """The window is `tokens[first:last]`."""

    span: Span


def cut(
    text: str, offsets: Sequence[tuple[int, int]], size: int, overlap: bool = True
) -> list[Window]:
    """Cover tokens, given by their places in `text`, with windows of at most `size`.

    Windows break between sentences where one is near. Neighbours overlap by at least an eighth
    of `size`, so any phrase of that length is read whole. Without `overlap`, they do so only
    where a sentence has to be cut.
    """
    count = len(offsets)
    if count <= size:
        return [Window(0, count, Span(start=0, end=len(text)))]
    ends = [end for _, end in offsets]
    breaks = [bisect.bisect_right(ends, sentence.start) for sentence in sentences(text)]

    def break_before(position: int, reach: int) -> int:
        nearest = bisect.bisect_right(breaks, position) - 1
        return breaks[nearest] if nearest >= 0 and position - breaks[nearest] <= reach else position

    windows, starts = [], set(breaks)
    first = 0
    while True:
        last = (
            count
            if first + size >= count
            else break_before(first + size, size // (4 if overlap else 2))
        )
        span = Span(start=offsets[first][0], end=len(text) if last == count else ends[last - 1])
        windows.append(Window(first, last, span))
        if last == count:
            return windows
        is_clean = not overlap and last in starts
        first = last if is_clean else break_before(last - size // 8, size // 8)


def cut_by_words(request: Request, most: int) -> list[Span]:
    """Cut a request's text for a model whose tokenizer is unknown."""
    size = min(most, *(q.window_tokens or most for q in request.questions.values()))
    words = [match.span() for match in _WORD.finditer(request.text)]
    return [window.span for window in cut(request.text, words, size)]


def sentences_in(text: str, offsets: Sequence[tuple[int, int]], window: Window) -> list[Window]:
    """Give each sentence of a window a window of its own, fragments aside."""
    base = window.span.start
    ends = [end - base for _, end in offsets[window.first : window.last]]
    pieces = []
    for sentence in sentences(text[base : window.span.end]):
        first, last = (bisect.bisect_right(ends, edge) for edge in (sentence.start, sentence.end))
        if _SHORTEST_SENTENCE <= last - first < len(ends):
            span = Span(start=base + sentence.start, end=base + sentence.end)
            pieces.append(Window(window.first + first, window.first + last, span))
    return pieces


def combine(question: Question, spans: Sequence[Span], outcomes: Sequence[Outcome]) -> Outcome:
    """Combine the windows' outcomes as the question asks. If one failed, part is unread."""
    failure = next((outcome for outcome in outcomes if isinstance(outcome, NotJudged)), None)
    if failure and question.combine == "mean":  # The unread part could move a mean either way.
        return failure_of(failure)
    read = {n: a for n, outcome in enumerate(outcomes) if (a := found_in(outcome, question.watch))}
    if failure and not read:
        return failure_of(failure)
    answer = _combined(question, [spans[n] for n in read], list(read.values()), len(outcomes))
    return partly_judged(failure, answer, question.watch) if failure else answer


def _combined(
    question: Question, spans: Sequence[Span], answers: Sequence[Answer], windows: int
) -> Answer:
    if windows == 1:
        return answers[0].model_copy(update={"span": spans[0]})
    if question.combine == "mean":
        weights = [max(1.0, span.end - span.start) for span in spans]
        probabilities = _average(answers, weights)
        watch: Sequence[str] = [max(probabilities, key=probabilities.__getitem__)]
    else:
        watch = question.watch
    others = [label for label in question.labels if label not in watch]
    # What is left over breaks the tie between probabilities that round to 1.
    strengths = [(a.probability(*watch), -a.probability(*others)) for a in answers]
    best = strengths.index(max(strengths))
    if question.combine == "max":
        probabilities = dict(answers[best].probabilities)
    elif question.combine == "any":
        # The more windows, the likelier that one looks guilty by chance.
        doubt = math.sqrt(windows)
        shares = answers[best].probabilities.items()
        probabilities = _normalised({k: p / doubt if k in watch else p for k, p in shares})
    combined = {"probabilities": probabilities, "span": spans[best], "windows": windows}
    return answers[best].model_copy(update=combined)


def _average(answers: Sequence[Answer], weights: Sequence[float]) -> dict[str, float]:
    sums = {
        label: math.fsum(a.probabilities[label] * w for a, w in zip(answers, weights, strict=True))
        for label in answers[0].probabilities
    }
    return _normalised(sums)


def _normalised(weights: dict[str, float]) -> dict[str, float]:
    total = math.fsum(weights.values())
    return {label: weight / total for label, weight in weights.items()}


def segments_in(text: str, offsets: Sequence[tuple[int, int]], window: Window) -> list[Window]:
    """Cover a window with its sentences. A fragment joins the next, and a long one is divided."""
    base = window.span.start
    ends = [end - base for _, end in offsets[window.first : window.last]]
    edges = [0]
    starts = (bisect.bisect_right(ends, s.start) for s in sentences(text[base : window.span.end]))
    for edge in [*(n for n in starts if n <= len(ends) - _SHORTEST_SEGMENT), len(ends)]:
        done = edges[-1]
        if edge - done >= _SHORTEST_SEGMENT or edge == len(ends):
            parts = math.ceil((edge - done) / _LONGEST_SEGMENT)
            edges += [done + (edge - done) * n // parts for n in range(1, parts + 1)]
    return [
        Window(first, last, Span(start=offsets[first][0], end=offsets[last - 1][1]))
        for first, last in itertools.pairwise(window.first + edge for edge in edges)
    ]
