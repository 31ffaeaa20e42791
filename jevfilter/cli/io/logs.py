"""A service's log: one line for each event, as JSON or for people."""

from __future__ import annotations

import json
import logging
import sys
from datetime import UTC, datetime

_USUAL = {*vars(logging.makeLogRecord({})), "message", "asctime"}


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        when = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        facts = {key: value for key, value in vars(record).items() if key not in _USUAL}
        if record.exc_info:
            facts["traceback"] = self.formatException(record.exc_info)
        level, event = record.levelname.lower(), record.getMessage()
        if self._as_json:
            return json.dumps({"time": when, "level": level, "event": event} | facts, default=str)
        shown = (f"{key}={json.dumps(value, default=str)}" for key, value in facts.items())
        return " ".join([when, f"{level:<7}", event, *shown])


def configure(log_format: str | None, level: str) -> None:
    handler = logging.StreamHandler()
    as_json = log_format == "json" if log_format else not sys.stderr.isatty()
    handler.setFormatter(_Formatter(as_json))
    logging.getLogger().addHandler(handler)
    logging.getLogger("jevfilter").setLevel(level.upper())
