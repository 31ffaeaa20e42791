"""Rows from JSON Lines, and from a JSON array or a run of indented objects."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from jevfilter.cli.io.rows import MAX_ROW_CHARACTERS, TOO_LARGE, Row, RowError
from jevfilter.cli.io.source import EXCERPT_CHARACTERS, Source, numbered_lines

MAX_DEPTH = 100

_TOO_DEEP = f"the row is nested more than {MAX_DEPTH} levels deep"
_SPACE = " \t\r\n\ufeff"
_GAP, _GAP_IN_ARRAY = re.compile(rf"[{_SPACE},]+|[][]"), re.compile(rf"[{_SPACE},]+|]")
_INDENT = re.compile(r"[\r\n]([ \t]*)\Z")
_FIRST_KEY = re.compile(r'\{\s*("[^"]{0,100}")')
_NEXT_ROW = r"(?=[\r\n]%s(\{)|,[ \t]*(\{)\s*%s)"
_OVERLAP = 2000
_DECODER = json.JSONDecoder()


def json_lines(pieces: Iterable[str], source: Source) -> Iterator[Row]:
    for number, line in numbered_lines(pieces):
        if line.strip(_SPACE):
            yield _parse(number, line, source)


def json_document(pieces: Iterable[str], source: Source) -> Iterator[Row]:
    """Decode one value at a time. After a broken one, go on from the next row's brace."""
    buffer, in_array, gap = _Buffer(pieces), False, ""
    while buffer.at < len(buffer.text) or buffer.fill():
        if match := (_GAP_IN_ARRAY if in_array else _GAP).match(buffer.text, buffer.at):
            gap = gap[-100:] + buffer.take(match.end())
            in_array = {"[": True, "]": False}.get(gap[-1], in_array)
            continue
        line, (text, is_last) = buffer.line, _next_value(buffer, gap)
        if is_last and text.endswith("]"):
            text, in_array = text[:-1], False
        gap = ""
        yield _parse(line, text, source)
    if in_array:
        yield Row(buffer.line, problem="the file ends before its closing ]. Is it cut short?")


def _next_value(buffer: _Buffer, gap: str) -> tuple[str, bool]:
    """Take a value's text. Also say if it was broken and ran to the end of the file."""
    next_row, oversized = None, ""
    while True:
        text, failed_at = buffer.text, buffer.at + 1
        try:
            if not oversized:
                return buffer.take(_DECODER.raw_decode(text, buffer.at)[1]), False
        except (ValueError, RecursionError) as error:
            failed_at = max(failed_at, getattr(error, "pos", 0))
        # A row starts as far in as this one did, or after a comma and with the same key.
        indent, key = _INDENT.search(gap), _FIRST_KEY.match(text, buffer.at)
        next_row = (oversized and next_row) or re.compile(
            _NEXT_ROW % (indent[1] if indent else "[ \t]*", re.escape(key[1]) if key else "")
        )
        for match in next_row.finditer(text, buffer.at):
            if match.start(match.lastindex or 0) >= failed_at:
                broken = buffer.take(match.start()).rstrip(_SPACE + ",")
                return oversized or broken, False
        if oversized or len(text) - buffer.at > MAX_ROW_CHARACTERS + _OVERLAP:
            skipped = buffer.take(max(buffer.at, len(text) - _OVERLAP))
            oversized = oversized or skipped
        if not buffer.fill():
            return oversized + buffer.take(len(buffer.text)).rstrip(_SPACE), True


class _Buffer:
    def __init__(self, pieces: Iterable[str]) -> None:
        self._pieces = iter(pieces)
        self.text, self.at, self.line = "", 0, 1

    def fill(self) -> bool:
        """Read to a closing brace. A long value gets more at once, to be decoded less often."""
        parts, pending = [self.text[self.at :]], len(self.text) - self.at
        wanted = min(pending, 2**20) if pending > _OVERLAP else 0
        for piece in self._pieces:
            parts.append(piece)
            if (wanted := wanted - len(piece)) <= 0 and (
                not pending or "}" in piece or wanted < -_OVERLAP
            ):
                break
        self.text, self.at = "".join(parts), 0
        return len(parts) > 1

    def take(self, end: int) -> str:
        taken, self.at = self.text[self.at : end], end
        self.line += taken.count("\n") + taken.count("\r") - taken.count("\r\n")
        return taken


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
