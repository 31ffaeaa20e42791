"""A judge for any chat model behind an OpenAI-compatible endpoint."""

import asyncio
import functools
import hashlib
import json
import math
import os
from collections.abc import Mapping
from typing import Any, Self
from urllib.parse import urlsplit

from pydantic import Field

from jevfilter._util.concurrency import in_order
from jevfilter._util.loops import PerLoop
from jevfilter._util.model import Model
from jevfilter.core.answers import JudgeInfo, NotJudged, Outcome, Span, strayed
from jevfilter.core.errors import ConfigError, not_judged, require_extra
from jevfilter.core.names import check_known, join_name, split_name, validated
from jevfilter.core.questions import Question, Request, YesNo
from jevfilter.judges import jev_format
from jevfilter.judges.http import Server
from jevfilter.judges.startup import Session, StartingJudge
from jevfilter.judges.wording import LETTERS, word
from jevfilter.text.windows import combine, cut_by_words

READING_VERSION = 1
_HOSTED = "api.openai.com"
_CALLS_AT_ONCE = 4  # For one request.


class _Options(Model):
    model: str
    logprobs: bool = True
    window_words: int = Field(default=1000, ge=10)
    concurrency: int = Field(default=16, ge=1, le=4096)
    retries: int = Field(default=2, ge=0, le=10)


class OpenAIJudge(StartingJudge):
    """Reads the first token's probabilities, or with `logprobs=false` the reply as 0 or 1."""

    def __init__(self, url: str, **options: Any) -> None:
        super().__init__()
        require_extra("The OpenAI-compatible judge", "jev", "aiohttp")
        check_known(options, _Options.model_fields)
        if "://" not in url or "model" not in options:
            raise ConfigError("write openai:URL?model=NAME, with the base URL that clients use.")
        self._options = validated(_Options, options)
        # OpenAI's key goes to nobody else.
        variable = "OPENAI_API_KEY" if urlsplit(url).hostname == _HOSTED else "JEVFILTER_OPENAI_KEY"
        self._server = Server(
            url,
            api_key=os.environ.get(variable),
            key_variable=variable,
            retries=self._options.retries,
        )
        is_usual = url.rstrip("/").endswith("/v1") or not urlsplit(url).path.strip("/")
        self._version = "/v1" if is_usual else ""

    @classmethod
    def _from_name(cls, name: str) -> Self:
        url, options = split_name(name)
        return cls(url, **options)

    @property
    def name(self) -> str:
        head = f"openai:{self._server.name}{self._version}"
        return join_name(head, self._options.model_dump(exclude_defaults=True))

    async def _start(self) -> Session:
        server, options = self._server, self._options
        session = _ChatSession(server, f"{self._version}/chat/completions", options)
        reply = await server.probe(
            session.path, session.body("The sky is blue.", YesNo(text="Is it blue?"))
        )
        fix = " If it gives no probabilities, add logprobs=false." if options.logprobs else ""
        if reply.status != 200:
            raise ConfigError(
                f"{server.name} refused a trial question ({reply.status}): {reply.complaint}.{fix}"
            )
        if _candidates(reply.body, options.logprobs) is None:
            raise ConfigError(
                f"{server.name} gave a trial question no answer that can be read.{fix}"
            )
        origin = [reply.body.get("model"), options.logprobs, options.window_words, READING_VERSION]
        session.info = JudgeInfo(
            fingerprint=f"openai-{hashlib.sha256(json.dumps(origin).encode()).hexdigest()[:16]}",
            capacity=options.concurrency,
            max_labels=len(LETTERS),
            details={"model": str(origin[0])},
        )
        return session


class _ChatSession(Session):
    def __init__(self, server: Server, path: str, options: _Options) -> None:
        self._server, self.path, self._options = server, path, options
        self._semaphore = PerLoop(functools.partial(asyncio.Semaphore, options.concurrency))

    def body(self, text: str, question: Question) -> dict[str, Any]:
        content = jev_format.as_text(text + word(question).paragraph(None))
        body: dict[str, Any] = {
            "model": self._options.model,
            "messages": [{"role": "user", "content": content}],
        }
        if self._options.logprobs:
            body |= {"max_tokens": 1, "logprobs": True, "top_logprobs": 20}
        return body

    async def answer(self, request: Request) -> Mapping[str, Outcome]:
        spans, outcomes = cut_by_words(request, self._options.window_words), {}
        for name, question in request.questions.items():
            call = functools.partial(self._call, request, question)
            outcomes[name] = combine(question, spans, await in_order(call, spans, _CALLS_AT_ONCE))
        return outcomes

    async def _call(self, request: Request, question: Question, span: Span) -> Outcome:
        text = "\n\n".join(filter(None, (request.context, request.text[span.start : span.end])))
        async with self._semaphore.get():
            reply = await self._server.call(self.path, self.body(text, question))
        if reply.status != 200:
            raise not_judged("error", f"the server refused the request ({reply.status})")
        if (candidates := _candidates(reply.body, self._options.logprobs)) is None:
            return NotJudged(cause="bad_answer", message="the reply holds no answer")
        masses = [
            sum(p for token, p in candidates if token.strip(" \n.,:*").lower() == mark.lower())
            for mark in word(question).marks
        ]
        total = sum(masses)
        return strayed(total) or jev_format.from_shares(
            question, [mass / total for mass in masses], max(0, 1 - total)
        )


def _candidates(body: Any, logprobs: bool) -> list[tuple[str, float]] | None:
    """What the reply may start with, each with its probability."""
    try:
        choice = body["choices"][0]
        if not logprobs:
            return [(choice["message"]["content"].split()[0], 1.0)]
        first = choice["logprobs"]["content"][0]["top_logprobs"]
        return [(str(one["token"]), math.exp(one["logprob"])) for one in first] or None
    except (LookupError, TypeError, AttributeError, OverflowError):
        return None
