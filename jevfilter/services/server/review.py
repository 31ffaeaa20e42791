"""The review page, and the calls that it makes. They are not a public API."""

import time
from importlib.resources import files
from typing import Any, Literal

from fastapi import APIRouter, HTTPException, Request, Response
from pydantic import Field
from sqlalchemy import Row

from jevfilter.core.verdicts import ModerationVerdict
from jevfilter.services.moderation.accounts import LOGIN_SECONDS, Accounts, Reviewer
from jevfilter.services.moderation.audit import Audit
from jevfilter.services.moderation.database import Database, DuplicateError
from jevfilter.services.moderation.items import Item, checked_id
from jevfilter.services.moderation.reviews import MAX_COUNTED, NotHeldError, Reviews
from jevfilter.services.server import bodies, logins, middleware
from jevfilter.services.server.backend import Backend
from jevfilter.services.server.errors import ApiError, OwnError, own_shape

COOKIE = "jevfilter_review"
DEVICE_COOKIE = "jevfilter_device"

_MAX_BODY_BYTES = 10_000
_DEVICE_SECONDS = 365 * 86400
_FILES = {"": "text/html", "page.css": "text/css", "page.js": "text/javascript"}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
        "img-src data:; form-action 'none'; base-uri 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


async def _from_the_page(
    backend: Backend, request: Request, handler: middleware.Handler
) -> Response:
    """No form can send this header, and no other site's script may without our leave."""
    site = request.headers.get("sec-fetch-site", "same-origin")
    if "x-jevfilter-review" not in request.headers or site != "same-origin":
        raise ApiError(403, "cross_site", "only the review page may call this")
    response = await handler(request, await bodies.read(request, _MAX_BODY_BYTES))
    response.headers.update(_HEADERS)
    return response


router = middleware.router("review", own_shape, OwnError, _from_the_page)
page = APIRouter()


class Login(middleware.Body):
    name: str = Field(max_length=100)
    password: str = Field(max_length=1000)


class Move(middleware.Body):
    do: Literal["look", "allow", "block", "skip", "undo"]
    tenant: str | None = None
    id: str | None = None


@page.get("/review/{name:path}")
async def file(name: str) -> Response:
    if name not in _FILES:
        raise HTTPException(404)
    data = (files(__package__) / "static" / (name or "page.html")).read_bytes()
    return Response(data, headers=_HEADERS, media_type=_FILES[name])


@router.post("/review/login")
async def log_in(body: Login, request: Request) -> Response:
    backend: Backend = request.app.state.backend
    token, device = await logins.log_in(
        Accounts(backend.database),
        backend.logins,
        body.name,
        body.password,
        host=request.client.host if request.client else "",
        device=request.cookies.get(DEVICE_COOKIE, ""),
    )
    response = middleware.reply({})
    is_https = request.headers.get("origin", "").startswith("https:")
    # With no path, the browser keeps it to the page's folder, wherever a proxy has put that.
    for cookie in ((COOKIE, token, LOGIN_SECONDS), (DEVICE_COOKIE, device, _DEVICE_SECONDS)):
        response.set_cookie(*cookie, path=None, secure=is_https, httponly=True, samesite="strict")
    return response


@router.post("/review/logout")
def log_out(request: Request) -> Response:
    database, reviewer = _logged_in(request)
    for tenant in reviewer.tenants:
        Reviews(database, tenant, reviewer.name).leave()
    Accounts(database).log_out(request.cookies[COOKIE])
    response = middleware.reply({})
    response.set_cookie(COOKIE, max_age=0, path=None)
    return response


@router.post("/review/desk")
def desk(body: Move, request: Request) -> Response:
    """Make a move, and give what the reviewer then has before them."""
    database, reviewer = _logged_in(request)
    tenant = body.tenant or reviewer.tenants[0]
    if tenant not in reviewer.tenants:
        raise ApiError(403, "other_tenant", "you do not review for that tenant")
    reviews = Reviews(database, tenant, reviewer.name)
    try:
        if body.do == "undo":
            reviews.undo()
        elif body.do == "skip":
            reviews.skip(checked_id(body.id or ""))
        elif body.do != "look":
            reviews.decide(checked_id(body.id or ""), body.do)
    except (NotHeldError, DuplicateError):
        why = "there is nothing to undo" if body.do == "undo" else "that item is no longer yours"
        raise ApiError(409, "not_held", why) from None
    found = reviews.assignment()
    return middleware.reply(
        {"reviewer": reviewer.name, "tenants": reviewer.tenants, "tenant": tenant}
        | {"count": min(found.count, MAX_COUNTED), "more": found.count > MAX_COUNTED}
        | {"waiting": [_listed(row) for row in found.waiting]}
        | {"item": found.item and _shown(found.item, Audit(database))}
    )


def _logged_in(request: Request) -> tuple[Database, Reviewer]:
    database: Database = request.app.state.backend.database
    if not (reviewer := Accounts(database).reviewer(request.cookies.get(COOKIE, ""))):
        raise ApiError(401, "no_login", "log in")
    return database, reviewer


def _listed(row: Row[Any]) -> dict[str, Any]:
    verdict, now = ModerationVerdict.model_validate_json(row.verdict), time.time()
    doubt = verdict.rule if verdict.judged else "not judged"
    reason = doubt if row.action == "review" else "sample"
    holder = row.reviewer if row.held_until > now else None
    return {"id": row.id, "seconds": now - row.at, "reason": reason, "holder": holder}


def _shown(row: Row[Any], audit: Audit) -> dict[str, Any]:
    verdict = ModerationVerdict.model_validate_json(row.verdict)
    policy = audit.policy(verdict.policy)
    is_answered = any(result.confidence is not None for result in verdict.rules.values())
    fingerprint = verdict.fingerprint if is_answered else None
    rules = policy.for_moderation().rules_for(fingerprint) if policy else {}
    shown: dict[str, Any] = {"id": row.id, "weight": row.weight, "verdict": verdict, "parts": None}
    shown["rules"] = {
        name: rule.model_dump(include={"question", "action", "review_threshold"})
        for name, rule in rules.items()
    }
    if row.content:
        item, span = Item.stored(row.id, row.content), verdict.span if verdict.fired else None
        start, end = (span.start, span.end) if span else (0, 0)
        # Cut here, since JavaScript counts characters in another way.
        parts = item.text[:start], item.text[start:end], item.text[end:]
        shown |= {
            "parts": parts,
            "context": item.context or item.query,
            "sources": item.sources or (),
        }
    return shown
