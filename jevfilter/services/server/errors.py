"""Why a request fails, and how each dialect says so."""

import json
import logging
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fastapi import Response
from pydantic import BaseModel, ValidationError

from jevfilter.core.errors import JevFilterError, NotJudgedError, RejectedError

logger = logging.getLogger("jevfilter")

_MOST_PROBLEMS = 20
_NOT_JUDGED = dict.fromkeys(("too_long", "bad_input", "unreadable", "abstained"), 400) | {
    "overloaded": 429
}
"""Any other cause is a 503, which every client retries."""

_REJECTED = {"too_large": 413, "conflict": 409, "erased": 409, "not_blocked": 409}


class ApiError(Exception):
    """`code` is one word for programs. `message` holds none of the user's text."""

    def __init__(
        self,
        status: int,
        code: str,
        message: str,
        *,
        retry_after: float | None = None,
        problems: Sequence[Mapping[str, Any]] = (),
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.message = message
        self.retry_after = 1 if retry_after is None and status in {429, 503} else retry_after
        self.problems = problems


Shape = Callable[[ApiError], tuple[int, object]]
"""Gives the status and the body in one dialect."""


def invalid(problems: Sequence[Mapping[str, Any]]) -> ApiError:
    """From pydantic's errors, without the input that they quote."""
    shown = [
        {"loc": ["body", *(p if isinstance(p, int) else p[:100] for p in problem["loc"])]}
        | {"msg": problem["msg"].removeprefix("Value error, ")[:300], "type": problem["type"]}
        for problem in problems[:_MOST_PROBLEMS]
    ]
    lines = (f"{'.'.join(map(str, p['loc'][1:])) or 'body'}: {p['msg']}" for p in shown)
    return ApiError(422, "invalid", "; ".join(lines), problems=shown)


def api_error(error: Exception) -> ApiError:
    if isinstance(error, ApiError):
        return error
    if isinstance(error, ValidationError):
        return invalid(error.errors())
    if isinstance(error, NotJudgedError):
        outcome = error.outcome
        status = _NOT_JUDGED.get(outcome.cause, 503)
        if status == 503:  # The message may name our own servers, so it is for the log.
            logger.warning("A request failed", extra={"reason": str(error)})
            return ApiError(503, outcome.cause, f"not judged ({outcome.cause}). Try again")
        return ApiError(status, outcome.cause, outcome.message)
    if isinstance(error, RejectedError):
        return ApiError(_REJECTED.get(error.cause, 400), error.cause, error.message)
    if isinstance(error, JevFilterError):
        logger.error("A request failed", extra={"reason": str(error)})
        return ApiError(503, "misconfigured", "the server is wrongly set up. See its log")
    logger.error("A request failed", extra={"reason": type(error).__name__})
    logger.debug("That was", exc_info=error)
    return ApiError(500, "error", "the server failed")


def respond(error: ApiError, shape: Shape) -> Response:
    status, body = shape(error)
    headers = {"Retry-After": str(math.ceil(error.retry_after))} if error.retry_after else {}
    if status == 401:
        headers["WWW-Authenticate"] = "Bearer"
    return Response(json.dumps(body), status, headers, "application/json")


class Problem(BaseModel):
    code: str
    message: str


class OwnError(BaseModel):
    error: Problem


def own_shape(error: ApiError) -> tuple[int, object]:
    return error.status, {"error": {"code": error.code, "message": error.message}}
