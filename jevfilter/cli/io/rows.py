"""A row of input, good or bad."""

import json
from dataclasses import dataclass, field
from typing import Any

from jevfilter.core.errors import JevFilterError

MAX_ROW_CHARACTERS = 16_000_000
"""Room for the longest text that a judge takes, even with every character escaped."""

TOO_LARGE = f"the row is over the limit of {MAX_ROW_CHARACTERS:,} characters"


class InputError(JevFilterError):
    """The file as a whole cannot be read."""


class RowError(JevFilterError):
    """One row cannot be used."""


def column_key(name: str) -> str:
    """Column names match whatever their case and padding."""
    return name.strip().casefold()


@dataclass(frozen=True)
class Row:
    line: int
    """Where the row starts, counting from 1."""

    fields: dict[str, Any] = field(default_factory=dict)

    source: str | None = None
    """The row as it was written, if it is JSON or could not be parsed."""

    problem: str | None = None
    """Why the row could not be read."""

    def has(self, column: str) -> bool:
        return column_key(column) in map(column_key, self.fields)

    def get(self, column: str) -> Any:
        """A column's value, or `None`."""
        name = self._name(column)
        return None if name is None else self.fields[name]

    def value(self, column: str) -> Any:
        """A column's value, which must be there."""
        if self.problem:
            raise RowError(self.problem)
        name = self._name(column)
        if name is None:
            raise RowError(f"the field {column!r} is missing")
        if self.fields[name] is None:
            raise RowError(f"the field {column!r} is null")
        return self.fields[name]

    def text(self, column: str) -> str:
        """A column's value, which must be a string."""
        value = self.value(column)
        if not isinstance(value, str):
            raise RowError(f"the field {column!r} must be a string")
        return value

    def texts(self, column: str) -> list[str]:
        """A column's value, which must be a string or a list of them."""
        value = self.value(column)
        items = value if isinstance(value, list) else [value]
        if not all(isinstance(item, str) for item in items):
            raise RowError(f"the field {column!r} must be a string or a list of strings")
        return items

    def history(self) -> tuple[str, ...]:
        """The turns before a row's query, if it has any."""
        return tuple(self.texts("history")) if self.get("history") else ()

    def _name(self, column: str) -> str | None:
        if column in self.fields:
            return column
        names = [name for name in self.fields if column_key(name) == column_key(column)]
        if len(names) > 1:
            raise RowError(f"several fields could be {column!r}")
        return names[0] if names else None


def as_text(value: Any) -> str:
    """Show any JSON value in a question or a cell."""
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)
