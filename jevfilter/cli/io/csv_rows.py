"""Rows from CSV: any common separator, with anything above the header."""

from __future__ import annotations

import csv
import itertools
import json
import logging
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from jevfilter.cli.io.rows import (
    MAX_ROW_CHARACTERS,
    TOO_LARGE,
    InputError,
    Row,
    RowError,
    column_key,
)
from jevfilter.cli.io.source import EXCERPT_CHARACTERS, Source

logger = logging.getLogger("jevfilter")

_SEPARATORS = ",;\t|"
# With one column there is nothing to separate, and a comma in a row is part of its text.
_NO_SEPARATOR = "\ud800"


@dataclass(frozen=True)
class Header:
    separator: str
    names: list[str]
    padded: bool
    """Whether a space follows each separator, as when a file is typed by hand."""


def find_header(line: str, columns: Sequence[str]) -> Header | None:
    """Read a line as a header, if it has these columns."""
    wanted = set(map(column_key, columns))
    for separator in (_NO_SEPARATOR, *_SEPARATORS):
        try:
            names = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
        except csv.Error:
            continue
        counts = Counter(map(column_key, names))
        if wanted <= counts.keys():
            if twice := [name for name in columns if counts[column_key(name)] > 1]:
                raise InputError(f"its header has the column {twice[0]!r} twice. Rename one.")
            return Header(separator, names, padded=f"{separator} " in line)
    return None


def csv_rows(
    lines: Iterator[tuple[int, str]], header: Header, source: Source, fence: str = ""
) -> Iterator[Row]:
    """Read the lines below a header, as far as the Markdown `fence` if there is one."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    try:
        names = _unique(_decoded(header.names, source))
    except RowError as error:
        raise InputError(f"in its header, {error}.") from None
    feed = _Feed(lines, fence)
    reader = csv.reader(
        feed, delimiter=header.separator, skipinitialspace=header.padded, strict=True
    )
    while True:
        feed.start_record()
        try:
            cells = _decoded(next(reader), source)
        except StopIteration:
            return
        except csv.Error:
            yield feed.reject_first_line()
        except RowError as error:
            yield Row(feed.record[0][0], source=feed.text(), problem=str(error))
        else:
            if any(cell.strip() for cell in cells):
                yield _row(feed.record[0][0], names, header, cells)


def _decoded(cells: list[str], source: Source) -> list[str]:
    """All together, since a row has one encoding."""
    text = source.decoded(line := json.dumps(cells, ensure_ascii=False))
    return cells if text is line else list(json.loads(text))


def _row(line: int, names: list[str], header: Header, cells: list[str]) -> Row:
    fields = {
        name: cell
        for name, written, cell in zip(names, header.names, cells, strict=False)
        if written or cell
    }
    extra = {f"column {n}": c for n, c in enumerate(cells, 1) if n > len(names) and c.strip()}
    if not extra:
        return Row(line, fields)
    problem = (
        f"the row has {len(cells)} cells and the header {len(names)}. "
        f"Put quotes around text that contains {header.separator!r}"
    )
    return Row(line, extra | fields, problem=problem)


def _unique(names: list[str]) -> list[str]:
    """Name the columns that have no name, or another's, so that no cell is lost."""
    taken: dict[str, None] = {}
    for number, name in enumerate(names, 1):
        name = name or f"column {number}"
        while name in taken:
            name = f"{name} ({number})"
        taken[name] = None
    return list(taken)


class _Feed:
    """Feeds the parser, remembering a record's lines so that a stray quote costs only one."""

    def __init__(self, lines: Iterator[tuple[int, str]], fence: str) -> None:
        self._lines = lines
        self._fence = fence
        self._again: deque[tuple[int, str]] = deque()
        self._reread_until = 0
        self.start_record()

    def start_record(self) -> None:
        self.record: list[tuple[int, str]] = []
        self._size = 0

    def __iter__(self) -> _Feed:
        return self

    def __next__(self) -> str:
        self.record.append(self._again.popleft() if self._again else next(self._lines))
        number, line = self.record[-1]
        if self._fence and len(self.record) == 1 and line.strip() == self._fence:
            if any(text.strip() for _, text in itertools.chain(self._again, self._lines)):
                logger.warning("The code block ends on line %d. Skipping what is below it.", number)
            raise StopIteration
        self._size += len(line)
        if self._size > MAX_ROW_CHARACTERS:
            raise csv.Error
        return line

    def text(self) -> str:
        return "".join(line for _, line in self.record).rstrip("\r\n")

    def reject_first_line(self) -> Row:
        first, last = self.record[0][0], self.record[-1][0]
        # No line is read a third time, which keeps the work linear in the file's size.
        if first >= self._reread_until:
            self._reread_until = last
            self._again.extendleft(itertools.islice(reversed(self.record), len(self.record) - 1))
            del self.record[1:]
        if self._size > MAX_ROW_CHARACTERS:
            return Row(first, source=self.text()[:EXCERPT_CHARACTERS], problem=TOO_LARGE)
        problem = 'broken CSV: a quote is out of place. Inside a quoted cell, write "" for "'
        return Row(first, source=self.text(), problem=problem)
