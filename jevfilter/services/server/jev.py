"""Jev's endpoint, and the list of models, which serves OpenAI's clients too."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple

from fastapi import Request, Response
from pydantic import Field, ValidationError

from jevfilter.core import questions as ours
from jevfilter.core.answers import Answer, NotJudged
from jevfilter.core.errors import NotJudgedError
from jevfilter.core.image import Image
from jevfilter.judges.images import MAX_IMAGES
from jevfilter.judges.jev_format import MAX_LEVELS
from jevfilter.pipeline.passages import estimate_tokens
from jevfilter.services.server import middleware
from jevfilter.services.server.backend import Call
from jevfilter.services.server.errors import ApiError, invalid

MAX_QUESTIONS = 256
MAX_OPTIONS = 255

# For questions that come without instructions.
IS_IT_TRUE = "Is it true?"
WHICH_OPTION = "Which fits best?"
WHICH_LEVEL = "Which level fits best?"

_MODEL = {"name": "jevfilter", "description": "This server's judge.", "release_date": "2026-12-25"}
_AS_OPENAI = {"id": _MODEL["name"], "object": "model", "created": 0, "owned_by": "jevfilter"}
_MODELS = {"models": [_MODEL], "object": "list", "data": [_AS_OPENAI]}
_TYPES = {"too_long": "max_tokens_exceeded", "too_large": "max_tokens_exceeded"}
_STATUS_TYPES = {401: "authentication_error", 403: "authentication_error", 429: "rate_limit_error"}

_Text = str | dict[str, Any] | list[Any]


def _shape(error: ApiError) -> tuple[int, object]:
    if error.problems:
        return error.status, {"detail": error.problems}
    usual = _STATUS_TYPES.get(
        error.status, "api_usage_error" if error.status < 500 else "api_error"
    )
    kind = _TYPES.get(error.code, usual)
    return error.status, {"detail": {"error_type": kind, "message": error.message}}


class JevProblem(middleware.Reply):
    error_type: str
    message: str


class JevError(middleware.Reply):
    detail: JevProblem | list[dict[str, Any]]
    """A list for a body that is not valid."""


router = middleware.router("Jev", _shape, JevError)


class Sides(middleware.Body):
    true: _Text | None = None
    false: _Text | None = None


class Noul(middleware.Body):
    type: Literal["noul"]
    instructions: _Text | None = None
    criteria: Sides | None = None

    def question(self) -> ours.Question:
        sides = self.criteria or Sides()
        lines = [_asked(self.instructions, IS_IT_TRUE)]
        for word, meaning in (("yes", sides.true), ("no", sides.false)):
            if meaning:
                lines.append(f"Answer {word} if: {middleware.as_text(meaning)}")
        return ours.YesNo(text="\n".join(lines))

    def answer(self, answer: Answer) -> dict[str, Any]:
        return {"type": "noul", "noul": answer.probabilities["yes"]}


class Choice(middleware.Body):
    type: Literal["choice"]
    instructions: _Text | None = None
    criteria: dict[str, _Text | None] = Field(min_length=2, max_length=MAX_OPTIONS)

    def question(self) -> ours.Question:
        options = distinct(list(self.criteria))
        meanings = zip(options, self.criteria.values(), strict=True)
        return ours.Choice(
            text=_asked(self.instructions, WHICH_OPTION),
            options=options,
            descriptions={
                option: middleware.as_text(meaning) for option, meaning in meanings if meaning
            },
        )

    def answer(self, answer: Answer) -> dict[str, Any]:
        shares = dict(zip(self.criteria, answer.probabilities.values(), strict=True))
        chance = 1 / len(shares)
        return {
            "type": "choice",
            "choice": max(shares, key=shares.__getitem__),
            "confidence": max(0.0, (answer.confidence - chance) / (1 - chance)),
            "probabilities": shares,
        }


class Score(middleware.Body):
    type: Literal["score"]
    instructions: _Text | None = None
    criteria: list[_Text] = Field(min_length=2, max_length=MAX_LEVELS)

    def question(self) -> ours.Question:
        levels = distinct([middleware.as_text(level) for level in self.criteria])
        return ours.Score(text=_asked(self.instructions, WHICH_LEVEL), levels=levels)

    def answer(self, answer: Answer) -> dict[str, Any]:
        shares = list(answer.probabilities.values())
        count, likeliest = len(shares), shares.index(max(shares))
        spread = sum(share * abs(level - likeliest) for level, share in enumerate(shares))
        even_spread = sum(abs(level - (count - 1) / 2) for level in range(count)) / count
        return {
            "type": "score",
            "score": answer.score,
            "confidence": max(0.0, 1 - spread / even_spread),
            "legend": {str(level): text for level, text in enumerate(self.criteria)},
            "probabilities": {str(level): share for level, share in enumerate(shares)},
        }


class SystemOne(middleware.Body):
    model_config = middleware.example(
        state="I love it!", questions={"happy": {"type": "noul", "instructions": "Is it praise?"}}
    )

    model: str | None = None
    """Any name. The server's judge answers."""

    state: _Text

    questions: dict[str, Annotated[Noul | Choice | Score, Field(discriminator="type")]] = Field(
        min_length=1, max_length=MAX_QUESTIONS
    )

    images: list[str] | None = None
    """As in vLLM, but only data URLs or base64. No URL is fetched."""

    audio: list[str] | None = Field(default=None, max_length=0)
    """vLLM's. Any is refused, since it would go unread."""

    videos: list[str] | None = Field(default=None, max_length=0)
    """The same."""


