"""Writes verdicts: an id's first, or one on an edit."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection, delete, insert, select, update

from jevfilter.core.image import Image
from jevfilter.policy.rules import Severity
from jevfilter.policy.tables import Burst
from jevfilter.services.moderation import search, triage
from jevfilter.services.moderation.database import DuplicateError, insert_rows
from jevfilter.services.moderation.details import Details
from jevfilter.services.moderation.history import BURST, details_of
from jevfilter.services.moderation.items import Revision
from jevfilter.services.moderation.schema import images, items, outbox, reviews, versions
from jevfilter.text.sketches import Sketch


@dataclass(slots=True, eq=False)
class Record:
    """A verdict that is yet to be written."""

    revision: Revision
    digest: bytes
    content: str | None = field(repr=False)
    shadow: str | None

    weight: float | None
    """Set if it is in the review band or the random sample."""

    text: str = field(default="", repr=False)
    words: tuple[str, str, str] | None = field(default=None, repr=False)
    """Its row of the search index."""
    images: Sequence[Image] = ()
    sketch: Sketch | None = field(default=None, repr=False)
    burst: Burst | None = None
    rule: str | None = None
    severity: Severity = "normal"
    wave: str | None = None
    is_burst: bool = False
    is_edit: bool = False

    @property
    def version(self) -> int:
        return version_of(self.revision.details)

    def join(self, wave: str, is_burst: bool) -> None:
        self.wave = wave
        if is_burst and self.revision.action == "allow":
            self.is_burst, self.revision.action, self.revision.why = True, "review", BURST

    @property
    def cause(self) -> str | None:
        """Why it goes to review, if it does."""
        if self.revision.action == "review":
            return "burst" if self.is_burst else "verdict"
        return "sample" if self.weight else None

    def row(self, at: float) -> tuple[Any, ...]:
        """In the order of `items`."""
        r, details = self.revision, self.revision.details
        return (
            *(r.tenant, r.id, at, r.entry, self.digest, self.content, r.verdict, self.shadow),
            *("allow" if self.is_burst else r.action, self.weight),
            *(details and details.model_dump_json(), self.is_burst or None, r.number, self.version),
            *(r.number, details and details.author, self.wave, None),
        )

    def waiting(self, at: float, cause: str) -> dict[str, Any]:
        r = self.revision
        own = waiting(r.tenant, r.id, at, r.details, self.text) | {"wave": self.wave}
        return placed(own | {"cause": cause, "rule": self.rule, "severity": self.severity})


def version_of(details: Details | None) -> int:
    return (details and details.version) or 1


def waiting(
    tenant: str, item_id: str, at: float, details: Details | None, text: str
) -> dict[str, Any]:
    """The start of a row of `reviews`."""
    language = (details and details.language) or triage.language(text)
    own = {"tenant": tenant, "id": item_id, "at": at, "held_until": 0, "reports": 0}
    own |= {"channel": details and details.channel, "language": language}
    return dict.fromkeys(reviews.c.keys()) | own


def placed(row: dict[str, Any]) -> dict[str, Any]:
    complaints = row["reports"] + (row["appealed"] is not None)
    return row | {"due": triage.due(row["at"], row["severity"], complaints)}


def write_first(connection: Connection, records: Sequence[Record], at: float, due: float) -> None:
    rows = [record.waiting(at, cause) for record in records if (cause := record.cause)]
    insert_rows(connection, items, [record.row(at) for record in records])
    insert_rows(connection, reviews, [tuple(row.values()) for row in rows])
    _announce(connection, records, due)


def write_edit(connection: Connection, record: Record, at: float, due: float) -> bool:
    """Say whether it is now the latest version. An older one is only kept."""
    r = record.revision
    key = items.c.tenant == r.tenant, items.c.id == r.id
    old = connection.execute(select(items).where(*key).with_for_update()).first()
    if not old or not old.verdict or old.version == record.version:
        raise DuplicateError
    is_latest, before = record.version > old.version, details_of(old)
    if is_latest and before and r.details:
        r.details = before.model_copy(update=r.details.model_dump())
    r.number = old.revision + 1
    new = dict(zip(items.c.keys(), record.row(at), strict=True))
    kept = old._asdict() if is_latest else new | {"first_revision": None}
    connection.execute(insert(versions).values({name: kept[name] for name in versions.c.keys()}))  # noqa: SIM118
    if is_latest:
        connection.execute(update(items).where(*key).values(new))
        _queue_edit(connection, record, at, was_blocked=old.decided == "block")
        _announce(connection, [record], due)
    return bool(is_latest)


def _queue_edit(connection: Connection, record: Record, at: float, *, was_blocked: bool) -> None:
    """An edit escapes neither the complaints that wait, nor a review after a block."""
    r = record.revision
    gone = delete(reviews).where(reviews.c.tenant == r.tenant, reviews.c.id == r.id)
    old = connection.execute(gone.returning(reviews)).first()
    has_complaints = old and (old.reports or old.appealed is not None)
    is_doubted = (was_blocked or (old and old.cause == "edit")) and r.action != "block"
    if not (record.cause or has_complaints or is_doubted):
        return
    row = record.waiting(at, record.cause or "edit")
    if old:
        row |= {name: getattr(old, name) for name in ("at", "reports", "appealed")}
    if old and has_complaints:
        row |= {"severity": triage.highest([old.severity, record.severity])}
        row |= {"rule": record.rule or old.rule, "cause": record.cause or old.cause}
    connection.execute(insert(reviews).values(placed(row)))


def write_images(connection: Connection, records: Sequence[Record]) -> None:
    rows = [
        (record.revision.tenant, record.revision.id, record.version, number, image.data)
        for record in records
        for number, image in enumerate(record.images)
    ]
    insert_rows(connection, images, rows)


def _announce(connection: Connection, records: Sequence[Record], due: float) -> None:
    events = (record.revision for record in records)
    insert_rows(connection, outbox, [(r.tenant, r.id, r.number, "stream", due, 0) for r in events])
    search.add(connection, [record.words for record in records if record.words])
