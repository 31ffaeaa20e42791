"""The record of verdicts: writing it once for each version, reading it back, and letting it go."""

import contextlib
import functools
import json
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from sqlalchemy import Connection, delete, exists, insert, select, tuple_

from jevfilter.core.errors import RejectedError
from jevfilter.core.image import Image
from jevfilter.policy import Policy
from jevfilter.policy.rules import TRUSTED
from jevfilter.services.moderation import records, search
from jevfilter.services.moderation.database import Database, DuplicateError
from jevfilter.services.moderation.details import Details
from jevfilter.services.moderation.history import History, histories, look_up
from jevfilter.services.moderation.items import Revision
from jevfilter.services.moderation.records import Record
from jevfilter.services.moderation.schema import (
    complaints,
    decisions,
    distinct,
    images,
    items,
    outbox,
    policies,
    publications,
    reviews,
    versions,
)

_PAGE = 500

ERASED = ("erased", "its id was erased")


@dataclass(frozen=True)
class Known:
    """What the database has for an id. After an erasure, that is nothing."""

    digests: Mapping[int, bytes]
    """By version."""
    revision: Revision | None

    def answer(self, details: Details | None, digest: bytes) -> Self | RejectedError | None:
        """Itself for a repeat, and `None` for a version that is new."""
        if self.revision is None:
            return RejectedError(*ERASED)
        stored = self.digests.get(records.version_of(details))
        is_plain = not (details and details.version)
        if digest == stored or (is_plain and digest == self.digests[max(self.digests)]):
            return self
        message = "its id was submitted before with other content. Give an edit a higher `version`"
        return None if stored is None else RejectedError("conflict", message)


class Audit:
    def __init__(self, database: Database) -> None:
        self._database = database

    def known(self, tenant: str, ids: Collection[str]) -> dict[str, Known]:
        """Each id's latest revision."""
        with self._database.reading() as connection:
            found = look_up(connection, tenant, ids)
        return {
            item_id: Known(
                {one.version: one.digest for one in (own.row, *own.versions)},
                own.revision(own.row.revision) if own.row.verdict else None,
            )
            for item_id, own in found.items()
        }

    def write(self, written: Sequence[Record], at: float, due: float) -> list[Record]:
        """Commit verdicts with their outbox rows, or raise `DuplicateError` and commit none.

        Give those that came after a newer version, and so have no event.
        """
        edits = [record for record in written if record.is_edit]
        edits.sort(key=lambda record: (record.revision.tenant, record.revision.id))
        with self._database.writing() as connection:
            records.write_first(connection, [r for r in written if not r.is_edit], at, due)
            late = [r for r in edits if not records.write_edit(connection, r, at, due)]
            records.write_images(connection, written)
        return late

    def keep_policy(self, policy: Policy) -> None:
        """Store what a verdict's `policy` stands for."""
        with contextlib.suppress(DuplicateError), self._database.writing() as connection:
            content = policy.model_dump(mode="json", exclude_defaults=True)
            text = json.dumps({"version": policy.version} | content)
            connection.execute(insert(policies).values(label=policy.label, policy=text))

    def policy(self, label: str) -> Policy | None:
        with self._database.reading() as connection:
            return stored_policy(connection, label)

    def images(self, tenant: str, item_id: str, version: int) -> tuple[Image, ...]:
        own = images.c.tenant == tenant, images.c.id == item_id, images.c.version == version
        with self._database.reading() as connection:
            found = connection.scalars(select(images.c.data).where(*own).order_by(images.c.number))
            return tuple(Image(data=data) for data in found)

    def tenants(self) -> list[str]:
        with self._database.reading() as connection:
            return list(filter(None, connection.scalars(select(distinct(items.c.tenant)))))

    def history(
        self, tenant: str, since: float = 0, author: str | None = None
    ) -> Iterator[History]:
        """Each item, oldest first. No transaction is held between pages."""
        query = select(items).where(items.c.tenant == tenant, items.c.at >= since)
        query = query if author is None else query.where(items.c.author == author)
        page = query = query.order_by(items.c.at, items.c.id).limit(_PAGE)
        while True:
            with self._database.reading() as connection:
                rows = connection.execute(page).all()
                found = histories(connection, rows, with_complaints=True)
            yield from found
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
                return count

    def erase_reports(self, tenant: str, reporter: str) -> int:
        own = complaints.c.tenant == tenant, complaints.c.reporter == reporter
        with self._database.writing() as connection:
            return connection.execute(delete(complaints).where(*own)).rowcount

    def scrub(self) -> None:
        self._database.scrub()

    def expire(self, tenant: str, before: float) -> int:
        """Delete a page of old records. What still waits for a reviewer or the stream stays."""
        waits = exists().where(reviews.c.tenant == tenant, reviews.c.id == items.c.id)
        unsent = exists().where(
            outbox.c.tenant == tenant, outbox.c.id == items.c.id, outbox.c.stage == "stream"
        )
        old = select(items.c.id).where(items.c.tenant == tenant, items.c.at < before)
        with self._database.writing() as connection:
            page = old.where(~waits, ~unsent).limit(_PAGE).with_for_update(skip_locked=True)
            _delete(connection, tenant, ids := connection.scalars(page).all())
            if not ids:
                own = publications.c.tenant == tenant, publications.c.position < before * 1000
                connection.execute(delete(publications).where(*own))
        return len(ids)


def stored_policy(connection: Connection, label: str) -> Policy | None:
    text = connection.scalar(select(policies.c.policy).where(policies.c.label == label))
    return _parsed(text) if text else None


@functools.lru_cache(64)
def _parsed(text: str) -> Policy:
    return Policy.model_validate_json(text, context=TRUSTED)


def _delete(connection: Connection, tenant: str, ids: Collection[str]) -> int:
    """Give how many verdicts went. The item's row is first, since all changes lock it first."""
    gone = delete(items).where(items.c.tenant == tenant, items.c.id.in_(ids))
    count = sum(map(bool, connection.scalars(gone.returning(items.c.action))))
    for table in (decisions, outbox, reviews, versions, complaints, images):
        connection.execute(delete(table).where(table.c.tenant == tenant, table.c.id.in_(ids)))
    search.remove(connection, tenant, ids)
    return count
