"""A lead's calls: search, any item, and the overview."""

import time
from typing import Annotated, Literal

from fastapi import Request, Response
from pydantic import Field

from jevfilter.services.moderation.details import Name
from jevfilter.services.moderation.items import is_id
from jevfilter.services.moderation.lookups import PAGE, Lookups
from jevfilter.services.moderation.overview import overview
from jevfilter.services.server import middleware
from jevfilter.services.server.console import views
from jevfilter.services.server.console.desk import One
from jevfilter.services.server.console.session import ForTenant, Session, new_router
from jevfilter.services.server.errors import ApiError

router = new_router()


class Search(ForTenant):
    by: Literal["words", "author", "id"] = "words"
    query: str = Field(default="", max_length=500)
    """If it is empty, the latest items."""
    before: Annotated[int, Field(ge=0, lt=2**62)] | tuple[float, Name] | None = None


class Period(ForTenant):
    days: Literal[1, 7, 30] = 7
    utc_offset: int = Field(default=0, ge=-86400, le=86400)
    """In seconds, so that a day's bar starts at the reader's midnight."""


@router.post("/review/search")
def search(body: Search, request: Request) -> Response:
    session, query, before = (
        Session.of(request, body.tenant, lead=True),
        body.query.strip(),
        body.before,
    )
    with session.database.reading() as connection:
        lookups = Lookups(connection, session.tenant)
        if query and body.by == "words":
            rows, before = lookups.by_words(query, before if isinstance(before, int) else None)
        elif query and (body.by == "id" or not is_id(query)):
            rows, before = lookups.by_ids(list(filter(is_id, [body.query, query]))), None
        else:
            rows = lookups.latest(
                query or None, PAGE, before if isinstance(before, tuple) else None
            )
            before = (rows[-1].at, rows[-1].id) if len(rows) == PAGE else None
    return middleware.reply({"items": list(map(views.listed, rows)), "before": before})


@router.post("/review/item")
def item(body: One, request: Request) -> Response:
    session = Session.of(request, body.tenant, lead=True)
    with session.database.reading() as connection:
        lookups = Lookups(connection, session.tenant)
        if not (rows := lookups.by_ids([body.id])):
            raise ApiError(404, "no_verdict", "there is no such item")
        return middleware.reply(views.shown(lookups, rows[0]))


@router.post("/review/overview")
def figures(body: Period, request: Request) -> Response:
    session = Session.of(request, body.tenant, lead=True)
    step = 3600 if body.days == 1 else 86400
    end = ((time.time() + body.utc_offset) // step + 1) * step - body.utc_offset
    return middleware.reply(
        overview(session.database, session.tenant, end - body.days * 86400, step)
    )
