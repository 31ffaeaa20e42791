"""Reads from the database the events that a subscriber missed in its stream."""

import json
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Connection,
    Select,
    Table,
    func,
    literal,
    select,
    tuple_,
    union_all,
)

from jevfilter.services.moderation.audit import SAME_ITEM, revisions_of
from jevfilter.services.moderation.database import Database
from jevfilter.services.moderation.items import Revision, checked_id
from jevfilter.services.moderation.schema import decisions, items, outbox, publications

PAGE = 500

_MARGIN_SECONDS = 3600
"""For events that an earlier release published, which left no record of when."""


class Cursor(NamedTuple):
    """The events after this one, in the order of their commits, up to a time."""

    until: float
    at: float
    id: str = ""
    revision: int = -1


def missed(database: Database, tenant: str, after: str) -> list[tuple[Revision, str]]:
    """Give a page of events, each with the `after` for those that follow it.

    The first `after` is a position in the stream. The pages then hold every event that was
    published since, whatever the clocks say, and a few from just before.
    """
    with database.reading() as connection:
        cursor = _read(after) or _first(connection, tenant, after)
        keys = [_following(table, tenant, cursor) for table in (items, decisions)]
        both = union_all(*(select(some.limit(PAGE).subquery()) for some in keys))
        page = connection.execute(both.order_by("at", "id", "revision").limit(PAGE)).all()
        found = revisions_of(connection, tenant, [(row.id, row.revision) for row in page])
    cursors = {(row.id, row.revision): json.dumps([cursor.until, *row]) for row in page}
    return [(revision, cursors[revision.id, revision.number]) for revision in found]


def _read(after: str) -> Cursor | None:
    """Raise `ValueError` for what is neither a cursor nor a position."""
    if not after.startswith("["):
        return None
    match json.loads(after[:3000]):
        case [float(until), float(at), str(item_id), int(revision)] if -1 <= revision < 2**31:
            return Cursor(until, at, checked_id(item_id), revision)
    raise ValueError


def _first(connection: Connection, tenant: str, position: str) -> Cursor:
    ms, own = min(int(position.partition("-")[0]), 2**62), publications.c.tenant == tenant
    # The outbox is first, since an event leaves it as its publication is recorded.
    unsent = select(func.min(items.c.at)).where(
        outbox.c.stage == "stream",
        outbox.c.tenant == tenant,
        items.c.tenant == tenant,
        items.c.id == outbox.c.id,
        outbox.c.revision == 0,
    )
    undelivered = select(func.min(decisions.c.at)).where(
        outbox.c.stage == "stream",
        outbox.c.tenant == tenant,
        *(decisions.c[name] == outbox.c[name] for name in ("tenant", "id", "revision")),
    )
    later = select(func.min(publications.c.earliest)).where(own, publications.c.position >= ms)
    times = [connection.scalar(query) for query in (unsent, undelivered, later)]
    if not connection.scalar(select(literal(1)).where(own, publications.c.position <= ms).limit(1)):
        times.append(ms / 1000 - _MARGIN_SECONDS)
    until = max(
        connection.scalar(select(func.max(table.c.at)).where(table.c.tenant == tenant)) or 0.0
        for table in (items, decisions)
    )
    return Cursor(until, min((at for at in times if at is not None), default=until))


def _following(table: Table, tenant: str, cursor: Cursor) -> Select[Any, Any, int]:
    revision: ColumnElement[int] = literal(0) if table is items else decisions.c.revision
    query = select(table.c.at, table.c.id, revision.label("revision"))
    query = query if table is items else query.join(items, SAME_ITEM)
    return query.where(
        table.c.tenant == tenant,
        table.c.at.between(cursor.at, cursor.until),
        tuple_(table.c.at, table.c.id, revision) > tuple_(*map(literal, cursor[1:])),
        items.c.verdict.is_not(None),
    ).order_by(table.c.at, table.c.id)
