"""`jevfilter worker`: its flags, and running it."""

from __future__ import annotations

import argparse

from jevfilter.cli.commands import flags, services
from jevfilter.cli.commands.status_codes import OK
from jevfilter.services.inference.worker import Worker

_NUMBERS = (
    ("concurrency", "N", "items at once (default: the judge's own)"),
    ("bulk_share", "SHARE", "of items, for bulk while both lanes have work"),
    ("queue_mb", "MB", "the most in each lane"),
    ("quota_mb", "MB", "the most of that for one tenant"),
    ("cache_mb", "MB", "the answer cache's size; 0 turns it off"),
    ("cache_seconds", "SECONDS", "the longest that an answer is kept"),
    ("lease", "SECONDS", "of silence, after which this worker counts as dead"),
    ("drain", "SECONDS", "to finish the items in flight after SIGTERM"),
)


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    services.add_numbers(parser, Worker, _NUMBERS)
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
    services.add_metrics(parser)
    services.add_logging(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    worker = Worker(**services.given_to(Worker, args), quotas=dict(args.quota or ()))
    services.start_logging(args)
    worker.run()
    return OK
