"""The tables as they are today. A change here needs a migration. Times are seconds since 1970."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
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
    text,
)

metadata = MetaData()

FILTERS = ("rule", "channel", "language")
WORDS = "jevfilter_words"
"""The search index, which differs between the databases. See search.py."""


def _key() -> list[Column[Any]]:
    return [Column("tenant", Text, primary_key=True), Column("id", Text, primary_key=True)]


def _judged() -> list[Column[Any]]:
    """One version of an item, with its verdict."""
    return [
        Column("at", Double, nullable=False),
        Column("entry", Text),
        Column("digest", LargeBinary),
        Column("content", Text),  # Null where the tenant stores no text.
        Column("verdict", Text),  # Null once it is erased, like all but the key and the time.
        Column("shadow", Text),
        Column("action", Text),  # The model's.
        Column("weight", Double),  # How many items it stands for, if it is to be a label.
        Column("details", Text),
        Column("is_burst", Boolean),
        # That of its verdict's event. Null for a version that came after a newer one.
        Column("first_revision", Integer, server_default="0"),
    ]


def _partial(name: str, where: str, *columns: str) -> Index:
    return Index(name, *columns, sqlite_where=text(where), postgresql_where=text(where))


items = Table(
    "jevfilter_items",
    metadata,
    *_key(),
    *_judged(),
    Column("version", BigInteger, nullable=False, server_default="1"),
    Column("revision", Integer, nullable=False),
    Column("author", Text),
    Column("wave", Text),
    Column("decided", Text),  # The action of the reviewer's decision that stands, if one does.
    Index("jevfilter_items_by_time", "tenant", "at", "id"),
    _partial("jevfilter_items_by_author", "author IS NOT NULL", "tenant", "author", "at", "id"),
    _partial("jevfilter_items_by_wave", "wave IS NOT NULL AND decided IS NULL", "tenant", "wave"),
)
"""Each id's latest version."""

versions = Table(
    "jevfilter_versions",
    metadata,
    *_key(),
    Column("version", BigInteger, primary_key=True),
    *_judged(),
    Index("jevfilter_versions_by_time", "tenant", "at", "id"),
)
"""Its other versions."""

images = Table(
    "jevfilter_images",
    metadata,
    *_key(),
    Column("version", BigInteger, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("data", LargeBinary, nullable=False),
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
    Column("reason", Text),
    Column("note", Text),
    Column("appeal", Boolean),
    Column("batch", Text),  # Shared by the decisions that are undone together.
    Column("waited", Text),  # Its row of `reviews` as JSON, for an undo to put back.
    Index("jevfilter_decisions_by_reviewer", "tenant", "reviewer", "at"),
    Index("jevfilter_decisions_by_time", "tenant", "at", "id"),
)

complaints = Table(
    "jevfilter_complaints",
    metadata,
    *_key(),
    Column("reporter", Text, primary_key=True),  # Empty for an appeal.
    Column("version", BigInteger, primary_key=True),
    Column("at", Double, nullable=False),
    Column("reason", Text),
    Column("note", Text),
    Index("jevfilter_complaints_by_reporter", "tenant", "reporter"),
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
    Column("holder", Text),  # The reviewer's login, since one person may have several.
    Column("due", Double),  # The earliest goes first.
    Column("severity", Text),
    Column(
        "cause", Text
    ),  # What first put it here: verdict, sample, burst, edit, report or appeal.
    Column("rule", Text),
    Column("channel", Text),
    Column("language", Text),
    Column("wave", Text),
    Column("reports", Integer),
    Column("appealed", Text),  # Whose decision is appealed. Empty for the model's.
    Column("skipped_by", Text),
    Index("jevfilter_reviews_by_due", "tenant", "due", "id"),
    *(Index(f"jevfilter_reviews_by_{n}", "tenant", n, "due", "id") for n in (*FILTERS, "wave")),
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
    Column("role", Text, nullable=False, server_default="reviewer"),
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


def distinct(column: ColumnElement[str], *where: ColumnElement[bool]) -> ColumnElement[str]:
    """Step along an index, so that the cost is by the value, not the row. Null is last."""
    first = select(func.min(column).label("name")).where(*where)
    found = first.cte(recursive=True)
    following = first.where(column > found.c.name).correlate(found).scalar_subquery()
    return found.union_all(select(following).where(found.c.name.is_not(None))).c.name
