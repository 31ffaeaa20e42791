"""The Decisions endpoint, in the shape that vLLM serves."""

from http import HTTPStatus
from typing import Annotated, Any, Literal, Self

from fastapi import Request, Response
from pydantic import Field, model_validator

from jevfilter.core import questions as ours
from jevfilter.core.answers import Answer
from jevfilter.judges.jev_format import MAX_LEVELS
from jevfilter.services.server import jev, middleware
from jevfilter.services.server.backend import Call
from jevfilter.services.server.errors import ApiError


def _shape(error: ApiError) -> tuple[int, object]:
    status = 400 if error.status == 422 else error.status
    place = ".".join(map(str, error.problems[0]["loc"][1:])) if error.problems else ""
    problem = {"message": error.message, "type": HTTPStatus(status).phrase}
    return status, {"error": problem | {"param": place or None, "code": status}}


class DecisionProblem(middleware.Reply):
    message: str
    type: str
    param: str | None
    code: int
    """The status."""


class DecisionError(middleware.Reply):
    error: DecisionProblem


router = middleware.router("Decisions", _shape, DecisionError)


class InputText(middleware.Body):
    type: Literal["input_text"]
    text: str


class InputImage(middleware.Body):
    type: Literal["input_image"]
    image_url: str
    """A data URL. No other is fetched."""


class InputMessage(middleware.Body):
    role: Literal["user"]
    content: str | list[Annotated[InputText | InputImage, Field(discriminator="type")]]

    @property
    def text(self) -> str:
        if isinstance(self.content, str):
            return self.content
        return "\n".join(part.text for part in self.content if isinstance(part, InputText))

    @property
    def images(self) -> list[str]:
        parts = [] if isinstance(self.content, str) else self.content
        return [part.image_url for part in parts if isinstance(part, InputImage)]


class _Question(middleware.Body):
    instructions: str
    name: str | None = None
    """Comes back with the answer. The model does not see it."""


class PredicateQuestion(_Question):
    type: Literal["predicate"]

    def question(self) -> ours.Question:
        return ours.YesNo(text=self.instructions.strip() or jev.IS_IT_TRUE)

    def answer(self, answer: Answer) -> dict[str, Any]:
        return {"probability": answer.probabilities["yes"]}


class ChoiceOption(middleware.Body):
    value: str | bool
    description: str = ""


class ChoiceQuestion(_Question):
    type: Literal["choice"]
    choices: list[ChoiceOption] = Field(min_length=2, max_length=jev.MAX_OPTIONS)

    @model_validator(mode="after")
    def _has_no_repeats(self) -> Self:
        if len({choice.value for choice in self.choices}) < len(self.choices):
            raise ValueError("two choices have the same value")
        return self

    def question(self) -> ours.Question:
        options = jev.distinct([middleware.as_text(choice.value) for choice in self.choices])
        pairs = zip(options, self.choices, strict=True)
        return ours.Choice(
            text=self.instructions.strip() or jev.WHICH_OPTION,
            options=options,
            descriptions={option: own.description for option, own in pairs if own.description},
        )

    def answer(self, answer: Answer) -> dict[str, Any]:
        values = (choice.value for choice in self.choices)
        shares = dict(zip(values, answer.probabilities.values(), strict=True))
        return {
            "choice": max(shares, key=shares.__getitem__),
            "probabilities": [{"value": value, "probability": p} for value, p in shares.items()],
            "confidence": _confidence(answer),
        }


class ScoreLevel(middleware.Body):
    label: str
    description: str = ""


class ScoreQuestion(_Question):
    type: Literal["score"]
    levels: list[ScoreLevel] = Field(min_length=2, max_length=MAX_LEVELS)

    def question(self) -> ours.Question:
        levels = [" - ".join(filter(None, (own.label, own.description))) for own in self.levels]
        text = self.instructions.strip() or jev.WHICH_LEVEL
        return ours.Score(text=text, levels=jev.distinct(levels))

    def answer(self, answer: Answer) -> dict[str, Any]:
        pairs = enumerate(zip(self.levels, answer.probabilities.values(), strict=True))
        shares = [{"value": n, "label": level.label, "probability": p} for n, (level, p) in pairs]
        return {"score": answer.score, "probabilities": shares, "confidence": _confidence(answer)}


class Decisions(middleware.Body):
    model_config = middleware.example(
        model="any",
        input="I love it!",
        questions=[{"type": "predicate", "name": "happy", "instructions": "Is it praise?"}],
    )

    model: str | None = None
    """Any name. The server's judge answers."""

    input: str | list[InputMessage]
    """Messages are read as one text."""

    questions: list[
        Annotated[PredicateQuestion | ChoiceQuestion | ScoreQuestion, Field(discriminator="type")]
    ] = Field(min_length=1, max_length=jev.MAX_QUESTIONS)


class PredicateDecision(middleware.Reply):
    type: Literal["predicate"]
    name: str | None
    probability: float
    """That it is true."""


class OptionProbability(middleware.Reply):
    value: str | bool
    probability: float


class ChoiceDecision(middleware.Reply):
    type: Literal["choice"]
    name: str | None
    choice: str | bool
    probabilities: list[OptionProbability]
    confidence: float


class LevelProbability(middleware.Reply):
    value: int
    label: str
    probability: float


class ScoreDecision(middleware.Reply):
    type: Literal["score"]
    name: str | None
    score: float
    """The expected level, counting from 0."""
    probabilities: list[LevelProbability]
    confidence: float


def _usage(read: int, written: int) -> dict[str, Any]:
    return {
        "input_tokens": read,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens": written,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": read + written,
    }


class Decided(middleware.Reply):
    model_config = middleware.example(
        model="local-…",
        answers=[{"type": "predicate", "name": "happy", "probability": 0.98}],
        usage=_usage(7, 1),
    )

    model: str
    """The judge's fingerprint."""
    answers: list[PredicateDecision | ChoiceDecision | ScoreDecision]
    """In the questions' order."""
    usage: dict[str, int | dict[str, int]]


@router.post("/v1/decisions", response_model=Decided)
async def decisions(body: Decisions, request: Request) -> Response:
    """Answer predicate, choice and score questions about an input, of any length."""
    if isinstance(body.input, str):
        text, images = body.input, []
    else:
        text = "\n\n".join(message.text for message in body.input)
        images = [image for message in body.input for image in message.images]
    questions = {str(n): theirs.question() for n, theirs in enumerate(body.questions)}
    asked = await jev.ask(Call.of(request), text, questions, jev.decoded(images, "input"))
    answers = [
        {"type": theirs.type, "name": theirs.name} | theirs.answer(asked.answers[str(n)])
        for n, theirs in enumerate(body.questions)
    ]
    usage = _usage(asked.input_tokens, len(answers))
    return middleware.reply({"model": asked.fingerprint, "answers": answers, "usage": usage})


def _confidence(answer: Answer) -> float:
    """The likeliest label's share of all that the model might have said, as vLLM gives it."""
    return answer.confidence * (1 - (answer.off_label or 0))
