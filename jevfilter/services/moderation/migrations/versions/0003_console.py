"""Add details, edits, complaints, priorities, waves, roles and the search index."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, LargeBinary, Row, Text, text

from jevfilter.core.verdicts import ModerationVerdict
from jevfilter.policy import Policy
from jevfilter.policy.rules import TRUSTED
from jevfilter.services.moderation import search, triage

revision = "3"
down_revision = "2"

_PAGE = 1000


def _texts(*names: str) -> list[Column[Any]]:
    return [Column(name, Text) for name in names]


def _key(*more: str) -> list[Column[Any]]:
    own = [Column(name, Text, primary_key=True) for name in ("tenant", "id", *more)]
    return [
        *own,
        Column("version", BigInteger, primary_key=True),
        Column("at", Double, nullable=False),
    ]


def _new_for_a_version() -> list[Column[Any]]:
    first = Column("first_revision", Integer, server_default="0")
    return [Column("details", Text), Column("is_burst", Boolean), first]


def upgrade() -> None:
    added = {
        "items": [
            *_new_for_a_version(),
            Column("version", BigInteger, nullable=False, server_default="1"),
            *_texts("author", "wave", "decided"),
        ],
        "decisions": [*_texts("reason", "note", "batch", "waited"), Column("appeal", Boolean)],
        "reviews": [
            *_texts("holder", "severity", "cause", "rule", "channel", "language", "wave"),
            *_texts("appealed", "skipped_by"),
            Column("due", Double),
            Column("reports", Integer),
        ],
        "reviewers": [Column("role", Text, nullable=False, server_default="reviewer")],
    }
    for table, columns in added.items():
        for column in columns:
            op.add_column(f"jevfilter_{table}", column)
    op.create_table(
        "jevfilter_versions",
        *_key(),
        *_texts("entry", "content", "verdict", "shadow", "action"),
        Column("digest", LargeBinary),
        Column("weight", Double),
        *_new_for_a_version(),
    )
    op.create_table("jevfilter_complaints", *_key("reporter"), *_texts("reason", "note"))
    op.execute(
        "UPDATE jevfilter_items AS i SET decided = (SELECT action FROM jevfilter_decisions d WHERE "
        "(d.tenant, d.id, d.revision, d.kind) = (i.tenant, i.id, i.revision, 'decision')) "
        "WHERE revision > 0"
    )
    _triage()
    _index_words()
    for table, by, names, where in (
        ("items", "author", ["author", "at", "id"], "author IS NOT NULL"),
        ("items", "wave", ["wave"], "wave IS NOT NULL AND decided IS NULL"),
        ("versions", "time", ["at", "id"], None),
        ("complaints", "reporter", ["reporter"], None),
        ("reviews", "due", ["due", "id"], None),
        *(("reviews", n, [n, "due", "id"], None) for n in ("rule", "channel", "language", "wave")),
    ):
        only = text(where) if where else None
        op.create_index(
            f"jevfilter_{table}_by_{by}",
            f"jevfilter_{table}",
            ["tenant", *names],
            sqlite_where=only,
            postgresql_where=only,
        )


def _pages(query: str) -> Iterator[Sequence[Row[Any]]]:
    after = {"tenant": "", "id": ""}
    page = text(f"{query} WHERE (tenant, id) > (:tenant, :id) ORDER BY tenant, id LIMIT {_PAGE}")
    while rows := op.get_bind().execute(page, after).all():
        yield rows
        after = {"tenant": rows[-1].tenant, "id": rows[-1].id}


def _triage() -> None:
    """Put what is waiting in order of priority."""
    stored = op.get_bind().execute(text("SELECT label, policy FROM jevfilter_policies")).all()
    policies = {label: Policy.model_validate_json(own, context=TRUSTED) for label, own in stored}
    update = text(
        "UPDATE jevfilter_reviews SET due = :due, severity = :severity, cause = :cause, "
        "rule = :rule, language = :language, reports = 0, reviewer = NULL, held_until = 0 "
        "WHERE tenant = :tenant AND id = :id"
    )
    waiting = "jevfilter_reviews r JOIN jevfilter_items USING (tenant, id)"
    for rows in _pages(f"SELECT tenant, id, r.at, verdict, content FROM {waiting}"):
        values = []
        for row in rows:
            verdict = ModerationVerdict.model_validate_json(row.verdict)
            rule, severity = triage.gravest(policies.get(verdict.policy), verdict)
            values.append(
                {"tenant": row.tenant, "id": row.id, "rule": rule, "severity": severity}
                | {"cause": "verdict" if verdict.action == "review" else "sample"}
                | {"due": triage.due(row.at, severity), "language": triage.language(_text(row))}
            )
        op.get_bind().execute(update, values)


def _index_words() -> None:
    if (connection := op.get_bind()).dialect.name == "sqlite":
        op.execute(
            "CREATE VIRTUAL TABLE jevfilter_words USING "
            "fts5(tenant UNINDEXED, id UNINDEXED, words, detail = none, columnsize = 0)"
        )
    else:
        op.execute(
            "CREATE TABLE jevfilter_words (rowid bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, "
            "tenant text NOT NULL, id text NOT NULL, words tsvector NOT NULL)"
        )
    for rows in _pages("SELECT tenant, id, content FROM jevfilter_items"):
        search.add(connection, [search.row(r.tenant, r.id, _text(r)) for r in rows if r.content])
    if connection.dialect.name != "sqlite":
        op.execute(
            "CREATE INDEX jevfilter_words_by_word ON jevfilter_words USING gin (words) "
            "WITH (gin_pending_list_limit = 256)"  # Each search reads all that is pending.
        )


def _text(row: Row[Any]) -> str:
    return str(json.loads(row.content)[0]) if row.content else ""
