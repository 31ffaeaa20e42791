"""Reads over HTTP from `vllm serve`, and the checks that establish what is being served."""

from __future__ import annotations

import asyncio
import dataclasses
import functools
import math
import re
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from jevfilter._util.loops import PerLoop
from jevfilter._util.problems import suggestion
from jevfilter.core.errors import ConfigError, not_judged
from jevfilter.judges import wording
from jevfilter.judges.canvas import agreement, cuts, probe, vllm_images, vllm_protocol
from jevfilter.judges.canvas.compiler import WIDTH_STEP, Frame, Read
from jevfilter.judges.canvas.engine import (
    FRAME_TURNS,
    BlindError,
    Engine,
    Job,
    Rows,
    Served,
    tokenizer_of,
    without_odd_thought,
)
from jevfilter.judges.canvas.template import Slot
from jevfilter.judges.checkpoint import Checkpoint
from jevfilter.judges.http import PRIORITY, Reply, Server
from jevfilter.judges.startup import StaleError

if TYPE_CHECKING:
    from jevfilter.judges.tokens import PlainTokenizer

_COMPLETIONS = "/v1/completions"
_TRIES_FOR_A_REPLICA = 32
_BUILD_SECONDS = 1
"""Replies to images do not name the server's set-up, so a text read checks it this often."""
_SAMPLE = (
    "Tokenizers agree on 1,234 naïve words:\tПривет, 你好, مرحبا 🙂  def f(x):\n\n"
    f"{wording.THOUGHT}{wording.answer_lines(1, wording.YES_NO + wording.LETTERS + wording.DIGITS)}"
    f"{wording.END_OF_TURN}{wording.PAD}"
)


class ServerEngine(Engine):
    def __init__(self, server: Server, served: Served, tokenizer: str | None) -> None:
        self._server = server
        self._tokenizer = tokenizer
        self._builds = {served.build}
        self._admitting = PerLoop(asyncio.Lock)
        self._build_seen = time.monotonic()
        self._guard = cuts.CutGuard()
        self.served = served

    @classmethod
    async def connect(cls, server: Server, model: str | None, tokenizer: str | None) -> Self:
        served = await _discover(server, model, tokenizer)
        engine = cls(server, served, tokenizer)
        if vllm_protocol.can_probe(served):
            found = await probe.take(served, functools.partial(engine._probe, served.build))
            engine.served = vllm_protocol.probed(served, found, engine._guard)
        return engine

    async def run(self, read: Read, job: Job) -> Rows:
        send = functools.partial(self._show if job.pictures else self._complete, read, job)
        return await self._guard.run(read, send, job.has_template)

    async def look(self, read: Read, job: Job) -> tuple[Rows, int]:
        return await vllm_images.trial(self._server, self.served.model, read, job)

    async def _complete(self, read: Read, job: Job) -> cuts.Output:
        server = self._server
        reply = await server.call(_COMPLETIONS, _body(server, self.served.model, read, job))
        if reply.status != 200:
            message = f"{server.name} refused the read ({reply.status})"
            raise StaleError(not_judged("error", message))
        output = _output(reply)
        if (build := _build(reply)) not in self._builds:
            await self._admit(build)
        self._build_seen = time.monotonic()
        vllm_protocol.checked(read, output.rows)
        return output

    async def _show(self, read: Read, job: Job) -> cuts.Output:
        if time.monotonic() - self._build_seen > _BUILD_SECONDS:
            await self._complete(_trial(self.served.frame, self.served.canvas_length), Job())
        try:
            return await vllm_images.send(self._server, self.served.model, read, job)
        except BlindError as error:
            raise StaleError(not_judged("unreadable", f"vLLM takes no images: {error}")) from None

    async def _admit(self, build: str) -> None:
        """Take answers from another replica, or after a restart, if its numbers are the same."""
        async with self._admitting.get():
            if build not in self._builds and await self._is_alike(build):
                self._builds.add(build)
        if build not in self._builds:
            raise self._mixed()

    async def _is_alike(self, build: str) -> bool:
        served = self.served
        if vllm_protocol.runtime_of(build) != served.runtime:
            return False
        try:
            now = await _discover(self._server, served.model, self._tokenizer)
        except ConfigError:
            return False
        own = {name: getattr(served, name) for name in ("build", "probe", "notes", "tokenizer")}
        if dataclasses.replace(now, **own) != served:
            return False
        # This runs inside a read, so the usual guard would wait for ever to be alone.
        run = functools.partial(self._probe, build, guard=cuts.CutGuard())
        return agreement.agree(served.probe, await probe.take(served, run))

    async def _probe(self, build: str, read: Read, guard: cuts.CutGuard | None = None) -> Rows:
        send = functools.partial(self._from_replica, build, read)
        return await (guard or self._guard).run(read, send)

    async def _from_replica(self, build: str, read: Read) -> cuts.Output:
        """Repeat one of our own reads until a server of that build answers it."""
        server = self._server
        for _ in range(_TRIES_FOR_A_REPLICA):
            reply = await server.probe(_COMPLETIONS, _body(server, self.served.model, read, Job()))
            if reply.status != 200:
                raise StaleError(not_judged("error", f"{server.name} refused the probe"))
            output = _output(reply)
            if _build(reply) == build:
                vllm_protocol.checked(read, output.rows)
                return output
        raise self._mixed()

    def _mixed(self) -> StaleError:
        message = f"{self._server.name} answers from servers with different models or flags"
        return StaleError(not_judged("unavailable", message))


