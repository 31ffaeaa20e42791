"""A judge for any server that speaks Jev's `/v1/systemone`."""

import asyncio
import functools
import hashlib
import json
import os
import re
from collections.abc import Mapping
from typing import Any, Self

from pydantic import Field

from jevfilter._util.concurrency import in_order
from jevfilter._util.loops import PerLoop
from jevfilter._util.model import Model
from jevfilter.core.answers import JudgeInfo, NotJudged, Outcome, Span
from jevfilter.core.errors import ConfigError, NotJudgedError, not_judged, require_extra
from jevfilter.core.names import check_known, join_name, split_name, validated
from jevfilter.core.questions import Question, Request, Score, YesNo
from jevfilter.judges import jev_format
from jevfilter.judges.http import PRIORITY, Reply, Server
from jevfilter.judges.startup import Session, StaleError, StartingJudge
from jevfilter.text.windows import combine, cut_by_words

HOSTED = "https://api.typesafe.ai"
READING_VERSION = 1
"""Raise it whenever what is sent changes the numbers. It is in the fingerprint."""

_MAX_QUESTIONS = 64
_CALLS_AT_ONCE = 4  # For one request.
_TOO_LONG = re.compile("max_tokens_exceeded|max_model_len|maximum context length")

_TRIAL = Request(  # Two questions, because vLLM reads a lone one without `joint`.
    text="The sky is blue.",
    questions={"blue": YesNo(text="Is the sky blue?"), "red": YesNo(text="Is the sky red?")},
)


class _Options(Model):
    model: str | None = None
    joint: bool = False
    window_words: int = Field(default=1000, ge=10)
    concurrency: int = Field(default=16, ge=1, le=4096)
    retries: int = Field(default=2, ge=0, le=10)


class JevJudge(StartingJudge):
    """Asks hosted Jev, vLLM's built-in route, or any other server with `/v1/systemone`.

    Args:
        url: The server. By default hosted Jev, which then receives your texts.
        model: By default vLLM's only model, and elsewhere `jev-latest`.
        joint: Have vLLM put a request's questions on one canvas.
        window_words: The most of a text in one call. The server's tokenizer is unknown.
        concurrency: The most calls at once.
        retries: How often a call to a server that is busy or failing is repeated.
        api_key: By default `$TYPESAFE_API_KEY` for hosted Jev, and `$JEV_API_KEY` elsewhere.
    """

    def __init__(
        self,
        url: str = HOSTED,
        *,
        model: str | None = None,
        joint: bool = False,
        window_words: int = 1000,
        concurrency: int = 16,
        retries: int = 2,
        api_key: str | None = None,
    ) -> None:
        super().__init__()
        require_extra("The Jev judge", "jev", "aiohttp")
        self._options = validated(_Options, locals())
        is_hosted = f"{url}/".startswith(f"{HOSTED}/")  # Its key goes to nobody else.
        variable = "TYPESAFE_API_KEY" if is_hosted else "JEV_API_KEY"
        api_key = api_key or os.environ.get(variable)
        if is_hosted and not api_key:
            raise ConfigError(f"hosted Jev needs an API key. Set {variable}.")
        self._server = Server(
            url, api_key=api_key, key_variable=variable, retries=self._options.retries
        )

    @classmethod
    def _from_name(cls, name: str) -> Self:
        """Read `jev` or `jev:URL`, with options such as `?joint=true`."""
        url, options = split_name(name)
        check_known(options, _Options.model_fields)
        return cls(url if ":" in name.partition("?")[0] else HOSTED, **options)

    @property
    def name(self) -> str:
        head = "jev" if self._server.name == HOSTED else f"jev:{self._server.name}"
        return join_name(head, self._options.model_dump(exclude_defaults=True))

    async def _start(self) -> Session:
        server, options = self._server, self._options
        entry = _vllm_entry(await server.probe("/v1/models"), options.model)
        asked = options.model or str(entry.get("id", "jev-latest"))
        session = _JevSession(server, options, asked, is_vllm=bool(entry))
        body = session.body(_TRIAL, _TRIAL.text, [*_TRIAL.questions.values()])
        reply = await server.probe("/v1/systemone", body)
        if reply.status != 200 or not isinstance(reply.body, dict):
            fix = " To use any chat model on vLLM, name it as vllm:URL?read=next-token."
            raise ConfigError(
                f"{server.name} refused a trial question ({reply.status}): {reply.complaint}"
                + (fix if reply.status == 501 else "")
            )
        if options.joint and not reply.body.get("joint"):
            raise ConfigError(f"{server.name} ignores `joint`, which is vLLM's. Remove it.")
        session.settle(reply.body.get("model"), entry.get("root"))
        return session


