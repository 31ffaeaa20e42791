"""`jevfilter status`: prints each model's workers and queue."""

import argparse
import json
import sys
from collections.abc import Iterator

from jevfilter._util import sync
from jevfilter.broker.address import parse_queue
from jevfilter.cli.commands.status_codes import FAILED, OK
from jevfilter.core.errors import NotJudgedError, require_extra
from jevfilter.services.inference.settings import MB
from jevfilter.services.inference.status import Depth, ModelStatus, statuses

_TENANTS_SHOWN = 10


def run(args: argparse.Namespace) -> int:
    require_extra("`jevfilter status`", "redis", "hiredis", "redis")
    try:
        found = sync.run(statuses(parse_queue(args.redis, args.model)))
    except NotJudgedError as error:
        print(f"jevfilter: {error.outcome.message}.", file=sys.stderr)
        return FAILED
    if args.format == "json":
        print(json.dumps([status.model_dump() for status in found]))
    else:
        print("\n\n".join("\n".join(_lines(status)) for status in found))
    is_served = all(any(w.state == "ready" for w in status.workers) for status in found)
    return OK if is_served else FAILED


def _lines(status: ModelStatus) -> Iterator[str]:
    count = len(status.workers)
    yield f"Model {status.model}: {count or 'no'} worker{'' if count == 1 else 's'}"
    for w in status.workers:
        busy = f"{w.running}/{w.capacity} busy"
        yield f"  {w.name}  {w.state}  {busy}  {w.judge}  {w.problem or w.fingerprint}"
    yield f"  {'':<24}{'waiting':>9}{'running':>9}{'MB':>8}{'oldest wait':>13}"
    for lane, depth in status.lanes.items():
        yield _row(lane, depth)
    for tenant, depth in list(status.tenants.items())[:_TENANTS_SHOWN]:
        yield _row(f"tenant {tenant[:40]!r}", depth)
    rate = "none yet" if status.cache_hit_rate is None else f"{status.cache_hit_rate:.1%}"
    aside = ", ".join(f"{n} {reason}" for reason, n in status.set_aside.items()) or "none"
    yield f"  Cache hits: {rate}. Refused: {status.refused:,}. Set aside: {aside}."


def _row(name: str, depth: Depth) -> str:
    counts = f"{depth.waiting:>9,}{depth.running:>9,}{depth.bytes / MB:>8.1f}"
    return f"  {name:<24}{counts}{depth.oldest_wait_seconds:>11.1f} s"
