"""Tells standard error how far a run has come."""

from __future__ import annotations

import contextlib
import logging
import sys
import time
from collections import Counter
from collections.abc import Iterator

from jevfilter.cli.io.writing import Result

_REDRAW_SECONDS = 0.2
_LOG_SECONDS = 10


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
        self._actions: Counter[str] = Counter()
        self._rows = 0
        self.unjudged = 0

    def emit(self, record: logging.LogRecord) -> None:
        self.say(f"jevfilter: {record.getMessage()}")

    def say(self, message: str) -> None:
        print(f"\r\x1b[K{message}" if self._redraw else message, file=sys.stderr, flush=True)

    def count(self, result: Result) -> None:
        report = result.report
        self._rows += 1
        if "action" in report:
            self._actions[report["action"]] += 1
        if not report["judged"]:
            self.unjudged += 1
            place = "" if "line" in report else f"line {result.row.line}: "
            self.say(f"jevfilter: not judged: {place}{report['error']}")
        if time.monotonic() - self._shown >= (_REDRAW_SECONDS if self._redraw else _LOG_SECONDS):
            self._shown = time.monotonic()
            if self._redraw:
                print(f"\r\x1b[K{self.summary()}", end="", file=sys.stderr, flush=True)
            elif not sys.stderr.isatty():
                self.say(self.summary())

    def summary(self) -> str:
        counts = [f"{count:,} {action}" for action, count in sorted(self._actions.items())]
        if self.unjudged:
            counts.append(f"{self.unjudged:,} not judged")
        rows = f"{self._rows:,} row{'' if self._rows == 1 else 's'}"
        details = f": {', '.join(counts)}" if counts else ""
        return f"{rows} in {time.monotonic() - self._started:.1f} s{details}"