class NoulAnswer(middleware.Reply):
    type: Literal["noul"]
    noul: float
    """The probability of yes."""


class ChoiceAnswer(middleware.Reply):
    type: Literal["choice"]
    choice: str
    confidence: float
    probabilities: dict[str, float]


class ScoreAnswer(middleware.Reply):
    type: Literal["score"]
    score: float
    confidence: float
    legend: dict[str, _Text]
    probabilities: dict[str, float]


class Answered(middleware.Reply):
    model_config = middleware.example(
        model="local-…",
        usage={"input_tokens": 7, "output_tokens": 1},
        answers={"happy": {"type": "noul", "noul": 0.98}},
    )

    model: str
    """The judge's fingerprint."""
    usage: dict[str, int]
    answers: dict[str, NoulAnswer | ChoiceAnswer | ScoreAnswer]


class Models(middleware.Reply):
    model_config = middleware.example(**_MODELS)

    models: list[dict[str, str]]
    """As Jev lists them."""
    object: Literal["list"]
    data: list[dict[str, str | int]]
    """As OpenAI lists them."""


@router.post("/v1/systemone", response_model=Answered)
async def system_one(body: SystemOne, request: Request) -> Response:
    """Answer yes/no, choice and score questions about a state, of any length."""
    text, images = middleware.as_text(body.state), decoded(body.images or [], "images")
    questions = {name: _question(name, theirs) for name, theirs in body.questions.items()}
    asked = await ask(Call.of(request), text, questions, images)
    answers = {name: body.questions[name].answer(own) for name, own in asked.answers.items()}
    usage = {"input_tokens": asked.input_tokens, "output_tokens": len(answers)}
    return middleware.reply(
        {"model": asked.fingerprint, "usage": usage, "answers": answers},
        headers={"x-typesafe-request-id": f"req_{middleware.new_id()}"},
    )


@router.get("/v1/models", response_model=Models)
async def models(request: Request) -> Response:
    """One model. Requests may name any."""
    return middleware.reply(_MODELS)


class Asked(NamedTuple):
    answers: dict[str, Answer]
    fingerprint: str
    input_tokens: int
    """An estimate."""


async def ask(
    call: Call, text: str, questions: Mapping[str, ours.Question], images: tuple[Image, ...]
) -> Asked:
    """For dialects that cannot say "not judged": any question without an answer fails them all."""
    await call.reserve(len(questions))
    backend = call.backend
    request = ours.Request(
        text=text, questions=questions, images=images, tenant=call.tenant, timeout=backend.timeout
    )
    response = await backend.judge.aask(request)
    answers = {}
    for name, outcome in response.answers.items():
        if isinstance(outcome, NotJudged):
            raise NotJudgedError(outcome)
        answers[name] = outcome
    read = sum(map(estimate_tokens, [text, *(question.text for question in questions.values())]))
    return Asked(answers, response.fingerprint, read)


def decoded(images: Sequence[str], field: str) -> tuple[Image, ...]:
    if len(images) > MAX_IMAGES:  # Before the work of decoding them.
        message = f"it has {len(images):,} images, over the limit of {MAX_IMAGES}"
        raise ApiError(400, "too_long", message)
    try:
        return tuple(map(Image._from_base64, images))
    except ValueError as error:
        raise invalid([{"loc": (field,), "msg": str(error), "type": "value_error"}]) from None


def _question(name: str, theirs: Noul | Choice | Score) -> ours.Question:
    try:
        return theirs.question()
    except ValidationError as error:
        place = {"loc": ("questions", name)}
        raise invalid([{**problem, **place} for problem in error.errors()]) from None


def _asked(instructions: _Text | None, otherwise: str) -> str:
    return (middleware.as_text(instructions).strip() if instructions else "") or otherwise


def distinct(labels: Sequence[str]) -> tuple[str, ...]:
    """Labels may be blank, or differ only in case. A model needs them told apart."""
    keys = {label.strip().casefold() for label in labels}
    if len(keys) == len(labels) and all(keys):
        return tuple(labels)
    return tuple(f"{number}. {label}" for number, label in enumerate(labels, 1))
