"""The items that wait for a person, and who holds which."""

import contextlib
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    Row,
    Select,
    and_,
    bindparam,
    case,
    func,
    select,
    update,
)

from jevfilter.core.errors import NotJudgedError
from jevfilter.services.moderation.accounts import Accounts
from jevfilter.services.moderation.database import Database
from jevfilter.services.moderation.schema import FILTERS, distinct, items, reviews
from jevfilter.services.moderation.triage import HEAD_START_HOURS

HOLD_SECONDS = 300
"""An open page renews its hold. After this long without, the item goes to somebody else."""

MAX_COUNTED = 1000
"""Counting further would make the page slower as the queue grows."""

RELEASED = {"reviewer": None, "holder": None, "held_until": 0}

_RENEW_SECONDS = 20
_WAIT_SECONDS = 2
_BACK_SECONDS = -3600 * min(HEAD_START_HOURS.values())
_LISTED = 12
_MOST_CHOICES = 200
_IN_TURN = reviews.c.due, reviews.c.id
_CHOICES = {
    name: select(distinct(reviews.c[name], reviews.c.tenant == bindparam("of"))).limit(
        _MOST_CHOICES
    )
    for name in FILTERS
}


@dataclass(frozen=True)
class Assignment:
    """What one reviewer has before them."""

    item: Row[Any] | None
    waiting: list[Row[Any]]
    count: int


class Holds:
    """One login's work for one tenant."""

    def __init__(self, database: Database, tenant: str, reviewer: str, login: str = "") -> None:
        self._database = database
        self._tenant = tenant
        self._reviewer = reviewer
        self._login = login
        self._waiting = reviews.c.tenant == tenant
        self._mine = self._waiting & (reviews.c.reviewer == reviewer) & (reviews.c.holder == login)

    def assignment(self, filters: Mapping[str, str] | None = None) -> Assignment:
        """Keep the item that is held, or else take the first that nobody holds."""
        wanted = [self._waiting, *(reviews.c[k] == v for k, v in (filters or {}).items())]
        held, in_turn = self._held(wanted), select(reviews).where(*wanted).order_by(*_IN_TURN)
        counted = in_turn.with_only_columns(reviews.c.id).limit(MAX_COUNTED + 1).subquery()
        with self._database.reading() as connection:
            return Assignment(
                connection.execute(select(items).where(self._item(held))).first() if held else None,
                list(connection.execute(in_turn.limit(_LISTED))),
                connection.scalar(select(func.count()).select_from(counted)) or 0,
            )

    def choices(self) -> dict[str, list[str]]:
        """The values that each filter has among what waits."""
        with self._database.reading() as connection:
            return {
                name: list(filter(None, connection.scalars(query, {"of": self._tenant})))
                for name, query in _CHOICES.items()
            }

    def skip(self, item_id: str) -> None:
        """It keeps its place for the others. Put off again, it goes to the back."""
        due = case(
            (reviews.c.skipped_by.is_(None), reviews.c.due), else_=time.time() + _BACK_SECONDS
        )
        mine = update(reviews).where(self._mine, reviews.c.id == item_id)
        with self._database.writing() as connection:
            connection.execute(mine.values(**RELEASED, skipped_by=self._reviewer, due=due))

    def holds(self, waiting: Row[Any] | None) -> bool:
        return bool(waiting and (waiting.reviewer, waiting.holder) == (self._reviewer, self._login))

    def leave(self) -> None:
        with self._database.reading() as connection:
            if not connection.execute(select(reviews.c.id).where(self._mine)).first():
                return
        with self._database.writing() as connection:
            self._release(connection)

    def _held(self, wanted: list[ColumnElement[bool]]) -> str | None:
        """Write only to take or renew a hold. Without one, the queue can still be read."""
        now = time.time()
        if self._has_colleague():
            wanted = [*wanted, reviews.c.appealed.is_distinct_from(self._reviewer)]
        # As a condition, a filter would make SQLite go through that filter's whole index.
        mine = select(reviews, and_(*wanted).label("is_wanted")).where(self._mine)
        free = select(reviews.c.id).where(*wanted, reviews.c.held_until < now)
        free = free.order_by(*_IN_TURN).limit(1)
        with self._database.reading() as connection:
            held = connection.execute(mine).first()
            kept = held if held and held.is_wanted else None
            if kept and 0 <= now + HOLD_SECONDS - kept.held_until < _RENEW_SECONDS:
                return str(kept.id)
            if not held and not connection.execute(free).first():
                return None
        with (
            contextlib.suppress(NotJudgedError),
            self._database.writing(_WAIT_SECONDS) as connection,
        ):
            return self._hold(connection, kept.id if kept else None, free)
        return str(kept.id) if kept else None

    def _hold(self, connection: Connection, kept: str | None, free: Select[Any]) -> str | None:
        holding = update(reviews).values(self._holding())
        if kept and connection.execute(holding.where(self._mine, reviews.c.id == kept)).rowcount:
            return kept
        self._release(connection)
        free = free.with_for_update(skip_locked=True)
        unskipped = free.where(reviews.c.skipped_by.is_distinct_from(self._reviewer))
        found: str | None = connection.scalar(unskipped) or connection.scalar(free)
        if found:
            connection.execute(holding.where(self._waiting, reviews.c.id == found))
        return found

    def _has_colleague(self) -> bool:
        """Whether an appeal against this reviewer has somebody else to go to."""
        others = (r for r in Accounts(self._database).reviewers() if r.name != self._reviewer)
        return any(self._tenant in other.tenants for other in others)

    def _holding(self) -> dict[str, Any]:
        until = time.time() + HOLD_SECONDS
        return {"reviewer": self._reviewer, "holder": self._login, "held_until": until}

    def _release(self, connection: Connection) -> None:
        connection.execute(update(reviews).where(self._mine).values(RELEASED))

    def _item(self, item_id: str) -> ColumnElement[bool]:
        return (items.c.tenant == self._tenant) & (items.c.id == item_id)
