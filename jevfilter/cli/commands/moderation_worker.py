"""`jevfilter moderation-worker`: its flags, and running it."""

from __future__ import annotations

import argparse

from jevfilter.cli.commands import flags, services
from jevfilter.cli.commands.status_codes import OK
from jevfilter.services.moderation.worker import ModerationWorker

_NUMBERS = (
    ("retention_days", "DAYS", "delete records after this long (default: keep them)"),
    ("sample", "SHARE", "of allowed and blocked items, to review too"),
    ("concurrency", "N", "items at once (default: the judge's own)"),
    ("attempts", "N", "retries before an item becomes a dead letter"),
    ("timeout", "SECONDS", "for each request to the judge"),
    ("lease", "SECONDS", "of silence, after which this worker counts as dead"),
    ("drain", "SECONDS", "to finish the items in flight after SIGTERM"),
    ("output_hours", "HOURS", "that events stay in the output stream"),
)


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    flags.add_judge(parser)
    flags.add_redis(parser)
    flags.add_database(parser)
    flags.add_policy(parser, "safety")
    flags.add_tenants(parser)
    add("--shadow", metavar="POLICY", help="a candidate, to record and not act on")
    add("--webhook", metavar="URL", help="post events here, signed with $JEVFILTER_WEBHOOK_SECRET")
    add("--no-text", dest="store_text", action="store_false", help="keep none in the database")
    services.add_numbers(parser, ModerationWorker, _NUMBERS)
    services.add_metrics(parser)
    services.add_logging(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    services.start_logging(args)
    ModerationWorker(**services.given_to(ModerationWorker, args)).run()
    return OK
