"""Cuts a passage into the pieces that compression keeps or drops, and joins what is kept. Pure."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from jevfilter.core.answers import Span
from jevfilter.text.sentences import sentences, unwrapped
from jevfilter.text.structure import blocks

_HEADING = re.compile(r"#{1,6} ")
_ITEM = re.compile(r"(?:[-*+•]|\d+[.)]) ")
_PRONOUN = re.compile(r"(?:He|She|It|They|His|Her|Its|Their)\b")
_CONTINUES = re.compile(r"(?:This|That|These|Those|Such|However|Otherwise|Instead|Then|But)\b")
_QUALIFIES = re.compile(r"(?:However|But|Except|Unless|Otherwise|This does(?: not|n['’]t))\b")


@dataclass(frozen=True)
class Unit:
    """A sentence, a table's row, or a whole block of code."""

    span: Span
    needs: tuple[int, ...] = ()
    """The other units, without which it is misread."""
    header: Span | None = None
    """For a row, its table's first two lines."""


def units_of(text: str) -> list[Unit]:
    pieces = list(_pieces(text))
    needs: list[list[int]] = [[] for _ in pieces]
    heading = lead_in = subject = header = None
    for index, (kind, span) in enumerate(pieces):
        own = text[span.start : span.end]
        is_listed = kind != "prose" or _ITEM.match(own)
        if not is_listed and _starts_line(text, span.start):
            lead_in = None
        if kind == "header":
            header = index
        elif kind == "row" and header is not None:
            needs[index].append(header)
        elif kind == "prose" and _HEADING.match(own):
            heading = index
            continue
        needs[index] += [n for n in (heading, lead_in) if n is not None]
        if lead_in is not None and kind != "row" and kind != "header":
            needs[lead_in].append(index)  # "Do this:" is no use without what follows.
        if kind == "prose" and index:
            if _PRONOUN.match(own) and subject is not None:
                needs[index].append(subject)
            elif _CONTINUES.match(own) or text[pieces[index - 1][1].end - 1] in "?？":
                needs[index].append(index - 1)
            if _QUALIFIES.match(own) or text[pieces[index - 1][1].end - 1] in "?？":
                needs[index - 1].append(index)
        if kind == "prose" and not _PRONOUN.match(own):
            subject = index
        if kind == "prose" and own.endswith(":"):
            lead_in = index
    return [
        Unit(span, tuple(own), pieces[own[0]][1] if kind == "row" else None)
        for (kind, span), own in zip(pieces, needs, strict=True)
    ]


def _starts_line(text: str, place: int) -> bool:
    return not text[max(0, place - 20) : place].rstrip(" \t")[-1:].strip("\r\n")


def _pieces(text: str) -> Iterator[tuple[str, Span]]:
    done = 0
    for kind, span in [*blocks(text), ("", Span(start=len(text), end=len(text)))]:
        for sentence in sentences(unwrapped(text[done : span.start])):
            yield "prose", Span(start=done + sentence.start, end=done + sentence.end)
        if kind == "code":
            yield kind, span
        elif kind == "table":
            lines = [line.span() for line in re.compile(".+").finditer(text, span.start, span.end)]
            yield "header", Span(start=span.start, end=lines[1][1])
            yield from (("row", Span(start=start, end=end)) for start, end in lines[2:])
        done = span.end


def with_needs(units: Sequence[Unit], chosen: Collection[int]) -> list[int]:
    kept, waiting = set(chosen), list(chosen)
    while waiting:
        new = set(units[waiting.pop()].needs) - kept
        kept |= new
        waiting += new
    return sorted(kept)


def joined(text: str, units: Sequence[Unit], kept: Sequence[int]) -> tuple[str, tuple[Span, ...]]:
    """Neighbours merge into one span. A gap becomes the widest break that was in it."""
    spans: list[Span] = []
    breaks: list[str] = []
    for previous, index in zip([-2, *kept], kept, strict=False):
        span = units[index].span
        if previous == index - 1:
            spans[-1] = Span(start=spans[-1].start, end=span.end)
            continue
        gap = text[spans[-1].end : span.start] if spans else ""
        is_new_paragraph = re.search(r"\n\s*\n", gap) and not units[index].header
        breaks.append("\n\n" if is_new_paragraph else "\n" if "\n" in gap else " " if gap else "")
        spans.append(span)
    parts = (gap + text[span.start : span.end] for gap, span in zip(breaks, spans, strict=True))
    return "".join(parts), tuple(spans)
