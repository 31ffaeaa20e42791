"""OpenAI's moderation endpoint."""

from typing import Annotated, Any, Literal

from fastapi import Request, Response
from pydantic import Field

from jevfilter.core.errors import NotJudgedError
from jevfilter.core.image import Image
from jevfilter.core.verdicts import ModerationVerdict
from jevfilter.pipeline.decide import rule_action
from jevfilter.policy import ModerationPolicy
from jevfilter.services.server import middleware
from jevfilter.services.server.backend import MAX_TEXTS, Call
from jevfilter.services.server.errors import ApiError

CATEGORIES = (
    *("harassment", "harassment/threatening", "hate", "hate/threatening"),
    *("illicit", "illicit/violent", "self-harm", "self-harm/instructions", "self-harm/intent"),
    *("sexual", "sexual/minors", "violence", "violence/graphic"),
)

_TYPES = {401: "authentication_error", 429: "rate_limit_error"}


def _shape(error: ApiError) -> tuple[int, object]:
    status = 400 if error.status == 422 else error.status
    kind = _TYPES.get(status, "invalid_request_error" if status < 500 else "server_error")
    code = "invalid_api_key" if status == 401 else error.code
    return status, {"error": {"message": error.message, "type": kind, "param": None, "code": code}}


class OpenAiProblem(middleware.Reply):
    message: str
    type: str
    param: None
    code: str


class OpenAiError(middleware.Reply):
    error: OpenAiProblem


router = middleware.router("OpenAI", _shape, OpenAiError)


class ImageUrl(middleware.Body):
    url: str
    """A data URL. No other is fetched."""


class Block(middleware.Body):
    type: Literal["text", "image_url"]
    text: str | None = None
    image_url: ImageUrl | None = None


class Moderation(middleware.Body):
    model_config = middleware.example(input=["Lovely ride on Sunday!"])

    model: str | None = None
    """Any name. The server's judge answers."""

    input: str | middleware.Texts | Annotated[list[Block], Field(max_length=MAX_TEXTS)]
    """A list of strings gets a result for each. A list of blocks is one post, with its images."""


class ModerationResult(middleware.Reply):
    flagged: bool
    """Whether the action is review or block."""
    categories: dict[str, bool]
    category_scores: dict[str, float]
    category_applied_input_types: dict[str, list[str]]
    jevfilter: dict[str, Any]
    """Our own verdict."""


class Moderated(middleware.Reply):
    model_config = middleware.example(
        id="modr-1",
        model="safety@0123456789ab",
        results=[
            {"flagged": False, "categories": {"hate": False}, "category_scores": {"hate": 0.01}}
            | {"category_applied_input_types": {"hate": ["text"]}, "jevfilter": {"action": "allow"}}
        ],
    )

    id: str
    model: str
    results: list[ModerationResult]


@router.post("/v1/moderations", response_model=Moderated)
async def moderations(body: Moderation, request: Request) -> Response:
    """Moderate texts under the tenant's policy. Each category is the rule of that name.

    A category that the policy does not ask about has an empty `category_applied_input_types`.
    Its `false` and its 0 then say nothing about the text.
    """
    call, (texts, images) = Call.of(request), _content(body)
    await call.reserve(len(texts))
    moderator = call.moderator()
    if images:
        verdicts = [await moderator.amoderate(texts[0], images=images, tenant=call.tenant)]
    else:
        verdicts = await moderator.amoderate_many(texts, tenant=call.tenant)
    results = [_result(moderator.policy.for_moderation(), one, bool(images)) for one in verdicts]
    name = f"modr-{middleware.new_id()}"
    return middleware.reply({"id": name, "model": moderator.policy.label, "results": results})


def _content(body: Moderation) -> tuple[list[str], tuple[Image, ...]]:
    given = [body.input] if isinstance(body.input, str) else body.input
    if not (blocks := [part for part in given if isinstance(part, Block)]):
        return [part for part in given if isinstance(part, str)], ()
    if any(getattr(block, block.type) is None for block in blocks):
        raise ApiError(400, "invalid", "a block lacks the field that its `type` names")
    text = "\n".join(block.text for block in blocks if block.text is not None)
    return [text], middleware.images_in(block.image_url.url for block in blocks if block.image_url)


def _result(
    table: ModerationPolicy, verdict: ModerationVerdict, has_images: bool
) -> dict[str, Any]:
    if (failure := verdict.not_judged) and not verdict.fired:  # What a part has earned stands.
        raise NotJudgedError(failure)
    results, names = verdict.rules, dict.fromkeys([*CATEGORIES, *verdict.rules])
    fitted = table.rules_for(verdict.fingerprint).items()
    rules = {name: rule for name, rule in fitted if results[name].confidence is not None}
    read = {
        n: ["text", "image"] if has_images and not results[n].not_judged else ["text"]
        for n in rules
    }
    return {
        "flagged": verdict.action != "allow",
        "categories": {
            n: n in rules and rule_action(rules[n], results[n]) != "allow" for n in names
        },
        "category_scores": {n: results[n].confidence if n in rules else 0.0 for n in names},
        "category_applied_input_types": {n: read.get(n, []) for n in names},
        "jevfilter": verdict.summary(),
    }
