"""`jevfilter audit`: reading the moderation service's records, and erasing some."""

import argparse
import csv
import getpass
import itertools
import os
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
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
from jevfilter.services.moderation.audit import Audit
from jevfilter.services.moderation.database import Database
from jevfilter.services.moderation.estimates import Labels, Share
from jevfilter.services.moderation.history import History, exported
from jevfilter.services.moderation.items import Item, checked_id, checked_tenant, image_hashes
from jevfilter.services.moderation.outbox import Outbox
from jevfilter.services.moderation.overview import waiting_by_action
from jevfilter.services.moderation.streams import Streams


def tenants_of(audit: Audit, args: argparse.Namespace) -> list[str]:
    known = audit.tenants()
    if args.tenant and args.tenant not in known:
        raise ConfigError(f"there is no record of the tenant {args.tenant!r}.")
    return [args.tenant] if args.tenant else known


def history(audit: Audit, args: argparse.Namespace) -> Iterator[History]:
    author = getattr(args, "author", None)
    pages = (audit.history(tenant, args.since, author) for tenant in tenants_of(audit, args))
    return itertools.chain.from_iterable(pages)


def run_export(args: argparse.Namespace) -> int:
    with closing(Database(args.database, create=False)) as database:
        audit = Audit(database)
        records = (_with_images(audit, r) for own in history(audit, args) for r in exported(own))
        if args.author:  # It is for that person, who must not learn who reported them.
            records = (
                r | {"by": None, "note": None} if r["kind"] == "report" else r for r in records
            )
        count = _write(records, args, database, "jsonl")
    print(f"Wrote {count:,} records.", file=sys.stderr)
    return OK


def _with_images(audit: Audit, record: dict[str, Any]) -> dict[str, Any]:
    """Every record names them by their hashes. A verdict's has them in base64 too."""
    has_some = record["images"] and record["kind"] == "verdict"
    found = audit.images(record["tenant"], record["id"], record["version"] or 1) if has_some else ()
    return record | {"image_data": [image._base64 for image in found]}


def run_labels(args: argparse.Namespace) -> int:
    def rows_of(audit: Audit) -> Iterator[tuple[Any, bool]]:
        """`calibrate` reads only text, so an item with images is no part of this."""
        fair, rows = Labels(), (own.row for own in history(audit, args))
        plain = (row for row in rows if not image_hashes(row.content))
        return ((row, fair.is_fair(row) and bool(row.content)) for row in plain)

    def labels(audit: Audit) -> Iterator[dict[str, Any]]:
        taken: Counter[str] = Counter()
        stood_for: dict[str, float] = defaultdict(float)
        left_out = 0
        for row, is_label in rows_of(audit):
            taken[row.action] += 1
            stood_for[row.action] += row.weight if is_label else 0
            left_out += bool(row.decided and row.content and not is_label)
        if left_out:
            print(
                f"Left out {left_out:,} decisions that would bias the labels: they were not drawn "
                "at random, or were made ahead of older items that still wait.",
                file=sys.stderr,
            )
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
        for row, is_label in rows_of(audit):
            if is_label:
                item = Item.stored(row.id, row.content)
                # Each action's labels stand for all its items, however far behind reviewers are.
                weight = row.weight * taken[row.action] / (stood_for[row.action] or 1) or 1
                own = {"label": int(row.decided == "block"), "text": item.text}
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
            waiting = waiting_by_action(database, tenant, args.since)
            summary = _summary(audit.history(tenant, args.since), waiting)
            print_json({"tenant": tenant} | summary | unsent)
    return OK


def run_erase(args: argparse.Namespace) -> int:
    tenant, ids = checked_tenant(args.tenant), [checked_id(item_id) for item_id in args.ids]
    if not (ids or args.author):
        raise ConfigError("name the items' ids, or an --author.")
    judge = os.environ.get("JEVFILTER_JUDGE", "")
    urls = [args.redis, *args.cache]
    if judge.partition("://")[0] in SCHEMES:
        urls.append(judge)
    addresses = [parse_queue(url, None) for url in urls]

    async def erase(audit: Audit) -> dict[str, int]:
        async with aclosing(Streams(addresses[0])) as streams:
            counts = await erasure.erase(
                audit, streams, tenant, ids, args.by or getpass.getuser(), args.author
            )
        await erasure.forget_answers(addresses, tenant)
        return counts

    with closing(Database(args.database, create=False)) as database:
        print_json(sync.run(erase(Audit(database))))
    return OK


def _summary(items: Iterable[History], waiting: Mapping[str, int]) -> dict[str, Any]:
    counts: Counter[tuple[str, str]] = Counter()
    shares, fair = defaultdict[str, Share](Share), Labels()
    for row in (own.row for own in items):
        counts[row.action, "items"] += 1
        counts[row.action, "reviewed"] += bool(row.decided)
        counts[row.action, "violations"] += row.decided == "block"
        if fair.is_fair(row):
            shares[row.action].add(row)
    summary = {}
    for action in ("allow", "review", "block"):
        own: dict[str, Any] = {"items": counts[action, "items"], "waiting": waiting.get(action, 0)}
        own |= {name: counts[action, name] for name in ("reviewed", "violations")}
        estimate, *interval = shares[action].among(own["items"]) or [None]
        summary[action] = own | {"estimated_violations": estimate, "interval": interval or None}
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