class _JevSession(Session):
    def __init__(self, server: Server, options: _Options, model: str, *, is_vllm: bool) -> None:
        self._server = server
        self._options = options
        self._model = model
        self._is_vllm = is_vllm
        self._semaphore = PerLoop(functools.partial(asyncio.Semaphore, options.concurrency))

    def settle(self, answering: object, root: object) -> None:
        """Note which model answers: `jev-latest` moves on, and the fingerprint must follow."""
        self._answering = answering
        options = self._options
        origin = [answering, root, options.joint, options.window_words, READING_VERSION]
        self.info = JudgeInfo(
            fingerprint=f"jev-{hashlib.sha256(json.dumps(origin).encode()).hexdigest()[:16]}",
            capacity=options.concurrency,
            max_labels=26 if self._is_vllm else 255,
            details={"model": str(answering), "runtime": "vLLM" if self._is_vllm else "Jev"},
        )

    def body(self, request: Request, state: str, questions: list[Question]) -> dict[str, Any]:
        body: dict[str, Any] = {
            "model": self._model,
            "state": jev_format.as_text(state),
            "questions": {f"q{n}": jev_format.question(q) for n, q in enumerate(questions)},
        }
        if self._options.joint:
            body["joint"] = True
        if self._is_vllm:
            body["cache_salt"] = self._server.salt(request.tenant)
            body["priority"] = PRIORITY[request.lane]
        return body

    async def answer(self, request: Request) -> Mapping[str, Outcome]:
        message = f"a score has at most {jev_format.MAX_LEVELS} levels on this judge"
        outcomes: dict[str, Outcome] = {
            name: NotJudged(cause="too_long", message=message)
            for name, question in request.questions.items()
            if isinstance(question, Score) and len(question.levels) > jev_format.MAX_LEVELS
        }
        names = [name for name in request.questions if name not in outcomes]
        spans = cut_by_words(request, self._options.window_words)
        for start in range(0, len(names), _MAX_QUESTIONS):
            group = names[start : start + _MAX_QUESTIONS]
            questions = [request.questions[name] for name in group]
            try:
                call = functools.partial(self._call, request, questions)
                windows = zip(*await in_order(call, spans, _CALLS_AT_ONCE), strict=True)
            except NotJudgedError as error:
                outcomes |= dict.fromkeys(group, error.outcome)
            else:
                for name, question, own in zip(group, questions, windows, strict=True):
                    outcomes[name] = combine(question, spans, own)
        return outcomes

    async def _call(self, request: Request, questions: list[Question], span: Span) -> list[Outcome]:
        state = "\n\n".join(filter(None, (request.context, request.text[span.start : span.end])))
        async with self._semaphore.get():
            reply = await self._server.call("/v1/systemone", self.body(request, state, questions))
        if reply.status == 413 or (reply.status == 400 and _TOO_LONG.search(reply.complaint)):
            raise not_judged("too_long", "the server's context is too short. Lower window_words")
        if reply.status != 200:
            failure = not_judged("error", f"the server refused the request ({reply.status})")
            raise StaleError(failure) if reply.status in {404, 501} else failure
        if not isinstance(reply.body, dict):
            raise not_judged("bad_answer", "the reply is not a JSON object")
        if reply.body.get("model") != self._answering:
            raise StaleError(not_judged("bad_answer", "the reply names another model"))
        return [jev_format.outcome(q, reply.body, f"q{n}") for n, q in enumerate(questions)]


def _vllm_entry(reply: Reply, model: str | None) -> dict[str, Any]:
    """The model's entry, if the server is vLLM."""
    entries = reply.body.get("data") if isinstance(reply.body, dict) else None
    for entry in entries if isinstance(entries, list) else []:
        is_vllm = isinstance(entry, dict) and entry.get("owned_by") == "vllm"
        if is_vllm and model in (None, entry.get("id")):
            return dict(entry)
    return {}