async def _discover(server: Server, model: str | None, tokenizer: str | None) -> Served:
    entry = await _model_entry(server, model)
    model = entry["id"]
    canvas_length, vocabulary_size = await _canvas(server, model)
    source = tokenizer or str(entry.get("root") or model)
    plain = await _agreed_tokenizer(server, model, source)
    frame = await _frame(server, model)
    build = await _trial_read(server, model, frame, canvas_length)
    return Served(
        model=model,
        runtime=vllm_protocol.runtime_of(build),
        identity=str(entry.get("root") or model),
        tokenizer=plain,
        frame=without_odd_thought(frame, plain) if canvas_length else frame,
        context_length=entry["max_model_len"],
        canvas_length=canvas_length,
        vocabulary_size=vocabulary_size or len(plain),
        build=build,
    )


def _body(server: Server, model: str, read: Read, job: Job) -> dict[str, Any]:
    parameters, extra = vllm_protocol.sampling(read, job)
    return parameters | {
        "model": model,
        "prompt": read.prompt,
        "logprobs": 0,
        "return_tokens_as_token_ids": True,
        "vllm_xargs": extra or None,
        "cache_salt": server.salt(job.tenant),
        "priority": PRIORITY[job.lane],
    }


def _output(reply: Reply) -> cuts.Output:
    def number(token: str) -> int:
        return int(token.removeprefix("token_id:"))

    try:
        found = reply.body["choices"][0]["logprobs"]
        rows = [{number(t): v for t, v in (row or {}).items()} for row in found["top_logprobs"]]
        between_outputs = (reply.body.get("metrics") or {}).get("generation_time_ms")
        is_whole = None if between_outputs is None else between_outputs == 0
        return cuts.Output(rows, list(map(number, found.get("tokens") or ())), is_whole)
    except (AttributeError, LookupError, TypeError, ValueError):
        raise not_judged("bad_answer", "the reply holds no log-probabilities") from None


def _build(reply: Reply) -> str:
    return str(reply.body.get("system_fingerprint") or "vllm")


async def _model_entry(server: Server, model: str | None) -> dict[str, Any]:
    reply = await server.probe("/v1/models")
    try:
        # An adapter has no length of its own, and other servers give none at all.
        entries = {c["id"]: c for c in reply.body["data"] if type(c.get("max_model_len")) is int}
    except (AttributeError, LookupError, TypeError):
        entries = {}
    if not entries:
        raise ConfigError(
            f"{server.name} does not look like vLLM: /v1/models ({reply.status}) lists no model "
            "with a max_model_len."
        )
    if model is None and len({str(entry.get("root")) for entry in entries.values()}) > 1:
        raise ConfigError(f"{server.name} has several models. Add model= one of {list(entries)}.")
    if model is not None and model not in entries:
        raise ConfigError(f"{server.name} does not serve {model!r}. {suggestion(model, entries)}")
    entry: dict[str, Any] = entries[model or next(iter(entries))]
    return entry


