"""A reviewer's calls: the queue, decisions, waves and undo."""

import time
from typing import Annotated, Any, Literal

from fastapi import Request, Response
from pydantic import Field
from sqlalchemy import Row

from jevfilter.judges.images import media_type
from jevfilter.services.moderation.audit import Audit
from jevfilter.services.moderation.details import MAX_NOTE_CHARACTERS, Name, storable
from jevfilter.services.moderation.holds import MAX_COUNTED
from jevfilter.services.moderation.lookups import WAVE, Lookups
from jevfilter.services.moderation.reviews import Action, NotHeldError, Why
from jevfilter.services.server import middleware
from jevfilter.services.server.console import views
from jevfilter.services.server.console.session import ForTenant, Session, new_router
from jevfilter.services.server.errors import ApiError

router = new_router()

_CHANGED = "that item has changed, or is with somebody else"


class Reasoned(ForTenant):
    reason: Name | None = None
    note: str = Field(default="", max_length=MAX_NOTE_CHARACTERS)

    @property
    def why(self) -> Why:
        return Why(self.reason, storable(self.note.strip()) or None)


class Move(Reasoned):
    do: Literal["look", "allow", "block", "skip", "undo"]
    id: Name | None = None
    revision: int | None = None
    batch: str | None = None
    filters: dict[Literal["rule", "channel", "language"], Name] = Field(default_factory=dict)
    hold: bool = True
    """False while the page shows something else than the queue."""


class One(ForTenant):
    id: Name


class Several(Reasoned):
    action: Action
    seen: Annotated[dict[Name, int], Field(min_length=1, max_length=WAVE)]
    """Each item's revision, as the reviewer saw it."""
    wave_of: Name | None = None


@router.post("/review/desk")
def desk(body: Move, request: Request) -> Response:
    """Make a move, and give what the reviewer then has before them."""
    session = Session.of(request, body.tenant)
    reviews, reviewer = session.reviews, session.reviewer
    try:
        if body.do == "undo":
            reviews.undo(body.batch)
        elif body.do == "skip":
            reviews.skip(body.id or "")
        elif body.do != "look":
            reviews.decide(body.id or "", body.do, body.revision, body.why)
    except NotHeldError:
        why = "that can no longer be undone" if body.do == "undo" else _CHANGED
        raise ApiError(409, "not_held", why) from None
    last = reviews.undoable()
    state: dict[str, Any] = {"reviewer": reviewer.name, "role": reviewer.role}
    state |= {
        "tenants": reviewer.tenants,
        "tenant": session.tenant,
        "undo": last and last._asdict(),
    }
    if not body.hold:
        reviews.leave()
        return middleware.reply(state)
    found = reviews.assignment({str(name): value for name, value in body.filters.items()})
    with session.database.reading() as connection:
        state["item"] = found.item and views.shown(Lookups(connection, session.tenant), found.item)
    state |= {"count": min(found.count, MAX_COUNTED), "more": found.count > MAX_COUNTED}
    state |= {"waiting": [_queued(row) for row in found.waiting], "choices": reviews.choices()}
    return middleware.reply(state)


@router.post("/review/wave")
def wave(body: One, request: Request) -> Response:
    """Preview the posts that one decision would cover."""
    session = Session.of(request, body.tenant)
    with session.database.reading() as connection:
        lookups = Lookups(connection, session.tenant)
        name = _wave_of(session, lookups, body.id)
        posts = [views.listed(row, 2000) for row in lookups.wave(name, body.id)]
        return middleware.reply({"posts": posts, "more": lookups.wave_size(name) > WAVE})


@router.post("/review/images")
def images(body: One, request: Request) -> Response:
    """Of the item that is held, or for a lead of any. One with too many pixels is left out."""
    session = Session.of(request, body.tenant)
    with session.database.reading() as connection:
        lookups = Lookups(connection, session.tenant)
        rows, is_held = lookups.by_ids([body.id]), session.reviews.holds(lookups.waiting(body.id))
    if not (rows and (is_held or session.is_lead)):
        raise ApiError(409, "not_held", _CHANGED)
    found = Audit(session.database).images(session.tenant, body.id, rows[0].version)
    shown = [
        None if getattr(media_type(i), "cause", "") == "too_long" else i._base64 for i in found
    ]
    return middleware.reply({"images": shown})


@router.post("/review/decide")
def decide(body: Several, request: Request) -> Response:
    """On a wave's posts, or for a lead on any."""
    session, name = Session.of(request, body.tenant, lead=not body.wave_of), None
    if body.wave_of:
        with session.database.reading() as connection:
            name = _wave_of(session, Lookups(connection, session.tenant), body.wave_of)
    if not (count := session.reviews.decide_many(body.seen, body.action, body.why, wave=name)):
        raise ApiError(409, "not_held", _CHANGED)
    return middleware.reply({"count": count})


def _wave_of(session: Session, lookups: Lookups, item_id: str) -> str:
    """Only that of the item which the reviewer holds."""
    waiting = lookups.waiting(item_id)
    if not (waiting and waiting.wave and session.reviews.holds(waiting)):
        raise ApiError(409, "not_held", _CHANGED)
    return str(waiting.wave)


def _queued(row: Row[Any]) -> dict[str, Any]:
    now = time.time()
    own = {name: getattr(row, name) for name in ("id", "rule", "cause", "severity", "reports")}
    own |= {"seconds": now - row.at, "appeal": row.appealed is not None}
    return own | {"holder": row.reviewer if row.held_until > now else None}
