"""What was committed and has yet to be sent: first to the stream, and then to any webhook.

A row is taken by moving its `due` time on, so one that a dead worker held comes round again.
"""

import time
from collections.abc import Container, Iterable, Sequence
from typing import Literal

from sqlalchemy import ColumnElement, bindparam, delete, exists, func, select, tuple_, update

from jevfilter.services.moderation.database import Database, insert_rows
from jevfilter.services.moderation.history import revisions_of
from jevfilter.services.moderation.items import Revision
from jevfilter.services.moderation.schema import distinct, outbox, publications

Stage = Literal["stream", "webhook"]

_SOME = (
    outbox.c.tenant == bindparam("of"),
    outbox.c.revision == bindparam("number"),
    outbox.c.id.in_(bindparam("ids", expanding=True)),
)
_DELETE = delete(outbox).where(*_SOME)
_PASS_ON = update(outbox).where(*_SOME).values(stage="webhook", due=0, failures=0)

_IN_STAGE = outbox.c.stage == bindparam("in")
_TENANT = distinct(outbox.c.tenant, _IN_STAGE)
_DUE_TENANTS = select(_TENANT).where(
    exists().where(_IN_STAGE, outbox.c.tenant == _TENANT, outbox.c.due <= bindparam("now"))
)


class Outbox:
    def __init__(self, database: Database) -> None:
        self._database = database

    def due_tenants(self, stage: Stage) -> list[str]:
        """Those with something to send that no worker is about to."""
        with self._database.reading() as connection:
            return list(connection.scalars(_DUE_TENANTS, {"in": stage, "now": time.time()}))

    def take(
        self, stage: Stage, tenant: str, count: int, seconds: float
    ) -> list[tuple[Revision, int]]:
        """Hold some due rows for a time. Give each with how often it has failed."""
        key = outbox.c["id", "revision"]
        due = select(*key).where(outbox.c.tenant == tenant, *_due(stage))
        due = due.order_by(outbox.c.due).limit(count)
        with self._database.reading() as connection:
            if not connection.execute(due).first():
                return []
        with self._database.writing() as connection:
            keys = connection.execute(due.with_for_update(skip_locked=True)).all()
            held = update(outbox).where(outbox.c.tenant == tenant, tuple_(*key).in_(keys))
            held = held.values(due=time.time() + seconds).returning(*key, outbox.c.failures)
            taken = sorted(connection.execute(held).all(), key=lambda row: row.revision)
            failures = {(row.id, row.revision): row.failures for row in taken}
            found = revisions_of(connection, tenant, list(failures))
        return [(revision, failures[revision.id, revision.number]) for revision in found]

    def sent(
        self,
        revisions: Iterable[Revision],
        *,
        with_webhook: Container[str] = (),
        batches: Sequence[tuple[str, int, float]] = (),
    ) -> None:
        """Delete their rows, or pass them to the webhook for the tenants named.

        `batches` are the rows of `publications` that say where in the streams they went.
        """
        groups: dict[tuple[str, int], list[str]] = {}
        for revision in revisions:
            groups.setdefault((revision.tenant, revision.number), []).append(revision.id)
        with self._database.writing() as connection:
            insert_rows(connection, publications, batches)
            for (tenant, number), ids in groups.items():
                statement = _PASS_ON if tenant in with_webhook else _DELETE
                connection.execute(statement, {"of": tenant, "number": number, "ids": ids})

    def postpone(self, pauses: Iterable[tuple[Revision, float]]) -> None:
        with self._database.writing() as connection:
            for r, seconds in pauses:
                later = {"due": time.time() + seconds, "failures": outbox.c.failures + 1}
                which = {"of": r.tenant, "number": r.number, "ids": [r.id]}
                connection.execute(update(outbox).where(*_SOME).values(later), which)

    def count(self, tenant: str) -> int:
        with self._database.reading() as connection:
            query = select(func.count()).where(outbox.c.tenant == tenant)
            return connection.scalar(query) or 0


def _due(stage: Stage) -> tuple[ColumnElement[bool], ...]:
    return outbox.c.stage == stage, outbox.c.due <= time.time()
