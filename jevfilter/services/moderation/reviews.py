"""What reviewers decide: on the item that they hold, on any other, or on a wave. And undoing it."""

import json
import time
import uuid
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from sqlalchemy import Connection, Row, delete, insert, select, update

from jevfilter.services.moderation.history import first_action, histories
from jevfilter.services.moderation.holds import RELEASED, Holds
from jevfilter.services.moderation.schema import decisions, items, outbox, reviews

UNDO_SECONDS = 15 * 60

Action = Literal["allow", "block"]

_IS_LATEST = [decisions.c[name] == items.c[name] for name in ("tenant", "id", "revision")]


class NotHeldError(Exception):
    """The item is no longer this reviewer's to decide, or not as they saw it."""


class Why(NamedTuple):
    reason: str | None = None
    note: str | None = None


_UNSAID = Why()


class Undoable(NamedTuple):
    batch: str
    action: str
    ids: list[str]


class Reviews(Holds):
    """Each change locks the item's row, and then its row of `reviews`."""

    def decide(
        self, item_id: str, action: Action, seen: int | None = None, why: Why = _UNSAID
    ) -> None:
        """On the item that is held. `seen` is the revision that the reviewer had before them."""
        with self._database.writing() as connection:
            row, waiting = self._locked(connection, item_id)
            if not (row and waiting and self.holds(waiting)) or seen not in {None, row.revision}:
                raise NotHeldError
            self._decide(connection, row, waiting, action, why, uuid.uuid4().hex)

    def decide_many(
        self, seen: Mapping[str, int], action: Action, why: Why, *, wave: str | None = None
    ) -> int:
        """Give how many were decided. Those that have changed, or that another holds, are left.

        With a `wave`, so are any that are outside it or have a decision.
        """
        batch, count, has_colleague = uuid.uuid4().hex, 0, self._has_colleague()
        with self._database.writing() as connection:
            for item_id in sorted(seen):
                row, waiting = self._locked(connection, item_id)
                if not row or row.revision != seen[item_id]:
                    continue
                if wave and (row.wave != wave or (row.decided and not self.holds(waiting))):
                    continue
                if waiting and waiting.held_until > time.time() and not self.holds(waiting):
                    continue
                if (
                    waiting
                    and waiting.appealed == self._reviewer
                    and has_colleague
                    and action == "block"
                ):
                    continue
                self._decide(connection, row, waiting, action, why, batch)
                count += 1
        return count

    def undoable(self) -> Undoable | None:
        """This reviewer's latest decision, if it is recent and nothing has followed it."""
        appealed = select(reviews.c.id).where(
            self._waiting, reviews.c.id == items.c.id, reviews.c.appealed.is_not(None)
        )
        own = select(*decisions.c["id", "batch", "action", "at"]).where(
            *_IS_LATEST,
            decisions.c.tenant == self._tenant,
            decisions.c.reviewer == self._reviewer,
            decisions.c.at > time.time() - UNDO_SECONDS,
            decisions.c.batch.is_not(None),
            ~appealed.exists(),
        )
        with self._database.reading() as connection:
            if not (
                last := connection.execute(own.order_by(decisions.c.at.desc()).limit(1)).first()
            ):
                return None
            ids = connection.scalars(own.where(decisions.c.batch == last.batch)).all()
        return Undoable(last.batch, last.action, sorted(ids))

    def undo(self, batch: str | None = None) -> None:
        """Put back what stood before, and hold the item again if it was waiting."""
        if not (last := self.undoable()) or batch not in {None, last.batch}:
            raise NotHeldError
        with self._database.writing() as connection:
            undone = [self._undo(connection, item_id, last.batch) for item_id in last.ids]
            if all(was is None for was in undone):
                raise NotHeldError
            if first := next((i for i, was in zip(last.ids, undone, strict=True) if was), None):
                self._release(connection)
                mine = update(reviews).where(self._waiting, reviews.c.id == first)
                connection.execute(mine.values(self._holding()))

    def _undo(self, connection: Connection, item_id: str, batch: str) -> bool | None:
        """Say whether it is back in the queue, or `None` if it has changed meanwhile."""
        row, waiting = self._locked(connection, item_id)
        standing = histories(connection, [row])[0].standing if row else []
        if (
            not row
            or not standing
            or (standing[-1].batch, standing[-1].revision) != (batch, row.revision)
        ):
            return None
        last, before = standing[-1], standing[-2] if standing[1:] else None
        done = {"kind": "undo", "action": before.action if before else first_action(row)}
        done |= {"reason": before and before.reason, "note": before and before.note}
        self._revise(connection, row, done, before and before.action)
        if waiting or not last.waited:
            return False
        connection.execute(insert(reviews).values(json.loads(last.waited) | RELEASED))
        return True

    def _locked(
        self, connection: Connection, item_id: str
    ) -> tuple[Row[Any] | None, Row[Any] | None]:
        judged = select(items).where(self._item(item_id), items.c.verdict.is_not(None))
        waiting = select(reviews).where(self._waiting, reviews.c.id == item_id)
        row = connection.execute(judged.with_for_update()).first()
        return row, connection.execute(waiting.with_for_update()).first()

    def _decide(
        self,
        connection: Connection,
        row: Row[Any],
        waiting: Row[Any] | None,
        action: Action,
        why: Why,
        batch: str,
    ) -> None:
        done: dict[str, Any] = {
            "kind": "decision",
            "action": action,
            "batch": batch,
        } | why._asdict()
        if waiting:
            done |= {
                "waited": json.dumps(waiting._asdict()),
                "appeal": waiting.appealed is not None,
            }
            connection.execute(delete(reviews).where(self._waiting, reviews.c.id == row.id))
        self._revise(connection, row, done, action)

    def _revise(
        self, connection: Connection, row: Row[Any], done: Mapping[str, Any], decided: str | None
    ) -> None:
        """Add the next revision, with its outbox row."""
        key, now = {"tenant": self._tenant, "id": row.id, "revision": row.revision + 1}, time.time()
        raised = update(items).where(self._item(row.id))
        connection.execute(raised.values(revision=key["revision"], decided=decided))
        connection.execute(insert(decisions).values(**key, **done, reviewer=self._reviewer, at=now))
        connection.execute(insert(outbox).values(**key, stage="stream", due=now, failures=0))
