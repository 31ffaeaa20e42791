"""Opens a file, and tells its format from its first lines."""

import itertools
import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from jevfilter.cli.io.csv_rows import csv_rows, find_header
from jevfilter.cli.io.json_rows import json_document, json_lines
from jevfilter.cli.io.rows import InputError, Row
from jevfilter.cli.io.source import Source, numbered_lines

logger = logging.getLogger("jevfilter")

MAX_LINES_ABOVE_HEADER = 100

_OBJECT_ON_A_LINE = re.compile(r'\s*\{\s*["}]')
_FENCE = re.compile(r"\s*(`{3,}|~{3,})\s*\w*\s*\Z")
_DOCUMENT = re.compile(r"\s*(\{\s*\Z|\[\s*(\{|\]|\Z))")


def read_rows(
    name: str,
    columns: Sequence[str],
    encoding: str | None = None,
    *,
    otherwise: Sequence[str] = (),
    flag: str = "--text-column",
) -> Iterator[Row]:
    """Stream the rows of a file, or of standard input for `-`.

    A CSV must have `columns`, or those in `otherwise`. `flag` is how a user names another.
    """
    headers = [columns, otherwise] if otherwise else [columns]
    try:
        # Not `sys.stdin`: Python aborts at exit if a thread is still waiting to read that.
        with open(0 if name == "-" else name, "rb", closefd=name != "-") as file:
            yield from _rows(Source(file, encoding), headers, Path(name).suffix.lower(), flag)
    except (OSError, InputError) as error:
        reason = f"{error.strerror}." if isinstance(error, OSError) else error
        origin = "standard input" if name == "-" else name
        raise InputError(f"cannot read {origin}: {reason}") from None


def _rows(
    source: Source, headers: Sequence[Sequence[str]], suffix: str, flag: str
) -> Iterator[Row]:
    pieces = source.pieces()
    head: list[str] = []
    everything = itertools.chain(head, pieces)
    is_blank = True
    for piece in pieces:
        if is_blank or len(head) < MAX_LINES_ABOVE_HEADER:
            head.append(piece)
        else:
            everything = itertools.chain(head, [piece], pieces)
            break
        if _DOCUMENT.match(piece) and (is_blank or piece.lstrip().startswith("[")):
            return json_document(everything, source)
        if _OBJECT_ON_A_LINE.match(piece):
            spans_lines = suffix == ".json" and not piece.rstrip().endswith("}")
            return (json_document if spans_lines else json_lines)(everything, source)
        if header := next(filter(None, (find_header(piece, h) for h in headers)), None):
            above = sum(1 for _ in numbered_lines(head))
            if not is_blank:
                logger.warning("The header is on line %d. Skipping what is above it.", above)
            lines = itertools.islice(numbered_lines(everything), above, None)
            return csv_rows(lines, header, source, _open_fence(head))
        is_blank &= not piece.strip()
    if any("\0" in piece for piece in head):
        raise InputError("it is not a text file. Save it as CSV or JSON Lines.")
    if is_blank or suffix in {".jsonl", ".ndjson"} or head[0].startswith("{"):
        return json_lines(everything, source)
    if suffix == ".json":
        return json_document(everything, source)
    wanted = ", or ".join(" and ".join(map(repr, columns)) for columns in headers)
    raise InputError(
        f"it is not JSON, and none of its first {MAX_LINES_ABOVE_HEADER} lines is a CSV header "
        f"with {wanted}. Add a header, or name the column with {flag}."
    )


def _open_fence(lines: Sequence[str]) -> str:
    """The mark of a Markdown code block that these lines open and do not close."""
    marks = [match[1] for match in map(_FENCE.match, lines) if match]
    return marks[-1] if len(marks) % 2 else ""
