"""The moderation queue over HTTP: items, their events, reports and appeals."""

from typing import Any

from fastapi import Request, Response

from jevfilter._util.pools import DATABASE, Pool
from jevfilter.core.errors import RejectedError
from jevfilter.services.moderation.audit import ERASED, Audit, Known
from jevfilter.services.moderation.client import ModerationClient
from jevfilter.services.moderation.complaints import register
from jevfilter.services.moderation.details import Complaint, details_in
from jevfilter.services.moderation.items import Item, ModerationEvent, checked_id, digest_of
from jevfilter.services.server import examples, middleware
from jevfilter.services.server.backend import Call
from jevfilter.services.server.errors import ApiError, OwnError, own_shape
from jevfilter.services.server.native import Content, StrictBody

router = middleware.router("moderation queue", own_shape, OwnError)

_complaints = Pool("complaints", 2)
"""They write, so on a locked database they would hold up the routes that read."""


class Submission(Content):
    model_config = middleware.example(id="post-1", text="Lovely ride on Sunday!", author="user-7")

    id: str
    """Yours. Submitting it again is harmless."""
    author: str | None = None
    link: str | None = None
    metadata: dict[str, Any] | None = None
    language: str | None = None
    version: int | None = None
    """Raise it for each edit."""


class Report(StrictBody):
    model_config = middleware.example(id="post-1", reporter="user-9", reason="spam")

    id: str
    reporter: str
    reason: str = ""
    """One that names a rule gives the item that rule's priority."""
    note: str = ""


class Appeal(StrictBody):
    model_config = middleware.example(id="post-1", note="It was a quotation.")

    id: str
    note: str = ""


class Submitted(StrictBody):
    model_config = middleware.example(id="post-1")

    id: str


@router.post("/v1/moderation/items", status_code=202, response_model=Submitted)
async def submit(body: Submission, request: Request) -> Response:
    """Put an item on the moderation queue."""
    call, details = Call.of(request), details_in(vars(body))
    item = Item(body.id, body.text, body.context, body.sources, body.query, details)
    item.images = middleware.images_in(body.images)
    known = await _known(call, item.id)
    answer = known and known.answer(details, digest_of(item.content))
    if isinstance(answer, RejectedError):
        raise answer
    if not answer:
        await _client(call)._put(item)
    return middleware.reply(Submitted(id=item.id), 202)


@router.get(
    "/v1/moderation/items/{id:path}",
    response_model=ModerationEvent,
    responses=examples.shown(examples.EVENT),
)
async def fetch(id: str, request: Request) -> Response:
    """Give an item's latest event. Until it has a verdict, and as a dead letter, it is a 404."""
    known = await _known(Call.of(request), id)
    if not known:
        raise ApiError(404, "no_verdict", "that id has no verdict", retry_after=1)
    if not known.revision:
        raise ApiError(410, *ERASED)
    return middleware.reply(known.revision.event())


@router.post("/v1/moderation/reports", status_code=202, response_model=Submitted)
async def report(body: Report, request: Request) -> Response:
    """Send an item to review for a user. Each reporter counts once, and its action stays."""
    return await _complain(Call.of(request), Complaint.of(kind="report", **vars(body)))


@router.post("/v1/moderation/appeals", status_code=202, response_model=Submitted)
async def appeal(body: Appeal, request: Request) -> Response:
    """Send a blocked item to review for its author, once for each version."""
    return await _complain(Call.of(request), Complaint.of(kind="appeal", **vars(body)))


async def _complain(call: Call, complaint: Complaint) -> Response:
    """One on an item that has no verdict yet follows it through the queue."""
    if not await _complaints.run(register, call.backend.database, call.tenant, complaint):
        await _client(call)._put(complaint)
    return middleware.reply(Submitted(id=complaint.id), 202)


def _client(call: Call) -> ModerationClient:
    return ModerationClient(call.backend.redis, tenant=call.tenant)


async def _known(call: Call, item_id: str) -> Known | None:
    audit = Audit(call.backend.database)
    return (await DATABASE.run(audit.known, call.tenant, [checked_id(item_id)])).get(item_id)
