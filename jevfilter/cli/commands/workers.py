"""`jevfilter worker` and `moderation-worker`: their flags, and running them."""

import argparse
import functools
import inspect

from jevfilter.cli.commands import flags
from jevfilter.cli.commands.status_codes import OK
from jevfilter.cli.io import logs
from jevfilter.services.inference.worker import Worker
from jevfilter.services.moderation.worker import ModerationWorker

_Kind = type[Worker | ModerationWorker]

_NUMBERS = {
    "retention_days": ("DAYS", "delete records after this long (default: keep them)"),
    "sample": ("SHARE", "of allowed and blocked items, to review too"),
    "concurrency": ("N", "items at once (default: the judge's own)"),
    "attempts": ("N", "retries before an item becomes a dead letter"),
    "timeout": ("SECONDS", "for each request to the judge"),
    "bulk_share": ("SHARE", "of items, for bulk while both lanes have work"),
    "queue_mb": ("MB", "the most in each lane"),
    "quota_mb": ("MB", "the most of that for one tenant"),
    "cache_mb": ("MB", "the answer cache's size; 0 turns it off"),
    "cache_seconds": ("SECONDS", "the longest that an answer is kept"),
    "lease": ("SECONDS", "of silence, after which this worker counts as dead"),
    "drain": ("SECONDS", "to finish the items in flight after SIGTERM"),
    "output_hours": ("HOURS", "that events stay in the output stream"),
    "output_mb": ("MB", "the most in a tenant's output stream"),
}
"""A worker has a flag for each of these that it takes. The unit `N` is a whole number."""


def add_inference(parser: argparse.ArgumentParser) -> None:
    _add_shared(parser, Worker)
    add = parser.add_argument
    add("--model", metavar="NAME", help="what clients pick these workers by (default: default)")
    add(
        "--quota",
        type=flags.named_number,
        action="append",
        dest="quotas",
        metavar="TENANT=MB",
        help="one tenant's quota",
    )
    add("--cache", metavar="URL", help="another Redis for the cache")
    add("--warm", action="append", metavar="POLICY", help="load its models before taking work")
    add("--watch", action="append", metavar="POLICY", help="warn when its scores drift")


def add_moderation(parser: argparse.ArgumentParser) -> None:
    _add_shared(parser, ModerationWorker)
    flags.add_database(parser)
    flags.add_policy(parser, "safety")
    flags.add_tenants(parser)
    flags.add_policy(parser, None, "--shadow", "a candidate, to record and not act on")
    add = parser.add_argument
    add("--webhook", metavar="URL", help="post events here, signed with $JEVFILTER_WEBHOOK_SECRET")
    add("--no-text", dest="store_text", action="store_false", help="keep none in the database")


def _add_shared(parser: argparse.ArgumentParser, worker: _Kind) -> None:
    add = parser.add_argument
    flags.add_judge(parser)
    flags.add_redis(parser)
    for name, argument in inspect.signature(worker).parameters.items():
        if name in _NUMBERS:
            unit, meaning = _NUMBERS[name]
            meaning += "" if argument.default is None else f" (default: {argument.default})"
            kind = int if unit == "N" else float
            add(f"--{name.replace('_', '-')}", type=kind, metavar=unit, help=meaning)
    add("--metrics-port", type=int, metavar="PORT", help="serve /metrics, /healthz and /readyz")
    add("--metrics-host", metavar="HOST", help="default: 127.0.0.1")
    logs.add_flags(parser)
    parser.set_defaults(run=functools.partial(_run, worker))


def _run(worker: _Kind, args: argparse.Namespace) -> int:
    logs.start(args)
    names = inspect.signature(worker).parameters
    worker(**{k: v for k, v in vars(args).items() if k in names and v is not None}).run()
    return OK
