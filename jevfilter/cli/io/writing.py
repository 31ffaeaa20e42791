"""Writes each row with its result: as JSON Lines, as CSV, or as a table."""

import contextlib
import csv
import io
import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Protocol, TextIO

from jevfilter.cli.io.rows import Row, as_text
from jevfilter.core.errors import ConfigError

FIELD = "jevfilter"

_OTHER_FIELDS = "jevfilter_other_fields"
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?([eE][+-]?\d+)?")
# Valid inside a JSON string, but taken for line ends by many readers.
_LINE_BREAKS = str.maketrans({c: f"\\u{ord(c):04x}" for c in "\x85\u2028\u2029"})


@dataclass(frozen=True)
class Result:
    row: Row
    report: dict[str, Any]
    """The value of the `jevfilter` field."""


class Writer(Protocol):
    def write(self, result: Result) -> None: ...

    def close(self) -> None: ...


class Format(Protocol):
    header: str

    def line(self, result: Result) -> str: ...


class StreamWriter:
    def __init__(self, out: TextIO, form: Format) -> None:
        self._out = out
        self._format = form
        self._header = form.header

    def write(self, result: Result) -> None:
        print(self._header + self._format.line(result), end="", file=self._out, flush=True)
        self._header = ""

    def close(self) -> None:
        print(self._header, end="", file=self._out, flush=True)


class JsonLines:
    header = ""

    def line(self, result: Result) -> str:
        row = result.row
        if row.fields and row.source and FIELD not in row.fields:
            # Added to the row's own text, so that every number stays exactly as it was written.
            own = re.sub(r"[\r\n]\s*", " ", row.source[:-1]).rstrip()
            line = f'{own}, "{FIELD}": {as_text(result.report)}}}'
        else:
            line = json.dumps(row.fields | {FIELD: result.report}, ensure_ascii=False)
        return line.translate(_LINE_BREAKS) + "\n"


class Csv:
    """Fields that are not among `columns` go together in a last column."""

    def __init__(
        self, columns: Iterable[str], flatten: Callable[[dict[str, Any]], dict[str, Any]]
    ) -> None:
        self._flatten = flatten
        added = self._added({})
        self._columns = [name for name in columns if name not in added]
        self.header = _csv_record([*self._columns, *added])

    def line(self, result: Result) -> str:
        fields, added = dict(result.row.fields), self._added(result.report)
        own = [fields.pop(name, None) for name in self._columns]
        added[_OTHER_FIELDS] = {k: v for k, v in fields.items() if k not in added} or None
        return _csv_record([*own, *added.values()])

    def _added(self, report: dict[str, Any]) -> dict[str, Any]:
        flat = self._flatten(report) | {"error": report.get("error"), "raw": report.get("raw")}
        return {f"{FIELD}_{key}": value for key, value in flat.items()} | {_OTHER_FIELDS: None}


def _csv_record(cells: Iterable[Any]) -> str:
    text = io.StringIO(newline="")
    csv.writer(text).writerow(map(escaped, cells))
    return text.getvalue()


def json_line(value: object) -> str:
    return json.dumps(value, ensure_ascii=False).translate(_LINE_BREAKS)


def print_json(value: object) -> None:
    """In ASCII, so that nothing in it is a command to the terminal."""
    print(json.dumps(value))


def discard_output() -> None:
    """Python flushes standard output at exit, which after one failure would fail again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def escaped(value: Any) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    text = as_text(value)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def unescaped(text: str) -> str:
    return text[1:] if text.startswith("'") and escaped(text[1:]) == text else text


def check_output(path: Path | None, source: str) -> None:
    """Find out before the work, and not after it."""
    if path is None:
        return
    if path.is_dir() or not path.parent.is_dir():
        raise ConfigError(f"cannot write {path}: name a file, in a folder that exists.")
    if path.exists() and Path(source).exists() and path.samefile(source):
        raise ConfigError(f"{path} is the input. Name another file for the output.")


def save(path: Path, data: bytes) -> None:
    with _replacing(path) as file:
        file.write(data)


@contextlib.contextmanager
def output(path: Path | None, encoding: str) -> Iterator[TextIO]:
    """Write text to a file, or else to standard output."""
    with _replacing(path) if path else contextlib.nullcontext(sys.stdout.buffer) as file:
        text = io.TextIOWrapper(file, encoding, "backslashreplace", newline="")
        try:
            yield text
        finally:
            text.detach()


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    """Replace a file whole, so that a service that reads it never finds half."""
    try:
        if path.exists() and not path.is_file():  # Such as /dev/stdout.
            with path.open("wb") as file:
                yield file
            return
        target = path.resolve()
        partial = target.with_name(f".{target.name}.{os.getpid()}")
        try:
            with partial.open("wb") as file:
                yield file
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise ConfigError(f"cannot write {path}: {error.strerror}.") from None
