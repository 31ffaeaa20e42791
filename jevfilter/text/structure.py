"""Finds a passage's tables and code, and writes them as a model that knows prose can read them."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from jevfilter.core.answers import Span
from jevfilter.text.disguises import Plain

_FENCE = re.compile(
    r"^[ \t]*(`{3,}|~{3,})[^`\n]*\n(?:.*\n)*?(?:[ \t]*\1[`~]*[ \t\r]*$|.*\Z)", re.MULTILINE
)
_TABLE = re.compile(
    r"^[^\n|]*\|.*\n(?=[^\n]*-)(?=[^\n]*\|)[ \t|:\r-]+$(?:\n[^\n|]*\|.*)+", re.MULTILINE
)
_CELL = re.compile(r"(?:\\\||[^|\n])+")
_CAMEL_CASE = re.compile(r"[A-Z](?=[a-z]{2})(?<=[a-z]{3}.|[A-Z]{3}.)")
_HEADER_CHARACTERS = 40


class Block(NamedTuple):
    kind: Literal["code", "table"]
    span: Span


def blocks(text: str) -> Iterator[Block]:
    """Markdown's fenced code and tables, in order. A chunk may end inside a fence."""
    done = 0
    for fence in [*_FENCE.finditer(text), None]:
        if "|" in text:
            for table in _TABLE.finditer(text, done, fence.start() if fence else len(text)):
                yield Block("table", Span(start=table.start(), end=table.end()))
        if fence:
            yield Block("code", Span(start=fence.start(), end=(done := fence.end())))


def as_prose(text: str) -> Plain | None:
    """Name each cell's column, and part the words of camelCase. `None` if there is neither."""
    plain = Plain(text, range(len(text)))
    if "|" in text and (tables := [b.span for b in blocks(text) if b.kind == "table"]):
        plain = plain.edited(edit for table in tables for edit in _named_cells(text, table))
    if places := [match.start() for match in _CAMEL_CASE.finditer(plain.text)]:
        plain = plain.edited((at, at, Plain(" ", [plain.origins[at]])) for at in places)
    return None if plain.text is text else plain


def _named_cells(text: str, table: Span) -> Iterator[tuple[int, int, Plain]]:
    header, rule, *rows = text[table.start : table.end].split("\n")
    names = [cell.strip(" *`")[:_HEADER_CHARACTERS] for cell in _CELL.findall(header.strip())]
    start = table.start + len(header) + len(rule) + 2
    yield table.start, start, Plain("", [])
    for row in rows:
        parts, origins = [], []
        for number, cell in enumerate(
            _CELL.finditer(row, len(row) - len(row.lstrip()), len(row.rstrip()))
        ):
            name = f"{names[number]}:" if number < len(names) and names[number] else ""
            parts.append(f"{name}{cell[0]},")
            first, last = start + cell.start(), start + cell.end()
            origins += [*[first] * len(name), *range(first, last), last - 1]
        yield start, start + len(row), Plain("".join(parts), origins)
        start += len(row) + 1
