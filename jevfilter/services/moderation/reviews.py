"""The items that wait for a person, who holds which, and what they decide."""

import contextlib
import time
from dataclasses import dataclass
from typing import Any, Literal

from sqlalchemy import ColumnElement, Connection, Row, delete, func, insert, select, update

from jevfilter.core.errors import NotJudgedError
from jevfilter.services.moderation.audit import LATEST_DECISION
from jevfilter.services.moderation.database import Database
from jevfilter.services.moderation.schema import decisions, items, outbox, reviews

HOLD_SECONDS = 300
"""An open page renews its hold. After this long without, the item goes to somebody else."""

MAX_COUNTED = 1000
"""Counting further would make the page slower as the queue grows."""

_RENEW_SECONDS = 20
_WAIT_SECONDS = 2
_LISTED = 12
_SAME_ITEM = (reviews.c.tenant == items.c.tenant) & (reviews.c.id == items.c.id)


class NotHeldError(Exception):
    """The item is no longer this reviewer's to decide."""


@dataclass(frozen=True)
class Assignment:
    """What one reviewer has before them."""

    item: Row[Any] | None
    waiting: list[Row[Any]]
    count: int


class Reviews:
    """One reviewer's work for one tenant."""

    def __init__(self, database: Database, tenant: str, reviewer: str) -> None:
        self._database = database
        self._tenant = tenant
        self._reviewer = reviewer
        self._waiting = reviews.c.tenant == tenant
        self._mine = self._waiting & (reviews.c.reviewer == reviewer)

    def assignment(self) -> Assignment:
        """Keep the item that is held, or else take the oldest that nobody holds."""
        held = self._held()
        oldest = select(reviews).where(self._waiting).order_by(reviews.c.at, reviews.c.id)
        listed = oldest.with_only_columns(
            *items.c["id", "at", "action", "verdict"], *reviews.c["reviewer", "held_until"]
        )
        counted = oldest.with_only_columns(reviews.c.id).limit(MAX_COUNTED + 1).subquery()
        with self._database.reading() as connection:
            return Assignment(
                connection.execute(select(items).where(self._item(held))).first() if held else None,
                list(connection.execute(listed.join(items, _SAME_ITEM).limit(_LISTED))),
                connection.scalar(select(func.count()).select_from(counted)) or 0,
            )

    def decide(self, item_id: str, action: Literal["allow", "block"]) -> None:
        with self._database.writing() as connection:
            self._revise(connection, item_id, "decision", action)
            ended = delete(reviews).where(self._mine, reviews.c.id == item_id)
            if not connection.execute(ended).rowcount:
                raise NotHeldError

    def skip(self, item_id: str) -> None:
        """Send it to the back of the queue."""
        with self._database.writing() as connection:
            mine = update(reviews).where(self._mine, reviews.c.id == item_id)
            connection.execute(mine.values(at=time.time(), reviewer=None, held_until=0))

    def undo(self) -> None:
        """Take back this reviewer's latest decision that still stands, and hold its item again."""
        own = (decisions.c.tenant == self._tenant, decisions.c.reviewer == self._reviewer)
        latest = select(items).join(decisions, LATEST_DECISION)
        latest = latest.where(*own, decisions.c.kind == "decision").order_by(decisions.c.at.desc())
        with self._database.writing() as connection:
            item = connection.execute(latest.limit(1)).first()
            if (
                not item
                or self._revise(connection, item.id, "undo", item.action) != item.revision + 1
            ):
                raise NotHeldError
            self._release(connection)
            again = {"tenant": self._tenant, "id": item.id, "at": item.at} | self._holding()
            connection.execute(insert(reviews).values(again))

    def leave(self) -> None:
        with self._database.writing() as connection:
            self._release(connection)

    def _held(self) -> str | None:
        """Write only to take or renew a hold. Without one, the queue can still be read."""
        now = time.time()
        with self._database.reading() as connection:
            mine = connection.execute(select(reviews).where(self._mine).limit(1)).first()
            free = select(reviews.c.id).where(self._waiting, reviews.c.held_until < now)
            if mine and 0 < now + HOLD_SECONDS - mine.held_until < _RENEW_SECONDS:
                return str(mine.id)
            if not mine and not connection.execute(free.limit(1)).first():
                return None
        with (
            contextlib.suppress(NotJudgedError),
            self._database.writing(wait=_WAIT_SECONDS) as connection,
        ):
            return self._hold(connection)
        return str(mine.id) if mine else None

    def _hold(self, connection: Connection) -> str | None:
        holding = update(reviews).values(self._holding()).returning(reviews.c.id)
        if kept := connection.scalars(holding.where(self._mine)).all():
            return str(min(kept))
        free = select(reviews.c.id).where(self._waiting, reviews.c.held_until < time.time())
        free = free.order_by(reviews.c.at, reviews.c.id).limit(1).with_for_update(skip_locked=True)
        found: str | None = connection.scalar(free)
        if found:
            connection.execute(holding.where(self._waiting, reviews.c.id == found)).all()
        return found

    def _holding(self) -> dict[str, Any]:
        return {"reviewer": self._reviewer, "held_until": time.time() + HOLD_SECONDS}

    def _release(self, connection: Connection) -> None:
        connection.execute(update(reviews).where(self._mine).values(reviewer=None, held_until=0))

    def _revise(self, connection: Connection, item_id: str, kind: str, action: str) -> int:
        """Add the next revision, with its outbox row."""
        raised = update(items).where(self._item(item_id)).values(revision=items.c.revision + 1)
        if not (revision := connection.scalar(raised.returning(items.c.revision))):
            raise NotHeldError
        key, now = {"tenant": self._tenant, "id": item_id, "revision": revision}, time.time()
        done = {"kind": kind, "action": action, "reviewer": self._reviewer, "at": now}
        connection.execute(insert(decisions).values(key | done))
        connection.execute(insert(outbox).values(**key, stage="stream", due=now, failures=0))
        return int(revision)

    def _item(self, item_id: str) -> ColumnElement[bool]:
        return (items.c.tenant == self._tenant) & (items.c.id == item_id)