async def _canvas(server: Server, model: str) -> tuple[int | None, int | None]:
    """Find the canvas's length and the vocabulary's size. vLLM names them only in complaints."""

    async def limit(seed: list[int], pattern: str) -> int | None:
        body = {"model": model, "prompt": [1], "max_tokens": 1, "top_k": 0}
        reply = await server.probe(
            _COMPLETIONS, body | {"vllm_xargs": {"diffusion_seed_canvas": seed}}
        )
        if reply.status == 200:
            return None
        if match := re.search(pattern, reply.complaint):
            return int(match[1])
        raise _refusal(server, reply)

    vocabulary_size = await limit([2**31], r"must be in \[0, (\d+)\)")
    if vocabulary_size is None:
        return None, None
    return await limit([1], r"exactly (\d+) ids") or 1, vocabulary_size


async def _agreed_tokenizer(server: Server, model: str, source: str) -> PlainTokenizer:
    fix = "Add tokenizer= to the judge, with the model's name on Hugging Face or its folder here."
    try:
        tokenizer = tokenizer_of(Checkpoint(source))
    except ConfigError as error:
        raise ConfigError(
            f"the tokenizer of {model} is needed here too, but {error} {fix}"
        ) from None
    theirs = await _tokenize(server, {"model": model, "prompt": _SAMPLE})
    if theirs is None or list(tokenizer.template(_SAMPLE)) != theirs:
        raise ConfigError(f"the tokenizer of {source} is not the one that vLLM uses. {fix}")
    return tokenizer


async def _frame(server: Server, model: str) -> Frame:
    options = {"model": model, "chat_template_kwargs": {"enable_thinking": False}}
    one, other = [await _tokenize(server, options | {"messages": turn}) for turn in FRAME_TURNS]
    if one is None or other is None:
        raise ConfigError(vllm_protocol.NO_CHAT_TEMPLATE.format(model=model))
    return Frame.common_to(one, other)


async def _tokenize(server: Server, body: dict[str, Any]) -> Sequence[int] | None:
    reply = await server.probe("/tokenize", body | {"add_special_tokens": False})
    if reply.status in {404, 405}:
        raise ConfigError(f"{server.name} has no /tokenize. Let any proxy before vLLM pass it on.")
    return reply.body.get("tokens") if isinstance(reply.body, dict) else None


def _trial(frame: Frame, canvas: int | None) -> Read:
    labels = tuple((token,) for token in range(64))
    return Read(frame.before + frame.after, (0,) * min(canvas or 0, WIDTH_STEP), (Slot(0, labels),))


async def _trial_read(server: Server, model: str, frame: Frame, canvas: int | None) -> str:
    """Check that a read gives log-probabilities, and return vLLM's name for its set-up."""
    read = _trial(frame, canvas)
    reply = await server.probe(_COMPLETIONS, _body(server, model, read, Job()))
    if reply.status != 200:
        raise _refusal(server, reply)
    rows = _output(reply).rows
    if len(rows) != (len(read.canvas) or 1) or not rows[0].keys() >= set(read.label_ids):
        raise ConfigError(
            f"{server.name} does not return the positions and labels asked for. Use vLLM 0.35, "
            "with no max_new_tokens in its --generation-config."
        )
    values = [value for value in rows[0].values() if isinstance(value, float)]
    if math.fsum(math.exp(min(value, 1)) for value in values) > 1.1:
        raise vllm_protocol.logits_error()
    return _build(reply)


def _refusal(server: Server, reply: Reply) -> ConfigError:
    return ConfigError(f"{server.name} refused a trial read ({reply.status}): {reply.complaint}")
