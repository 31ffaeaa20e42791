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

from jevfilter.services.moderation.database import Database
from jevfilter.services.moderation.history import revisions_of
from jevfilter.services.moderation.items import Revision, checked_id
from jevfilter.services.moderation.schema import decisions, items, outbox, publications, versions

PAGE = 500

_EVENTS = (items, versions, decisions)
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
        keys = [_following(table, tenant, cursor) for table in _EVENTS]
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
    unsent = [
        select(func.min(table.c.at)).where(
            outbox.c.stage == "stream",
            outbox.c.tenant == tenant,
            table.c.tenant == tenant,
            table.c.id == outbox.c.id,
            _revision(table) == outbox.c.revision,
        )
        for table in _EVENTS
    ]
    later = select(func.min(publications.c.earliest)).where(own, publications.c.position >= ms)
    times = [connection.scalar(query) for query in (*unsent, later)]
    if not connection.scalar(select(literal(1)).where(own, publications.c.position <= ms).limit(1)):
        times.append(ms / 1000 - _MARGIN_SECONDS)
    until = max(
        connection.scalar(select(func.max(table.c.at)).where(table.c.tenant == tenant)) or 0.0
        for table in _EVENTS
    )
    return Cursor(until, min((at for at in times if at is not None), default=until))


def _revision(table: Table) -> ColumnElement[int]:
    return table.c["revision" if table is decisions else "first_revision"]


def _following(table: Table, tenant: str, cursor: Cursor) -> Select[Any, Any, int]:
    """An erased item's rows have no action."""
    return (
        select(table.c.at, table.c.id, _revision(table).label("revision"))
        .where(
            table.c.tenant == tenant,
            table.c.at.between(cursor.at, cursor.until),
            tuple_(table.c.at, table.c.id, _revision(table)) > tuple_(*map(literal, cursor[1:])),
            table.c.action.is_not(None),
            _revision(table).is_not(None),
        )
        .order_by(table.c.at, table.c.id, _revision(table))
    )
