"""`jevfilter serve`: its flags, and running it."""

from __future__ import annotations

import argparse
import contextlib
import signal
from pathlib import Path
from typing import TYPE_CHECKING

from jevfilter.broker.address import parse_queue
from jevfilter.cli.commands import flags
from jevfilter.cli.commands.status_codes import OK
from jevfilter.cli.io import logs
from jevfilter.core.arguments import checked_timeout
from jevfilter.core.errors import require_extra
from jevfilter.judges.base import Judge
from jevfilter.judges.resolve import resolve_judge
from jevfilter.pipeline.filter import RelevanceFilter
from jevfilter.services.inference.settings import MB
from jevfilter.services.moderation.settings import Settings
from jevfilter.services.moderation.tenants import Tenants
from jevfilter.services.moderation.worker import EXTRA

if TYPE_CHECKING:
    from jevfilter.services.server.backend import Backend


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    flags.add_judge(parser)
    add("--host", default="127.0.0.1", help="default: 127.0.0.1")
    add("--port", type=int, default=8080, help="default: 8080")
    add("--no-keys", action="store_true", help="while there is no API key, answer anybody")
    flags.add_policy(parser, "safety")
    flags.add_policy(parser, "relevance", "--filter-policy")
    flags.add_tenants(parser)
    flags.add_database(parser)
    flags.add_redis(parser)
    positive = flags.positive
    add("--per-minute", type=positive, metavar="N", help="requests, for a key with no limit set")
    add("--max-pending", type=positive, default=2000, metavar="N", help="texts (default: 2000)")
    add("--max-body-mb", type=positive, default=8, metavar="MB", help="default: 8")
    add("--timeout", type=float, metavar="SECONDS", help="for each request to the judge")
    logs.add_flags(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    require_extra(
        "The server",
        "server",
        *EXTRA,
        "fastapi",
        "fastapi_offline",
        "tomli_w",
        "uvicorn",
        "zstandard",
    )
    from jevfilter.services.server.serving import listen, serve

    logs.start(args)
    backend = backend_for(args, resolve_judge(args.judge))
    with contextlib.closing(backend.database):
        listener = listen(
            args.host, args.port, may_be_public=args.no_keys or backend.access.has_keys
        )
        backend.judge.describe()  # A wrong set-up shows now, and not at the first request.
        # uvicorn drains, and then sends itself the signal again.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: None)
        serve(backend, listener)
    return OK


def backend_for(args: argparse.Namespace, judge: Judge) -> Backend:
    from jevfilter.services.moderation.accounts import Accounts
    from jevfilter.services.moderation.database import Database
    from jevfilter.services.server.access import Access
    from jevfilter.services.server.backend import Backend
    from jevfilter.services.server.limits import Load

    parse_queue(args.redis, None)
    relevance = RelevanceFilter(judge, policy=args.filter_policy, timeout=args.timeout)
    path = Path(args.tenants) if args.tenants else None
    tenants = Tenants(Settings(policy=args.policy), path, with_webhooks=False)
    database = Database(args.database)
    return Backend(
        judge=judge,
        relevance=relevance,
        tenants=tenants,
        database=database,
        access=Access(Accounts(database), args.per_minute, args.no_keys),
        load=Load(args.max_pending),
        redis=args.redis,
        max_body_bytes=round(args.max_body_mb * MB),
        timeout=checked_timeout(args.timeout),
    )
