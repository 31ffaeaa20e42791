"""Answers a request with reads: lays them out, runs them on an engine, and combines them."""

import asyncio
import functools
import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Self

from pydantic import Field, model_validator

from jevfilter._util.concurrency import in_order
from jevfilter._util.cores import LONG_CHARACTERS, if_long, offload
from jevfilter._util.loops import PerLoop
from jevfilter._util.model import Model, Probability
from jevfilter.core.answers import JudgeInfo, NotJudged, Outcome
from jevfilter.core.errors import ConfigError, NotJudgedError
from jevfilter.core.questions import Question, Request
from jevfilter.judges import images, wording
from jevfilter.judges.canvas import agreement, pictures, probe
from jevfilter.judges.canvas.compiler import LAYOUT_VERSION, WIDTH_STEP, Compiler, Sheet
from jevfilter.judges.canvas.engine import MIN_CONTEXT_LENGTH, Engine, Job, Served
from jevfilter.judges.canvas.scoring import Draw, average, score
from jevfilter.judges.canvas.sight import Sight
from jevfilter.judges.startup import Session
from jevfilter.text.windows import MIN_WINDOW_TOKENS, Window, combine, cut

READS_AT_ONCE = 8  # For one request, so that a long text takes turns with short ones.


Way = Literal["canvas", "classifier", "next-token", "likelihood"]


class Method(Model):
    """How answers are read. All of it is in the fingerprint."""

    read: Way = "canvas"
    draws: int = Field(default=1, ge=1, le=32)
    sure: Probability = 0.9
    steps: int = Field(default=1, ge=1, le=256)
    levels: int = Field(default=8, ge=1, le=256)
    joint: bool = True
    window_tokens: int = Field(default=2048, ge=16)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.read != "canvas" and (self.draws > 1 or self.steps > 1):
            raise ValueError(
                f"`draws` and `steps` need a canvas of answers, and read={self.read} has none"
            )
        return self

    @property
    def is_diffusion(self) -> bool:
        return self.read in {"canvas", "classifier"}


@dataclass
class _Part:
    """One sheet's way through the text."""

    sheet: Sheet
    windows: list[Window]
    failure: NotJudged | None = None
    draws: dict[int, list[list[Draw | NotJudged]]] = field(default_factory=dict)
    """By window, then by draw, then by slot."""


@dataclass
class _Plan:
    context: Sequence[int]
    text: Sequence[int]
    parts: list[_Part]


