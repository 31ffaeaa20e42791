"""Reads a versioned TOML file as people save it, and names the line of a mistake."""

import functools
import json
import re
import tomllib
from pathlib import Path
from typing import Any, Self

from jevfilter._util.problems import Place
from jevfilter.core.errors import ConfigError

MAX_BYTES = 1_000_000

_KEY = re.compile(r"""\s*(\[?)\s*([\w."' -]+?)\s*[\]=]""")


class TomlFile:
    """`kind` says what the file is, and `error` is what its mistakes are raised as."""

    def __init__(self, text: str, origin: str, kind: str, error: type[ConfigError]) -> None:
        self._text = text
        self._origin = origin
        self._kind = kind
        self._error = error

    @classmethod
    def read(
        cls,
        path: Path,
        kind: str,
        error: type[ConfigError],
        hint: str = "",
        max_bytes: int = MAX_BYTES,
    ) -> Self:
        try:
            with path.open("rb") as file:
                data = file.read(max_bytes + 1)
        except OSError as failure:
            raise error(f"cannot read the {kind} {path}: {failure.strerror}.{hint}") from None
        if len(data) > max_bytes:
            raise error(f"{path}: a {kind} may have at most {max_bytes:,} bytes.")
        try:
            text = data.decode(json.detect_encoding(data))
        except UnicodeDecodeError as failure:
            line = data.count(b"\n", 0, failure.start) + 1
            raise error(f"{path}, line {line}: not UTF-8. Save the file as UTF-8.") from None
        return cls(re.sub(r"\r\n?", "\n", text), str(path), kind, error)

    def table(self, latest_version: int) -> dict[str, Any]:
        try:
            table = tomllib.loads(self._text)
        except ValueError as error:
            raise self._error(f"{self._origin}: not valid TOML: {error}.") from None
        except RecursionError:
            raise self._error(f"{self._origin}: nested too deeply to be a {self._kind}.") from None
        version = table.get("version")
        if type(version) is int and version > latest_version:
            raise self.mistake(
                ("version",),
                f"this jevfilter reads formats up to {latest_version}, not {version}. Upgrade it.",
            )
        if type(version) is not int or version < 1:
            raise self.mistake(("version",), f"start the file with `version = {latest_version}`.")
        return table

    def mistake(self, place: Place, message: str) -> ConfigError:
        return self._error(f"{self.where(place)}: {message}")

    def where(self, place: Place) -> str:
        """Name the file, the line that comes nearest to `place`, and its keys."""
        lines = (self._lines.get(place[:length]) for length in range(len(place), 0, -1))
        line = next(filter(None, lines), None)
        return f"{self._origin}{f', line {line}' if line else ''}: {'.'.join(place)}"

    @functools.cached_property
    def _lines(self) -> dict[Place, int]:
        lines: dict[Place, int] = {}
        table: Place = ()
        for number, line in enumerate(self._text.split("\n"), 1):
            if match := _KEY.match(line[:200].strip()):
                keys = tuple(key.strip("\"' ") for key in match[2].split("."))
                table, place = (keys, keys) if match[1] else (table, table + keys)
                for length in range(1, len(place) + 1):
                    lines.setdefault(place[:length], number)
        return lines
