"""Finds a tenant's items for the console. Each query follows an index, and has a limit."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Row, Select, func, select, tuple_

from jevfilter.services.moderation import search
from jevfilter.services.moderation.schema import items, reviews

PAGE = 20
WAVE = 200
"""The most posts that are previewed, and so decided, at once."""

_Rows = Sequence[Row[Any]]


@dataclass
class Lookups:
    connection: Connection
    tenant: str

    def by_ids(self, ids: Sequence[str]) -> _Rows:
        """In that order, less any that were erased."""
        found = {row.id: row for row in self._all(self._items.where(items.c.id.in_(ids)))}
        return [found[item_id] for item_id in dict.fromkeys(ids) if item_id in found]

    def latest(
        self, author: str | None, count: int, before: tuple[float, str] | None = None
    ) -> _Rows:
        query = self._items if author is None else self._items.where(items.c.author == author)
        query = query.where(tuple_(items.c.at, items.c.id) < before) if before else query
        return self._all(query.order_by(items.c.at.desc(), items.c.id.desc()).limit(count))

    def by_words(self, words: str, before: int | None) -> tuple[_Rows, int | None]:
        """Also give the `before` of the next page, if there may be one."""
        found = search.find(self.connection, self.tenant, words, PAGE, before)
        rows = self.by_ids([item_id for _, item_id in found])
        return rows, found[-1][0] if len(found) == PAGE else None

    def waiting(self, item_id: str) -> Row[Any] | None:
        query = select(reviews).where(reviews.c.tenant == self.tenant, reviews.c.id == item_id)
        return self.connection.execute(query).first()

    def wave_size(self, wave: str) -> int:
        """Its posts that nobody has decided, counted to just past `WAVE`."""
        some = self._undecided(wave).limit(WAVE + 1).subquery()
        return self.connection.scalar(select(func.count()).select_from(some)) or 0

    def wave(self, wave: str, first: str) -> _Rows:
        """That post, and then the undecided ones, of which those that wait come first."""
        waiting = select(reviews.c.id).where(
            reviews.c.tenant == self.tenant, reviews.c.wave == wave
        )
        ids = [first]
        for query in (waiting.order_by(reviews.c.due, reviews.c.id), self._undecided(wave)):
            ids += self.connection.scalars(query.limit(WAVE))
        return [row for row in self.by_ids(ids) if row.id == first or not row.decided][:WAVE]

    def _undecided(self, wave: str) -> Select[Any]:
        own = items.c.tenant == self.tenant, items.c.wave == wave, items.c.decided.is_(None)
        return select(items.c.id).where(*own)

    @property
    def _items(self) -> Select[*tuple[Any, ...]]:
        return select(items).where(items.c.tenant == self.tenant, items.c.verdict.is_not(None))

    def _all(self, query: Select[*tuple[Any, ...]]) -> _Rows:
        return self.connection.execute(query).all()
