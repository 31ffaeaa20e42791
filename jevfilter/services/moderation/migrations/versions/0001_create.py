"""Create the tables."""

from typing import Any

from alembic import op
from sqlalchemy import Column, Double, Integer, LargeBinary, Text

revision = "1"
down_revision = None


def _key() -> list[Column[Any]]:
    return [Column("tenant", Text, primary_key=True), Column("id", Text, primary_key=True)]


def upgrade() -> None:
    op.create_table(
        "jevfilter_items",
        *_key(),
        Column("at", Double, nullable=False),
        Column("entry", Text),
        Column("digest", LargeBinary),
        Column("content", Text),
        Column("verdict", Text),
        Column("shadow", Text),
        Column("action", Text),
        Column("weight", Double),
        Column("revision", Integer, nullable=False),
    )
    op.create_table(
        "jevfilter_decisions",
        *_key(),
        Column("revision", Integer, primary_key=True),
        Column("kind", Text, nullable=False),
        Column("action", Text),
        Column("reviewer", Text, nullable=False),
        Column("at", Double, nullable=False),
    )
    op.create_table(
        "jevfilter_outbox",
        *_key(),
        Column("revision", Integer, primary_key=True),
        Column("stage", Text, nullable=False),
        Column("due", Double, nullable=False),
        Column("failures", Integer, nullable=False),
    )
    op.create_table(
        "jevfilter_reviews",
        *_key(),
        Column("at", Double, nullable=False),
        Column("reviewer", Text),
        Column("held_until", Double, nullable=False),
    )
    op.create_table(
        "jevfilter_policies",
        Column("label", Text, primary_key=True),
        Column("policy", Text, nullable=False),
    )
    op.create_table(
        "jevfilter_reviewers",
        Column("name", Text, primary_key=True),
        Column("password", Text, nullable=False),
        Column("tenants", Text, nullable=False),
    )
    op.create_table(
        "jevfilter_logins",
        Column("digest", LargeBinary, primary_key=True),
        Column("reviewer", Text, nullable=False),
        Column("expires", Double, nullable=False),
    )
    op.create_table(
        "jevfilter_keys",
        Column("name", Text, primary_key=True),
        Column("digest", LargeBinary),
        Column("tenant", Text, nullable=False),
        Column("per_minute", Double),
        Column("at", Double, nullable=False),
    )
    for table, by, columns in (
        ("items", "time", ["tenant", "at", "id"]),
        ("decisions", "reviewer", ["tenant", "reviewer", "at"]),
        ("outbox", "due", ["stage", "tenant", "due"]),
        ("reviews", "time", ["tenant", "at", "id"]),
        ("reviews", "reviewer", ["tenant", "reviewer"]),
    ):
        op.create_index(f"jevfilter_{table}_by_{by}", f"jevfilter_{table}", columns)
