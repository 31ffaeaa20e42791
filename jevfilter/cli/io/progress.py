"""Tells standard error how far a run has come."""

from __future__ import annotations

import contextlib
import logging
import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from jevfilter.cli.io.writing import Result

_REDRAW_SECONDS = 0.2
_LOG_SECONDS = 10

ROWS, _NOT_JUDGED = "rows", "not judged"


def counts_of(results: Iterable[Result]) -> Counter[str]:
    """The numbers in a summary: of rows, of each action, and of rows that were not judged."""
    counts: Counter[str] = Counter()
    for result in results:
        counts[ROWS] += 1
        if "action" in result.report:
            counts[result.report["action"]] += 1
        if not result.report["judged"]:
            counts[_NOT_JUDGED] += 1
    return counts


@contextlib.contextmanager
def notices(*, redraw: bool = False) -> Iterator[Progress]:
    """Show the library's log on standard error, for the length of a command."""
    progress, logger = Progress(redraw=redraw), logging.getLogger("jevfilter")
    logger.addHandler(progress)
    logger.setLevel(logging.INFO)
    try:
        yield progress
    finally:
        logger.removeHandler(progress)


class Progress(logging.Handler):
    """One line that is redrawn on a terminal, or a line now and then in a log.

    It also prints log messages, so that the two do not overwrite each other.
    """

    def __init__(self, *, redraw: bool) -> None:
        super().__init__()
        self._redraw = redraw
        self._started = self._shown = time.monotonic()
        self._counts: Counter[str] = Counter()
        self._earlier_rows = 0

    @property
    def unjudged(self) -> int:
        return self._counts[_NOT_JUDGED]

    def emit(self, record: logging.LogRecord) -> None:
        self.say(f"jevfilter: {record.getMessage()}")

    def say(self, message: str) -> None:
        print(f"\r\x1b[K{message}" if self._redraw else message, file=sys.stderr, flush=True)

    def add_earlier(self, counts: Mapping[str, int]) -> None:
        """Count what was written before this run resumed."""
        self._counts.update(counts)
        self._earlier_rows = self._counts[ROWS]

    def count(self, result: Result) -> None:
        report = result.report
        self._counts.update(counts_of([result]))
        if not report["judged"]:
            place = "" if "line" in report else f"line {result.row.line}: "
            self.say(f"jevfilter: not judged: {place}{report['error']}")
        if time.monotonic() - self._shown >= (_REDRAW_SECONDS if self._redraw else _LOG_SECONDS):
            self._shown = time.monotonic()
            if self._redraw:
                print(f"\r\x1b[K{self.summary()}", end="", file=sys.stderr, flush=True)
            elif not sys.stderr.isatty():
                self.say(self.summary())

    def summary(self) -> str:
        actions = sorted(self._counts.keys() - {ROWS, _NOT_JUDGED})
        counts = [f"{self._counts[n]:,} {n}" for n in (*actions, _NOT_JUDGED) if self._counts[n]]
        total = self._counts[ROWS]
        rows = f"{total:,} row{'' if total == 1 else 's'}"
        if self._earlier_rows:
            rows += f", {total - self._earlier_rows:,} new"
        details = f": {', '.join(counts)}" if counts else ""
        return f"{rows} in {time.monotonic() - self._started:.1f} s{details}"