class CanvasSession(Session):
    def __init__(self, engine: Engine, method: Method, concurrency: int) -> None:
        served = engine.served
        _check_fit(served, method)
        self._sight: Sight | None = None
        self._engine = engine
        self._method = method
        self._semaphore = PerLoop(functools.partial(asyncio.Semaphore, concurrency))
        self.compiler = Compiler(
            served.tokenizer,
            served.frame,
            canvas_length=served.canvas_length,
            vocabulary_size=served.vocabulary_size,
            joint=method.joint,
        )
        # One token more than the canvas is asked for: see `vllm_protocol`.
        self._room = served.context_length - self.compiler.overhead - 1
        fingerprint, roles = _fingerprints(served, method)
        self.info = JudgeInfo(
            fingerprint=fingerprint,
            capacity=concurrency,
            max_labels=len(wording.LETTERS),
            details=_details(served, method) | dict(served.notes),
            roles=roles,
        )

    def set_sight(self, sight: Sight | str) -> None:
        """Offer to read images, or else say why not."""
        roles = dict(self.info.roles)
        if isinstance(sight, Sight):
            self._sight, roles[images.ROLE] = sight, self.info.fingerprint
        note = f"up to {sight.tokens} tokens each" if isinstance(sight, Sight) else f"no: {sight}"
        details = {**self.info.details, "images": note}
        self.info = self.info.model_copy(update={"roles": roles, "details": details})

    async def answer(self, request: Request) -> Mapping[str, Outcome]:
        size = len(request.text) + len(request.context)
        size += sum(len(question.text) for question in request.questions.values())
        job = Job(self._method.steps, request.tenant, request.lane, await self._pictures(request))
        plan = await if_long(size, self._plan, request)
        # Window by window: reads that start alike then meet in the prefix cache.
        reads = [(n, part) for part in plan.parts for n in range(len(part.windows))]
        reads.sort(key=lambda read: read[0])
        await in_order(lambda read: self._read(plan, *read, job), reads, READS_AT_ONCE)
        return {
            name: part.failure or _outcome(request.questions[name], part, index)
            for part in plan.parts
            for index, name in enumerate(part.sheet.names)
        }

    async def _pictures(self, request: Request) -> tuple[pictures.Picture, ...]:
        if not request.images:
            return ()
        if not self._sight:  # It could see before a restart.
            raise NotJudgedError(images.BLIND)
        decode = functools.partial(pictures.decode, tokens=self._sight.tokens)
        return tuple([await offload(decode, i, characters=LONG_CHARACTERS) for i in request.images])

    def _plan(self, request: Request) -> _Plan:
        tokenizer, whole = self._engine.served.tokenizer, request.text
        indent = len(whole) - len(whole.lstrip())
        tokens = tokenizer.encode(whole.strip())
        offsets = (
            [(indent + a, indent + b) for a, b in tokens.offsets] if indent else tokens.offsets
        )
        context = tokenizer.ids(f"{title}\n\n") if (title := request.context.strip()) else ()
        room = self._room - len(context)
        if self._sight:
            context = (self._sight.placeholder,) * len(request.images) + context
            room -= self._sight.tokens * len(request.images)
        windows_of = functools.cache(functools.partial(cut, whole, offsets))

        by_window: dict[int, dict[str, Question]] = {}
        for name, question in request.questions.items():
            size = min(len(offsets), question.window_tokens or self._method.window_tokens)
            by_window.setdefault(size, {})[name] = question
        parts = []
        for size, questions in by_window.items():
            for sheet in self.compiler.sheets(questions, budget=room - min(size, room // 2)):
                left = room - len(sheet)
                if left >= min(size, MIN_WINDOW_TOKENS):
                    parts.append(_Part(sheet, windows_of(min(size, left))))
                else:
                    parts.append(_Part(sheet, [], self._no_room(left, bool(request.images))))
        return _Plan(context, tokens.ids, parts)

    def _no_room(self, left: int, has_images: bool = False) -> NotJudged:
        length = self._engine.served.context_length
        parts = "query, labels, context and images" if has_images else "query, labels and context"
        message = (
            f"the question, with its {parts}, takes {length - left:,} of the "
            f"model's {length:,} tokens and leaves too few for the text. Raise --max-model-len"
        )
        return NotJudged(cause="too_long", message=message)

    async def _read(self, plan: _Plan, number: int, part: _Part, job: Job) -> None:
        window = part.windows[number]
        text = [*plan.context, *plan.text[window.first : window.last]]

        async def draw(index: int) -> list[Draw | NotJudged]:
            read = self.compiler.read(part.sheet, text, index)
            async with self._semaphore.get():
                rows = await self._engine.run(read, job)
            return [score(slot, rows) for slot in read.slots]

        if part.failure:  # Some of the text is already unread.
            return
        try:
            draws = [await draw(0)]
            if any(isinstance(d, Draw) and d.certainty < self._method.sure for d in draws[0]):
                draws += await in_order(draw, range(1, self._method.draws), READS_AT_ONCE)
            part.draws[number] = draws
        except NotJudgedError as error:
            part.failure = error.outcome


def _outcome(question: Question, part: _Part, slot: int) -> Outcome:
    outcomes = [
        average(question.labels, [draw[slot] for draw in part.draws[number]])
        for number in range(len(part.windows))
    ]
    return combine(question, [window.span for window in part.windows], outcomes)


def _check_fit(served: Served, method: Method) -> None:
    if served.canvas_length is None and method.is_diffusion:
        raise ConfigError(
            f"{served.model} is an ordinary model, with no canvas. Serve DiffusionGemma, or add "
            "read=next-token to the judge to use this one."
        )
    if served.canvas_length is not None and not method.is_diffusion:
        raise ConfigError(f"{served.model} is a diffusion model. Remove read={method.read}.")
    if served.canvas_length is not None and served.canvas_length < WIDTH_STEP:
        raise ConfigError(
            f"the canvas has {served.canvas_length} positions, and a read needs {WIDTH_STEP}. "
            """Start vLLM with --diffusion-config '{"canvas_length":64}'."""
        )
    if served.context_length < MIN_CONTEXT_LENGTH:
        raise ConfigError(
            f"the model's context has {served.context_length} tokens, too few for a text and its "
            f"questions. Start vLLM with a --max-model-len of at least {MIN_CONTEXT_LENGTH}."
        )


def _fingerprints(served: Served, method: Method) -> tuple[str, dict[str, str]]:
    """The judge's fingerprint, and the roles by which stored ones are matched to it."""
    usual = _fingerprint(served, method, served.runtime)
    if not served.probe:
        return usual, {}
    roles = {
        agreement.PROBED: f"{usual}~{served.probe}",
        agreement.FORMER: _fingerprint(served, method, served.build),
    }
    variant = probe.variant(_fingerprint(served, Method(), served.runtime), served.probe)
    return _fingerprint(served, method, served.runtime + variant), roles


def _fingerprint(served: Served, method: Method, runtime: str) -> str:
    how = method.model_dump(exclude=None if method.read == "classifier" else {"levels"})
    origin = [
        *(served.identity, runtime, served.context_length, served.canvas_length),
        *(served.frame.before, served.frame.after, how, LAYOUT_VERSION),
    ]
    return f"{method.read}-{hashlib.sha256(json.dumps(origin).encode()).hexdigest()[:16]}"


def _details(served: Served, method: Method) -> dict[str, str]:
    details = {
        "model": served.model,
        "runtime": served.runtime,
        "context": f"{served.context_length:,} tokens",
    }
    if served.canvas_length is None:
        what = "the next token" if method.read == "next-token" else "whole labels' likelihoods"
        return details | {"read": f"{what} of an ordinary model"}
    read = "one denoising step" if method.steps == 1 else f"up to {method.steps} denoising steps"
    if method.read == "classifier":
        read = f"the denoising loss under each label, at {method.levels} levels of noise"
    if method.draws > 1:
        read += f", and {method.draws} draws when less sure than {method.sure:g}"
    return details | {"canvas": f"{served.canvas_length} positions", "read": read}
