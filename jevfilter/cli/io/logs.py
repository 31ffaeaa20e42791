"""A service's log: one line for each event, as JSON or for people."""

import argparse
import json
import logging
import os
import sys
from datetime import UTC, datetime

from jevfilter.broker import tracing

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


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--log-format", choices=["json", "text"], help="default: text, or json when piped")
    add(
        "--log-level",
        choices=["debug", "info", "warning"],
        default="info",
        help="debug adds tracebacks, which may quote users' text (default: info)",
    )


def start(args: argparse.Namespace) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(
        _Formatter(args.log_format == "json" if args.log_format else not sys.stderr.isatty())
    )
    logging.getLogger().addHandler(handler)
    logging.getLogger("jevfilter").setLevel(args.log_level.upper())
    if any(os.environ.get(f"OTEL_EXPORTER_OTLP_{end}") for end in ("ENDPOINT", "TRACES_ENDPOINT")):
        os.environ.setdefault("OTEL_SERVICE_NAME", f"jevfilter-{args.command}")
        tracing.export()
