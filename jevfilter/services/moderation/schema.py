"""The tables as they are today. A change here needs a migration. Times are seconds since 1970."""

from typing import Any

from sqlalchemy import (
    CTE,
    BigInteger,
    Column,
    ColumnElement,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    func,
    select,
)

metadata = MetaData()


def _key() -> list[Column[Any]]:
    return [Column("tenant", Text, primary_key=True), Column("id", Text, primary_key=True)]


items = Table(
    "jevfilter_items",
    metadata,
    *_key(),
    Column("at", Double, nullable=False),
    Column("entry", Text),
    Column("digest", LargeBinary),
    Column("content", Text),  # Null where the tenant stores no text.
    Column("verdict", Text),  # Null once it is erased, like all but the key and the time.
    Column("shadow", Text),
    Column("action", Text),  # The model's.
    Column("weight", Double),  # How many items it stands for, if it was sent to review.
    Column("revision", Integer, nullable=False),
    Index("jevfilter_items_by_time", "tenant", "at", "id"),
)

decisions = Table(
    "jevfilter_decisions",
    metadata,
    *_key(),
    Column("revision", Integer, primary_key=True),
    Column("kind", Text, nullable=False),  # decision, undo or erasure
    Column("action", Text),
    Column("reviewer", Text, nullable=False),
    Column("at", Double, nullable=False),
    Index("jevfilter_decisions_by_reviewer", "tenant", "reviewer", "at"),
    Index("jevfilter_decisions_by_time", "tenant", "at", "id"),
)

outbox = Table(
    "jevfilter_outbox",
    metadata,
    *_key(),
    Column("revision", Integer, primary_key=True),
    Column("stage", Text, nullable=False),  # stream, and then webhook
    Column("due", Double, nullable=False),
    Column("failures", Integer, nullable=False),
    Index("jevfilter_outbox_by_due", "stage", "tenant", "due"),
)

publications = Table(
    "jevfilter_publications",
    metadata,
    Column("tenant", Text, nullable=False),
    Column("position", BigInteger, nullable=False),  # Of a batch's last event, in Redis's ms.
    Column("earliest", Double, nullable=False),  # When its oldest event was committed.
    Index("jevfilter_publications_by_position", "tenant", "position", "earliest"),
)

health = Table("jevfilter_health", metadata, Column("checked", Double, nullable=False))

reviews = Table(
    "jevfilter_reviews",
    metadata,
    *_key(),
    Column("at", Double, nullable=False),
    Column("reviewer", Text),
    Column("held_until", Double, nullable=False),
    Index("jevfilter_reviews_by_time", "tenant", "at", "id"),
    Index("jevfilter_reviews_by_reviewer", "tenant", "reviewer"),
)

policies = Table(
    "jevfilter_policies",
    metadata,
    Column("label", Text, primary_key=True),
    Column("policy", Text, nullable=False),
)

reviewers = Table(
    "jevfilter_reviewers",
    metadata,
    Column("name", Text, primary_key=True),
    Column("password", Text, nullable=False),
    Column("tenants", Text, nullable=False),
)

logins = Table(
    "jevfilter_logins",
    metadata,
    Column("digest", LargeBinary, primary_key=True),
    Column("reviewer", Text, nullable=False),
    Column("expires", Double, nullable=False),
)

keys = Table(
    "jevfilter_keys",
    metadata,
    Column("name", Text, primary_key=True),
    Column("digest", LargeBinary),  # Null once it is revoked.
    Column("tenant", Text, nullable=False),
    Column("per_minute", Double),
    Column("at", Double, nullable=False),
)


def tenants_in(table: Table, *where: ColumnElement[bool]) -> CTE:
    """Step along an index, so that the cost is by the tenant, not the row. Null is last."""
    first = select(func.min(table.c.tenant).label("name")).where(*where)
    found = first.cte("found", recursive=True)
    following = first.where(table.c.tenant > found.c.name).correlate(found).scalar_subquery()
    return found.union_all(select(following).where(found.c.name.is_not(None)))
