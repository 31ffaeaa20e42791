"""The console's files, logging in and out, and who may call what."""

import functools
from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import PurePath

from fastapi import APIRouter, HTTPException, Request, Response
from pydantic import Field

from jevfilter.services.moderation.accounts import LOGIN_SECONDS, Accounts, Reviewer, token_digest
from jevfilter.services.moderation.database import Database
from jevfilter.services.moderation.reviews import Reviews
from jevfilter.services.server import bodies, middleware
from jevfilter.services.server.backend import Backend, Call
from jevfilter.services.server.console import logins
from jevfilter.services.server.errors import ApiError, OwnError, own_shape

COOKIE = "jevfilter_review"
DEVICE_COOKIE = "jevfilter_device"

_MAX_BODY_BYTES = 1_000_000
_DEVICE_SECONDS = 365 * 86400
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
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
        raise ApiError(403, "cross_site", "only the console may call this")
    reservation = backend.load.enter(("console", _address(request)))
    try:
        request.scope["jevfilter.call"] = Call(backend, "", reservation)
        count = functools.partial(backend.load.receive, reservation)
        response = await handler(request, await bodies.read(request, _MAX_BODY_BYTES, count))
    finally:
        backend.load.leave(reservation)
    response.headers.update(_HEADERS)
    return response


def new_router() -> APIRouter:
    return middleware.router("console", own_shape, OwnError, _from_the_page)


router = new_router()
page = APIRouter()


class ForTenant(middleware.Body):
    tenant: str | None = None
    """By default, the reviewer's first."""


@dataclass(frozen=True)
class Session:
    database: Database
    reviewer: Reviewer
    tenant: str
    login: str

    @classmethod
    def of(cls, request: Request, tenant: str | None = None, *, lead: bool = False) -> "Session":
        """It reads the database."""
        database, token = Call.of(request).backend.database, request.cookies.get(COOKIE, "")
        if not (reviewer := Accounts(database).reviewer(token)):
            raise ApiError(401, "no_login", "log in")
        if tenant and tenant not in reviewer.tenants:
            raise ApiError(403, "other_tenant", "you do not review for that tenant")
        session = cls(
            database, reviewer, tenant or reviewer.tenants[0], token_digest(token).hex()[:16]
        )
        if lead and not session.is_lead:
            raise ApiError(403, "not_lead", "only a lead may do that")
        return session

    @property
    def is_lead(self) -> bool:
        return self.reviewer.role == "lead"

    @property
    def reviews(self) -> Reviews:
        return Reviews(self.database, self.tenant, self.reviewer.name, self.login)


class Login(middleware.Body):
    name: str = Field(max_length=100)
    password: str = Field(max_length=1000)


@page.get("/review/{name:path}")
async def file(name: str) -> Response:
    name = name or "page.html"
    if name not in _files():
        raise HTTPException(404)
    return Response(_files()[name], headers=_HEADERS, media_type=_TYPES[PurePath(name).suffix])


@functools.cache
def _files() -> dict[str, bytes]:
    found = (files(__package__) / "static").iterdir()
    return {one.name: one.read_bytes() for one in found if PurePath(one.name).suffix in _TYPES}


@router.post("/review/login")
async def log_in(body: Login, request: Request) -> Response:
    backend = Call.of(request).backend
    token, device = await logins.log_in(
        Accounts(backend.database),
        backend.logins,
        body.name,
        body.password,
        host=_address(request),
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
    session = Session.of(request)
    for tenant in session.reviewer.tenants:
        replace(session, tenant=tenant).reviews.leave()
    Accounts(session.database).log_out(request.cookies[COOKIE])
    response = middleware.reply({})
    response.set_cookie(COOKIE, max_age=0, path=None)
    return response


def _address(request: Request) -> str:
    return request.client.host if request.client else ""
