"""Rows on their way to a spreadsheet to be labelled, and on their way back."""

import contextlib
import itertools
import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from jevfilter.cli.io.rows import InputError, Row, RowError, as_text, column_key
from jevfilter.cli.io.writing import FIELD, unescaped
from jevfilter.policy.guarantees import digest
from jevfilter.text.strings import canonical

CHECK = "jevfilter_check"

_LISTS = {"history", "sources"}
_ROWS_TO_TRY = 1000


def first_good(rows: Iterator[Row]) -> tuple[Row, Iterator[Row]]:
    """Give the first row that could be read, and then all the rows again."""
    seen = []
    for row in itertools.islice(rows, _ROWS_TO_TRY):
        seen.append(row)
        if not row.problem:
            return row, itertools.chain(seen, rows)
    reason = f" On line {seen[0].line}, {seen[0].problem}." if seen else ""
    raise InputError(f"the file has no rows that can be read.{reason}")


def check_of(row: Row, text_column: str) -> str:
    """Shows whether a row's texts came back as they went. White space may change on the way."""
    texts = (row.get(column) for column in ("query", text_column))
    words = [canonical(str(text or "").encode(errors="replace").decode()) for text in texts]
    return f"x{digest(words)[:10]}"  # The letter keeps a spreadsheet from reading a number.


def restored(row: Row, text_column: str) -> Row:
    """Undo what writing a sample did to a row. A row from anywhere else is left as it is."""
    if row.problem or not (check := row.get(CHECK)):
        return row
    for undo in (unescaped, str):  # A text may itself have started with an apostrophe.
        fields = {
            k: _parsed(k, undo(v)) if isinstance(v, str) else v for k, v in row.fields.items()
        }
        if (
            check_of(candidate := replace(row, fields=fields), text_column)
            == str(check).strip().lower()
        ):
            return candidate
    raise RowError(
        f"its text has changed since the sample was drawn, perhaps in the spreadsheet. Put it "
        f"back, or clear its {CHECK}"
    )


def _parsed(column: str, text: str) -> Any:
    if column_key(column) in _LISTS and text.startswith("["):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(text)
    return text


def action_of(row: Row) -> str | None:
    """The model's, in the output of `jevfilter moderate` or of `jevfilter audit labels`."""
    report = row.get(FIELD)
    action = report.get("action") if isinstance(report, dict) else row.get(f"{FIELD}_action")
    action = as_text(action).strip().lower()
    return action if action in {"allow", "review", "block"} else None
