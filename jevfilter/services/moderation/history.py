"""All that has happened to an item, as events and as exported records."""

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import Connection, Row, Table, bindparam, select

from jevfilter.services.moderation.details import Details
from jevfilter.services.moderation.items import Revision, image_hashes, timestamp
from jevfilter.services.moderation.schema import complaints, decisions, items, versions

VERSION = 1
"""Of exported records."""

BURST = {"reason": "burst"}

_Rows = Sequence[Row[Any]]
_WITHOUT_TEXT = select(*(c for c in items.c if c.name not in {"content", "shadow"})).where(
    items.c.tenant == bindparam("tenant"), items.c.id.in_(bindparam("ids", expanding=True))
)


@dataclass(slots=True)
class History:
    row: Row[Any]
    """Its latest version."""
    changes: _Rows = ()
    versions: _Rows = ()
    """The others."""
    complaints: _Rows = ()

    @property
    def standing(self) -> list[Row[Any]]:
        """The decisions on its latest version that were not undone. The last one holds."""
        found: list[Row[Any]] = []
        for change in self.changes:
            if change.revision > self.row.first_revision:
                found = [*found, change] if change.kind == "decision" else found[:-1]
        return found

    def version_at(self, number: int) -> Row[Any]:
        """The version that a revision is about."""
        shown = (v for v in (self.row, *self.versions) if v.first_revision is not None)
        return max((v for v in shown if v.first_revision <= number), key=lambda v: v.first_revision)

    def revision(self, number: int) -> Revision:
        own = self.version_at(number)
        first = Revision(own.tenant, own.id, first_action(own), own.entry, own.verdict)
        first.at, first.number, first.details = timestamp(own.at), number, details_of(own)
        if not (change := next((c for c in self.changes if c.revision == number), None)):
            return replace(first, why=BURST if own.is_burst else None)
        why = {"reason": change.reason, "note": change.note, "appeal": change.appeal and "true"}
        first.why = {name: value for name, value in why.items() if value}
        at, by = timestamp(change.at), change.reviewer
        return replace(first, action=change.action, at=at, kind=change.kind, by=by)


def first_action(version: Row[Any]) -> str:
    return "review" if version.is_burst else str(version.action)


def details_of(version: Row[Any]) -> Details | None:
    return Details.model_validate_json(version.details) if version.details else None


def histories(
    connection: Connection, rows: _Rows, *, with_complaints: bool = False
) -> list[History]:
    """For rows of `items`, all of one tenant."""

    def related(table: Table, order: str, ids: Collection[str]) -> dict[str, list[Row[Any]]]:
        found: dict[str, list[Row[Any]]] = {}
        if ids:
            query = select(table).where(table.c.tenant == rows[0].tenant, table.c.id.in_(ids))
            for row in connection.execute(query.order_by(table.c[order])):
                found.setdefault(row.id, []).append(row)
        return found

    parts = (
        related(decisions, "revision", [row.id for row in rows if row.revision]),
        related(versions, "version", [row.id for row in rows if row.version > 1]),
        related(complaints, "at", [row.id for row in rows if with_complaints]),
    )
    return [History(row, *(part.get(row.id, ()) for part in parts)) for row in rows]


def look_up(connection: Connection, tenant: str, ids: Collection[str]) -> dict[str, History]:
    """Without the latest version's text."""
    rows = connection.execute(_WITHOUT_TEXT, {"tenant": tenant, "ids": list(ids)}).all()
    return {own.row.id: own for own in histories(connection, rows)} if rows else {}


def revisions_of(
    connection: Connection, tenant: str, keys: Sequence[tuple[str, int]]
) -> list[Revision]:
    """The events of these ids and revisions, in that order, less any that were erased."""
    found = look_up(connection, tenant, {item_id for item_id, _ in keys})
    return [found[i].revision(n) for i, n in keys if i in found and found[i].row.verdict]


def exported(history: History) -> Iterator[dict[str, Any]]:
    """An item's audit records: one for each verdict, and one for each thing that a person did."""
    row = history.row
    judged = {own.version: own for own in (*history.versions, row)}
    events: list[tuple[Any, ...]] = []
    for own in (own for own in judged.values() if own.verdict):
        why = "burst" if own.is_burst else None
        events.append(
            (own.at, own, own.first_revision, "verdict", first_action(own), None, why, None)
        )
    for c in history.changes:
        own = history.version_at(c.revision)
        events.append((c.at, own, c.revision, c.kind, c.action, c.reviewer, c.reason, c.note))
    for c in history.complaints:
        kind = "report" if c.reporter else "appeal"
        events.append(
            (c.at, judged[c.version], None, kind, None, c.reporter or None, c.reason, c.note)
        )
    for at, own, revision, kind, action, by, reason, note in sorted(events, key=lambda e: e[0]):
        record = {"v": VERSION, "tenant": row.tenant, "id": row.id, "revision": revision}
        record |= {"kind": kind, "action": action, "by": by, "at": timestamp(at)}
        yield record | _described(own) | {"reason": reason, "note": note}


def _described(version: Row[Any]) -> dict[str, Any]:
    verdict = json.loads(version.verdict or "{}")
    text, context, sources, *query = json.loads(version.content or "[null, null, null]")
    found = {name: verdict.get(name) for name in ("policy", "fingerprint", "judged", "rule")}
    found |= {name: verdict.get(name) for name in ("confidence", "span", "rules")}
    found |= {"shadow": json.loads(version.shadow or "null"), "weight": version.weight}
    found |= {"text": text, "context": context, "sources": sources}
    found |= {"query": query[0] if query else None, "images": image_hashes(version.content)}
    return {**found, **dict.fromkeys(Details.model_fields), **json.loads(version.details or "{}")}
