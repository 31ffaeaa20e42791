"""The record of verdicts: writing it once for each id, reading it back, and letting it go."""

import contextlib
import json
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from sqlalchemy import Connection, Row, bindparam, delete, exists, insert, select, tuple_

from jevfilter.core.errors import RejectedError
from jevfilter.policy import Policy
from jevfilter.policy.rules import TRUSTED
from jevfilter.services.moderation.database import Database, DuplicateError
from jevfilter.services.moderation.items import Revision, timestamp
from jevfilter.services.moderation.schema import (
    decisions,
    items,
    outbox,
    policies,
    publications,
    reviews,
    tenants_in,
)

VERSION = 1
"""Of exported records."""

_PAGE = 500

_ITEMS = select(
    *items.c["tenant", "id", "at", "entry", "digest", "verdict", "action", "revision"]
).where(items.c.tenant == bindparam("tenant"), items.c.id.in_(bindparam("ids", expanding=True)))
SAME_ITEM = (decisions.c.tenant == items.c.tenant) & (decisions.c.id == items.c.id)
LATEST_DECISION = SAME_ITEM & (decisions.c.revision == items.c.revision)


@dataclass(slots=True)
class Record:
    """A verdict that is yet to be written."""

    revision: Revision
    digest: bytes
    content: str | None = field(repr=False)
    shadow: str | None

    weight: float | None
    """Set if it goes to review."""


@dataclass(frozen=True)
class Known:
    """What the database has for an id. After an erasure, that is nothing."""

    digest: bytes | None
    revision: Revision | None

    def rejection(self, digest: bytes) -> RejectedError | None:
        """Why this id cannot be submitted with that content."""
        if self.revision is None:
            return RejectedError("erased", "its id was erased")
        message = "its id was submitted before with other content. Give an edit an id of its own"
        return None if digest == self.digest else RejectedError("conflict", message)


def revision_of(row: Row[Any], decided: Row[Any] | None = None) -> Revision:
    """Join an item's row and, for a revision above 0, its decision's."""
    first = Revision(row.tenant, row.id, row.action, row.entry, row.verdict, timestamp(row.at))
    if decided is None:
        return first
    return replace(
        first,
        action=decided.action,
        at=timestamp(decided.at),
        number=decided.revision,
        kind=decided.kind,
        by=decided.reviewer,
    )


def revisions_of(
    connection: Connection, tenant: str, keys: Sequence[tuple[str, int]]
) -> list[Revision]:
    """The events of these ids and revisions, in that order, less any that were erased."""
    ids = list({item_id for item_id, _ in keys})
    rows = connection.execute(_ITEMS, {"tenant": tenant, "ids": ids})
    verdicts = {row.id: row for row in rows if row.verdict}
    changes = _decisions(connection, tenant, [item_id for item_id, number in keys if number])
    decided = {(row.id, row.revision): row for own in changes.values() for row in own}
    return [
        revision_of(verdicts[key[0]], decided.get(key))
        for key in keys
        if key[0] in verdicts and (not key[1] or key in decided)
    ]


