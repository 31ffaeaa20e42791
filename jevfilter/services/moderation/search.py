"""The index of items' words: FTS5 in SQLite, and a GIN index in PostgreSQL.

Its terms are hashes of the tenant and a word. So both databases match alike, no text is query
syntax, and one tenant's words never slow another's search.
"""

import itertools
import struct
from collections.abc import Collection, Sequence
from typing import Any
from zlib import crc32

from sqlalchemy import (
    ColumnElement,
    Connection,
    column,
    delete,
    literal_column,
    select,
    table,
    text,
)

from jevfilter.services.moderation.database import insert_rows
from jevfilter.services.moderation.schema import WORDS
from jevfilter.text.sketches import search_terms

_MOST_TERMS = 125_000
"""Different words in one text. PostgreSQL takes a megabyte of them."""

_words = table(WORDS, column("tenant"), column("id"), column("words"))
_place: ColumnElement[int] = literal_column("rowid")


def row(tenant: str, item_id: str, content: str) -> tuple[str, str, str]:
    """The id is a term too, by which the row is found again."""
    terms = itertools.islice(search_terms(content), _MOST_TERMS)
    return tenant, item_id, _hashed(tenant, [_id_term(item_id), *terms])


def add(connection: Connection, rows: Sequence[tuple[str, str, str]]) -> None:
    insert_rows(connection, _words, rows)


def remove(connection: Connection, tenant: str, ids: Collection[str]) -> None:
    if ids:
        matches = _matching(connection, _hashed(tenant, list(map(_id_term, ids))), "OR")
        connection.execute(
            delete(_words).where(matches, _words.c.tenant == tenant, _words.c.id.in_(ids))
        )


def find(
    connection: Connection, tenant: str, query: str, count: int, before: int | None = None
) -> list[tuple[int, str]]:
    """Give the place and id of the latest texts with all of the query's words."""
    if not (terms := search_terms(query)):
        return []
    matches = _matching(connection, _hashed(tenant, list(terms)), "AND")
    found = select(_place, _words.c.id).where(matches, _words.c.tenant == tenant)
    found = found if before is None else found.where(_place < before)
    if connection.dialect.name != "sqlite":  # The best plan depends on how common the words are.
        connection.exec_driver_sql("SET LOCAL plan_cache_mode = force_custom_plan")
    return [
        (row[0], row[1]) for row in connection.execute(found.order_by(_place.desc()).limit(count))
    ]


def _id_term(item_id: str) -> bytes:
    return f"\0{item_id}".encode()


def _hashed(tenant: str, terms: Sequence[bytes]) -> str:
    hashes = map(crc32, terms, itertools.repeat(crc32(tenant.encode())))
    return struct.pack(f"<{len(terms)}I", *hashes).hex(" ", 4)


def _matching(connection: Connection, terms: str, joint: str) -> Any:
    if connection.dialect.name == "sqlite":
        return text(f"{WORDS} MATCH :terms").bindparams(terms=terms.replace(" ", f" {joint} "))
    joined = terms.replace(" ", "&" if joint == "AND" else "|")
    return text("words @@ CAST(:terms AS tsquery)").bindparams(terms=joined)
