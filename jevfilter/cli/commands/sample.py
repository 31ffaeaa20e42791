"""`jevfilter sample`: draws texts or whole queries at random, for labelling in a spreadsheet."""

import argparse
import csv
import hashlib
import heapq
import io
import logging
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

from jevfilter.cli.commands.status_codes import NOT_JUDGED, OK
from jevfilter.cli.io import sheets
from jevfilter.cli.io.detect import read_rows
from jevfilter.cli.io.progress import notices
from jevfilter.cli.io.rows import InputError, Row, RowError, as_text, column_key
from jevfilter.cli.io.writing import FIELD, escaped, save
from jevfilter.core.errors import ConfigError
from jevfilter.text.strings import canonical

logger = logging.getLogger("jevfilter")

QUERIES, TEXTS = 150, 500


class _Draw:
    """Keeps the units with the lowest hashes, so neither their order nor repeats matter."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._heap: list[int] = []
        self.units: dict[int, dict[str, Row]] = {}

    def offer(self, key: int, text: str, row: Row) -> None:
        if key not in self.units:
            if len(self._heap) < self._size:
                heapq.heappush(self._heap, -key)
            elif key < -self._heap[0]:
                del self.units[-heapq.heapreplace(self._heap, -key)]
            else:
                return
        self.units.setdefault(key, {}).setdefault(text, row)


def run(args: argparse.Namespace) -> int:
    if args.size is not None and args.size < 1:
        raise ConfigError("--size must be at least 1.")
    if args.output and args.output.exists():
        raise ConfigError(f"{args.output} exists, and may hold labels. Name another file.")
    wanted = [args.text_column] if args.text_column else ["text"]
    with notices():
        rows = read_rows(args.file, wanted, args.encoding, otherwise=["query", "document"])
        first, rows = sheets.first_good(rows)
        has_query = first.has("query")
        column = args.text_column or ("document" if has_query else "text")
        if args.balance and (has_query or first.has("weight")):
            raise ConfigError("--balance is for the output of `jevfilter moderate`, unweighted.")
        size = args.size or (QUERIES if has_query else TEXTS)
        drawn, bad_rows = _drawn(rows, column, has_query, size, args)
        if not drawn:
            raise InputError(f"no row has a {column!r}. Name the column with --text-column.")
        sheet = _sheet(drawn, ["query", column] if has_query else [column])
        logger.info("Drew %s rows. Put 1 or 0 in the `label` of each.", f"{len(drawn):,}")
    # The byte order mark tells Excel that it is UTF-8.
    data = sheet.encode("utf-8-sig", errors="replace")
    if args.output:
        save(args.output, data)
    else:
        sys.stdout.buffer.write(data)
    return NOT_JUDGED if bad_rows else OK


def _drawn(
    rows: Iterable[Row], column: str, has_query: bool, size: int, args: argparse.Namespace
) -> tuple[list[tuple[Row, float | None]], int]:
    """Give rows in a random order of their units, each with its weight, and count the bad ones."""
    draws: dict[str, _Draw] = defaultdict(lambda: _Draw(size))
    counts: Counter[str] = Counter()
    bad_rows = 0
    for row in rows:
        try:
            text = canonical(row.text(column))
            unit = (canonical(row.text("query")), row.get("history")) if has_query else text
            stratum = _action(row) if args.balance else ""
        except RowError as error:
            bad_rows += 1
            logger.warning("Cannot use line %d: %s.", row.line, error)
            continue
        key = hashlib.sha256(ascii((args.seed, unit)).encode()).digest()
        draws[stratum].offer(int.from_bytes(key), text, row)
        counts[stratum] += 1
    units = []
    for stratum, draw in draws.items():
        keys = sorted(draw.units)[: max(1, size // len(draws))]
        weight = round(counts[stratum] / len(keys), 2) if args.balance else None
        # Shuffled anew: the lowest hashes would all be of the commonest action.
        units += [(key % 2**64, draw.units[key].values(), weight) for key in keys]
    units.sort(key=lambda unit: unit[0])
    return [(row, weight) for _, group, weight in units for row in group], bad_rows


def _action(row: Row) -> str:
    if not (action := sheets.action_of(row)):
        raise InputError(f"line {row.line} has no action of `jevfilter moderate` to --balance by.")
    return action


def _sheet(drawn: list[tuple[Row, float | None]], texts: list[str]) -> str:
    """The judge's verdicts are left out, so that they cannot sway the labels."""
    leading = ["label", *texts]
    taken = set(map(column_key, leading))
    others = {
        name: None
        for row, _ in drawn
        for name in row.fields
        if column_key(name) not in taken and not column_key(name).startswith(FIELD)
    }
    weighted = [] if drawn[0][1] is None else ["weight"]
    out = io.StringIO()
    writer = csv.writer(out)
    writer.writerow(map(escaped, [*leading, *others, *weighted, sheets.CHECK]))
    for row, weight in drawn:
        cells: list[Any] = [*map(row.get, leading), *map(row.fields.get, others)]
        if weighted:
            cells.append(as_text(weight))
        writer.writerow([*map(escaped, cells), sheets.check_of(row, texts[-1])])
    return out.getvalue()
