"""Rows from JSON Lines, and from a JSON array or a run of indented objects."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from jevfilter.cli.io.rows import MAX_ROW_CHARACTERS, TOO_LARGE, Row, RowError
from jevfilter.cli.io.source import EXCERPT_CHARACTERS, Gathered, Source, numbered_lines

MAX_DEPTH = 100

_TOO_DEEP = f"the row is nested more than {MAX_DEPTH} levels deep"
_STRUCTURE = re.compile(r'[\[\]{}",]')
_IN_STRING = re.compile(r'["\\]')
_SPACE = " \t\r\n\ufeff"


def json_lines(pieces: Iterable[str], source: Source) -> Iterator[Row]:
    for number, line in numbered_lines(pieces):
        if line.strip(_SPACE):
            yield _parse(number, line, source)


def json_document(pieces: Iterable[str], source: Source) -> Iterator[Row]:
    """Cut the document at its top-level commas and braces, so that a broken row fails alone."""
    splitter = _Splitter()
    for piece in pieces:
        for number, text in splitter.feed(piece):
            yield _parse(number, text, source)
    for number, text in splitter.flush():
        yield _parse(number, text, source)
    if splitter.in_array:
        yield Row(splitter.line, problem="the file ends before its closing ]. Is it cut short?")


class _Splitter:
    def __init__(self) -> None:
        self.line = 1
        self.in_array = False
        self._element = Gathered()
        self._first_line = 1
        self._depth = 0
        self._in_string = False
        self._skip = 0

    def feed(self, piece: str) -> Iterator[tuple[int, str]]:
        start, position = 0, self._skip
        while match := (_IN_STRING if self._in_string else _STRUCTURE).search(piece, position):
            mark, position = match[0], match.end()
            if mark == "\\":
                position += 1
            elif mark == '"':
                self._in_string = not self._in_string
            elif self._depth == 0 and (mark in ",]" or (mark == "[" and not self.in_array)):
                self.in_array = {"[": True, "]": False}.get(mark, self.in_array)
                self._add(piece[start : position - 1])
                start = position
                yield from self.flush()
            elif mark in "[{":
                self._depth += 1
            elif mark in "]}" and self._depth:
                self._depth -= 1
                if self._depth == 0:
                    self._add(piece[start:position])
                    start = position
                    yield from self.flush()
        self._add(piece[start:])
        self._skip = max(0, position - len(piece))
        if piece.endswith(("\n", "\r")):
            # No JSON string spans lines. One left open has swallowed its line's closing braces.
            if self._in_string and self._first_line == self.line:
                self._depth = 0
                yield from self.flush()
            self._in_string = False
            self.line += 1

    def _add(self, text: str) -> None:
        if not self._element.size:
            text, self._first_line = text.lstrip(_SPACE), self.line
        self._element.add(text)

    def flush(self) -> Iterator[tuple[int, str]]:
        if text := self._element.take():
            yield self._first_line, text


def _parse(line: int, text: str, source: Source) -> Row:
    if len(text) > MAX_ROW_CHARACTERS:
        return Row(line, source=text[:EXCERPT_CHARACTERS], problem=TOO_LARGE)
    text = text.strip(_SPACE)
    try:
        text = source.decoded(text)
        fields = json.loads(text)
        if not isinstance(fields, dict):
            raise RowError("the row is not a JSON object")
        _check_depth(fields)
    except RowError as error:
        return Row(line, source=text, problem=str(error))
    except RecursionError:
        return Row(line, source=text, problem=_TOO_DEEP)
    except json.JSONDecodeError as error:
        reason = error.msg.removesuffix(" at")
        return Row(line, source=text, problem=f"broken JSON: {reason} at character {error.pos + 1}")
    except ValueError:
        return Row(line, source=text, problem="broken JSON: a number has too many digits")
    return Row(line, fields, source=text)


def _check_depth(fields: dict[str, Any]) -> None:
    level: list[Any] = [fields]
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, dict | list)
        ]
        if not level:
            return
    raise RowError(_TOO_DEEP)
