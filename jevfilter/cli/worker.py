"""`jevfilter worker`: its flags, and running it."""

from __future__ import annotations

import argparse
import inspect
import os

from jevfilter.cli import flags, logs
from jevfilter.cli.status_codes import OK
from jevfilter.queue import tracing
from jevfilter.queue.worker import Worker

_DEFAULTS = {name: p.default for name, p in inspect.signature(Worker).parameters.items()}
_NUMBERS = (
    ("bulk_share", "SHARE", "of items, for bulk while both lanes have work"),
    ("queue_mb", "MB", "the most in each lane"),
    ("quota_mb", "MB", "the most of that for one tenant"),
    ("cache_mb", "MB", "the answer cache's size; 0 turns it off"),
    ("cache_seconds", "SECONDS", "the longest that an answer is kept"),
    ("lease", "SECONDS", "of silence, after which this worker counts as dead"),
    ("drain", "SECONDS", "to finish the items in hand after SIGTERM"),
)


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--concurrency", type=int, metavar="N", help="items at once (default: the judge's own)")
    for name, unit, meaning in _NUMBERS:
        flag = f"--{name.replace('_', '-')}"
        add(flag, type=float, metavar=unit, help=f"{meaning} (default: {_DEFAULTS[name]})")
    add(
        "--quota",
        type=flags.named_number,
        action="append",
        metavar="TENANT=MB",
        help="one tenant's quota",
    )
    add("--cache", metavar="URL", help="another Redis for the cache")
    add("--warm", action="append", metavar="POLICY", help="load its models before taking work")
    add("--watch", action="append", metavar="POLICY", help="warn when its scores drift")
    add("--metrics-port", type=int, metavar="PORT", help="serve /metrics, /healthz and /readyz")
    add("--metrics-host", metavar="HOST", help=f"default: {_DEFAULTS['metrics_host']}")
    add("--log-format", choices=["json", "text"], help="default: text, or json when piped")
    add(
        "--log-level",
        choices=["debug", "info", "warning"],
        default="info",
        help="debug adds tracebacks, which may quote users' text (default: info)",
    )


def run(args: argparse.Namespace) -> int:
    given = {k: v for k, v in vars(args).items() if k in _DEFAULTS and v is not None}
    worker = Worker(**given, quotas=dict(args.quota or ()))
    logs.configure(args.log_format, args.log_level)
    if any(os.environ.get(f"OTEL_EXPORTER_OTLP_{end}") for end in ("ENDPOINT", "TRACES_ENDPOINT")):
        os.environ.setdefault("OTEL_SERVICE_NAME", "jevfilter-worker")
        tracing.export()
    worker.run()
    return OK
