"""`jevfilter audit`: reading the moderation service's records, and erasing some."""

import argparse
import csv
import getpass
import itertools
import os
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import aclosing, closing
from typing import Any

from jevfilter._util import sync
from jevfilter.broker.address import SCHEMES, parse_queue
from jevfilter.cli.commands.status_codes import OK
from jevfilter.cli.io import sheets
from jevfilter.cli.io.rows import Row
from jevfilter.cli.io.writing import check_output, escaped, json_line, output, print_json
from jevfilter.core.errors import ConfigError
from jevfilter.services.moderation import erasure
from jevfilter.services.moderation.audit import Audit, exported
from jevfilter.services.moderation.database import Database
from jevfilter.services.moderation.items import Item, checked_id, checked_tenant
from jevfilter.services.moderation.outbox import Outbox
from jevfilter.services.moderation.streams import Streams


def tenants_of(audit: Audit, args: argparse.Namespace) -> list[str]:
    known = audit.tenants()
    if args.tenant and args.tenant not in known:
        raise ConfigError(f"there is no record of the tenant {args.tenant!r}.")
    return [args.tenant] if args.tenant else known


def history(audit: Audit, args: argparse.Namespace) -> Iterator[tuple[Any, list[Any]]]:
    pages = (audit.history(tenant, args.since) for tenant in tenants_of(audit, args))
    return itertools.chain.from_iterable(pages)


def run_export(args: argparse.Namespace) -> int:
    with closing(Database(args.database, create=False)) as database:
        records = (r for item in history(Audit(database), args) for r in exported(*item))
        count = _write(records, args, database, "jsonl")
    print(f"Wrote {count:,} records.", file=sys.stderr)
    return OK


def run_labels(args: argparse.Namespace) -> int:
    def is_labelled(row: Any, changes: list[Any]) -> bool:
        return bool(row.content and changes and changes[-1].kind == "decision")

    def labels(audit: Audit) -> Iterator[dict[str, Any]]:
        taken: Counter[str] = Counter()
        stood_for: dict[str, float] = defaultdict(float)
        for row, changes in history(audit, args):
            taken[row.action] += 1
            stood_for[row.action] += row.weight if is_labelled(row, changes) else 0
        missing = [
            action
            for action in ("allow", "review", "block")
            if taken[action] and not stood_for[action]
        ]
        if missing:
            print(
                f"No item with the action {' or '.join(missing)} has a label yet.",
                file=sys.stderr,
            )
        for row, changes in history(audit, args):
            if is_labelled(row, changes):
                item = Item.stored(row.id, row.content)
                # Each action's labels stand for all its items, however far behind reviewers are.
                weight = row.weight * taken[row.action] / (stood_for[row.action] or 1) or 1
                own = {"label": int(changes[-1].action == "block"), "text": item.text}
                own |= {"weight": round(weight, 2), "tenant": row.tenant, "id": row.id}
                own |= {"context": item.context, "sources": item.sources, "query": item.query}
                yield own | {
                    "jevfilter_action": row.action,
                    "unlabelled_actions": " ".join(missing),
                }

    with closing(Database(args.database, create=False)) as database:
        rows = labels(Audit(database))
        if args.format != "jsonl":  # With this, `calibrate` undoes what keeps formulas as text.
            rows = (r | {sheets.CHECK: sheets.check_of(Row(0, r), "text")} for r in rows)
        count = _write(rows, args, database, "csv")
    print(f"Wrote {count:,} labels, for the decided items whose text is stored.", file=sys.stderr)
    return OK


def run_summary(args: argparse.Namespace) -> int:
    with closing(Database(args.database, create=False)) as database:
        audit = Audit(database)
        for tenant in tenants_of(audit, args):
            unsent = {"unsent": Outbox(database).count(tenant)}
            print_json({"tenant": tenant} | _summary(audit.history(tenant, args.since)) | unsent)
    return OK


def run_erase(args: argparse.Namespace) -> int:
    tenant, ids = checked_tenant(args.tenant), [checked_id(item_id) for item_id in args.ids]
    judge = os.environ.get("JEVFILTER_JUDGE", "")
    urls = [args.redis, *args.cache]
    if judge.partition("://")[0] in SCHEMES:
        urls.append(judge)
    addresses = [parse_queue(url, None) for url in urls]

    async def erase(audit: Audit) -> dict[str, int]:
        async with aclosing(Streams(addresses[0])) as streams:
            counts = await erasure.erase(audit, streams, tenant, ids, args.by or getpass.getuser())
        await erasure.forget_answers(addresses, tenant)
        return counts

    with closing(Database(args.database, create=False)) as database:
        print_json(sync.run(erase(Audit(database))))
    return OK


def _summary(items: Iterable[tuple[Any, list[Any]]]) -> dict[str, Any]:
    counts: Counter[tuple[str, str]] = Counter()
    weights: dict[tuple[str, bool], float] = Counter()  # type: ignore[assignment]
    for row, changes in items:
        counts[row.action, "items"] += 1
        if changes and changes[-1].kind == "decision":
            is_violation = changes[-1].action == "block"
            counts[row.action, "reviewed"] += 1
            counts[row.action, "violations"] += is_violation
            weights[row.action, is_violation] += row.weight
        elif row.weight:
            counts[row.action, "waiting"] += 1
    summary = {}
    for action in ("allow", "review", "block"):
        own = {
            name: counts[action, name] for name in ("items", "waiting", "reviewed", "violations")
        }
        seen = weights[action, True] + weights[action, False]
        estimate = round(own["items"] * weights[action, True] / seen) if seen else None
        summary[action] = own | {"estimated_violations": estimate}
    return summary


def _write(
    rows: Iterable[dict[str, Any]], args: argparse.Namespace, database: Database, usual: str
) -> int:
    check_output(args.output, str(database.name))
    suffix = args.output.suffix.lower()[1:] if args.output else ""
    is_csv = (args.format or (suffix if suffix in {"csv", "jsonl"} else usual)) == "csv"
    count = 0
    # The byte order mark tells Excel that it is UTF-8.
    with output(args.output, "utf-8-sig" if is_csv else "utf-8") as out:
        writer = csv.writer(out)
        for count, row in enumerate(rows, 1):
            if is_csv:
                if count == 1:
                    writer.writerow(row)
                writer.writerow(map(escaped, row.values()))
            else:
                print(json_line(row), file=out)
    return count