class Audit:
    def __init__(self, database: Database) -> None:
        self._database = database

    def known(self, tenant: str, ids: Collection[str]) -> dict[str, Known]:
        """Each id's latest revision."""
        with self._database.reading() as connection:
            rows = connection.execute(_ITEMS, {"tenant": tenant, "ids": list(ids)}).all()
            changed = [row.id for row in rows if row.revision and row.verdict]
            query = select(decisions).join(items, LATEST_DECISION).where(*_among(tenant, changed))
            latest = {row.id: row for row in connection.execute(query)} if changed else {}
        return {
            row.id: Known(row.digest, row.verdict and revision_of(row, latest.get(row.id)))
            for row in rows
        }

    def write(self, records: Sequence[Record], at: float, due: float) -> None:
        """Commit verdicts with their outbox rows, or raise `DuplicateError` and commit none."""
        rows, unsent, waiting = [], [], []
        for record in records:
            r = record.revision
            stored = (r.entry, record.digest, record.content, r.verdict, record.shadow, r.action)
            rows.append((r.tenant, r.id, at, *stored, record.weight, 0))
            unsent.append((r.tenant, r.id, 0, "stream", due, 0))
            if record.weight:
                waiting.append((r.tenant, r.id, at, None, 0))
        with self._database.writing() as connection:
            for table, values in ((items, rows), (outbox, unsent), (reviews, waiting)):
                self._database.insert(connection, table, values)

    def keep_policy(self, policy: Policy) -> None:
        """Store what a verdict's `policy` stands for."""
        with contextlib.suppress(DuplicateError), self._database.writing() as connection:
            content = policy.model_dump(mode="json", exclude_defaults=True)
            text = json.dumps({"version": policy.version} | content)
            connection.execute(insert(policies).values(label=policy.label, policy=text))

    def policy(self, label: str) -> Policy | None:
        with self._database.reading() as connection:
            text = connection.scalar(select(policies.c.policy).where(policies.c.label == label))
        return Policy.model_validate_json(text, context=TRUSTED) if text else None

    def tenants(self) -> list[str]:
        with self._database.reading() as connection:
            return list(filter(None, connection.scalars(select(tenants_in(items).c.name))))

    def history(self, tenant: str, since: float = 0) -> Iterator[tuple[Row[Any], list[Row[Any]]]]:
        """Each item, oldest first, with its decisions. No transaction is held between pages."""
        query = select(items).where(items.c.tenant == tenant, items.c.at >= since)
        page = query = query.order_by(items.c.at, items.c.id).limit(_PAGE)
        while True:
            with self._database.reading() as connection:
                rows = connection.execute(page).all()
                changes = _decisions(connection, tenant, [row.id for row in rows if row.revision])
            for row in rows:
                yield row, changes.get(row.id, [])
            if len(rows) < _PAGE:
                return
            page = query.where(tuple_(items.c.at, items.c.id) > tuple_(rows[-1].at, rows[-1].id))

    def erase(self, tenant: str, ids: Collection[str], by: str) -> int:
        """Leave only that each id was erased. That also stops a verdict that is under way."""
        while True:
            with contextlib.suppress(DuplicateError), self._database.writing() as connection:
                count, now = _delete(connection, tenant, ids), time.time()
                marks = [{"tenant": tenant, "id": i, "at": now, "revision": 1} for i in set(ids)]
                connection.execute(insert(items), marks)
                connection.execute(insert(decisions).values(kind="erasure", reviewer=by), marks)
                break
        self._database.scrub()
        return count

    def expire(self, tenant: str, before: float) -> int:
        """Delete a page of old records. What still waits for a reviewer or the stream stays."""
        waits = exists().where(reviews.c.tenant == tenant, reviews.c.id == items.c.id)
        unsent = exists().where(
            outbox.c.tenant == tenant, outbox.c.id == items.c.id, outbox.c.stage == "stream"
        )
        old = select(items.c.id).where(items.c.tenant == tenant, items.c.at < before)
        with self._database.writing() as connection:
            ids = connection.scalars(old.where(~waits, ~unsent).limit(_PAGE)).all()
            _delete(connection, tenant, ids)
            if not ids:
                own = publications.c.tenant == tenant, publications.c.position < before * 1000
                connection.execute(delete(publications).where(*own))
        return len(ids)


def exported(row: Row[Any], changes: Sequence[Row[Any]]) -> Iterator[dict[str, Any]]:
    """An item's audit records: one for the verdict, and one for each thing that a person did."""
    verdict = json.loads(row.verdict or "{}")
    text, context, sources, *query = json.loads(row.content or "[null, null, null]")
    shared = {name: verdict.get(name) for name in ("policy", "fingerprint", "judged", "rule")}
    shared |= {name: verdict.get(name) for name in ("confidence", "span", "rules")}
    shared |= {"shadow": json.loads(row.shadow or "null"), "weight": row.weight}
    shared |= {"text": text, "context": context, "sources": sources}
    shared |= {"query": query[0] if query else None}
    events = [(0, "verdict", row.action, None, row.at)] if verdict else []
    events += [(c.revision, c.kind, c.action, c.reviewer, c.at) for c in changes]
    for revision, kind, action, by, at in events:
        own = {"revision": revision, "kind": kind, "action": action, "by": by, "at": timestamp(at)}
        yield {"v": VERSION, "tenant": row.tenant, "id": row.id} | own | shared


def _among(tenant: str, ids: Collection[str]) -> tuple[Any, ...]:
    return items.c.tenant == tenant, items.c.id.in_(ids)


def _decisions(
    connection: Connection, tenant: str, ids: Sequence[str]
) -> Mapping[str, list[Row[Any]]]:
    found: dict[str, list[Row[Any]]] = {}
    query = select(decisions).where(decisions.c.tenant == tenant, decisions.c.id.in_(ids))
    for row in connection.execute(query.order_by(decisions.c.revision)):
        found.setdefault(row.id, []).append(row)
    return found


def _delete(connection: Connection, tenant: str, ids: Collection[str]) -> int:
    """Give how many verdicts went. The item's row is first, since decisions lock it first."""
    gone = delete(items).where(*_among(tenant, ids)).returning(items.c.action)
    count = sum(map(bool, connection.scalars(gone)))
    for table in (decisions, outbox, reviews):
        connection.execute(delete(table).where(table.c.tenant == tenant, table.c.id.in_(ids)))
    return count
