"""Reads over HTTP from `vllm serve`, and the checks that establish what is being served."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from jevfilter._util.problems import suggestion
from jevfilter.core.errors import ConfigError, not_judged
from jevfilter.judges import wording
from jevfilter.judges.canvas import vllm_protocol
from jevfilter.judges.canvas.compiler import WIDTH_STEP, Frame, Read
from jevfilter.judges.canvas.engine import FRAME_TURNS, Engine, Job, Rows, Served, tokenizer_of
from jevfilter.judges.canvas.template import Slot
from jevfilter.judges.checkpoint import Checkpoint
from jevfilter.judges.http import PRIORITY, Reply, Server
from jevfilter.judges.startup import StaleError

if TYPE_CHECKING:
    from jevfilter.judges.tokens import PlainTokenizer

_COMPLETIONS = "/v1/completions"
_SAMPLE = (
    "Tokenizers agree on 1,234 naïve words:\tПривет, 你好, مرحبا 🙂  def f(x):\n\n"
    f"{wording.THOUGHT}{wording.answer_lines(1, wording.YES_NO + wording.LETTERS + wording.DIGITS)}"
    f"{wording.END_OF_TURN}{wording.PAD}"
)


class ServerEngine(Engine):
    def __init__(self, server: Server, served: Served, build: object) -> None:
        self._server = server
        self._build = build
        self.served = served

    @classmethod
    async def connect(cls, server: Server, model: str | None, tokenizer: str | None) -> Self:
        entry = await _model_entry(server, model)
        model = entry["id"]
        canvas_length, vocabulary_size = await _canvas(server, model)
        source = tokenizer or str(entry.get("root") or model)
        plain = await _agreed_tokenizer(server, model, source)
        frame = await _frame(server, model)
        build = await _trial_read(server, model, frame, canvas_length)
        served = Served(
            model=model,
            runtime=str(build or "vllm"),
            identity=str(entry.get("root") or model),
            tokenizer=plain,
            frame=frame,
            context_length=entry["max_model_len"],
            canvas_length=canvas_length,
            vocabulary_size=vocabulary_size or len(plain),
        )
        return cls(server, served, build)

    async def run(self, read: Read, job: Job) -> Rows:
        server = self._server
        reply = await server.call(_COMPLETIONS, _body(server, self.served.model, read, job))
        if reply.status != 200:
            message = f"{server.name} refused the read ({reply.status})"
            raise StaleError(not_judged("error", message))
        rows = _rows(reply)
        if reply.body.get("system_fingerprint") != self._build:
            message = f"{server.name} answers from servers with different models or flags"
            raise StaleError(not_judged("unavailable", message))
        return vllm_protocol.checked(read, rows)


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


def _rows(reply: Reply) -> Rows:
    try:
        return [
            {int(token.removeprefix("token_id:")): value for token, value in (row or {}).items()}
            for row in reply.body["choices"][0]["logprobs"]["top_logprobs"]
        ]
    except (AttributeError, LookupError, TypeError, ValueError):
        raise not_judged("bad_answer", "the reply holds no log-probabilities") from None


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


async def _trial_read(server: Server, model: str, frame: Frame, canvas: int | None) -> object:
    """Check that a read gives log-probabilities, and return vLLM's name for its set-up."""
    labels = tuple((token,) for token in range(64))
    width = min(canvas or 0, WIDTH_STEP)
    read = Read(frame.before + frame.after, (0,) * width, (Slot(0, labels),))
    reply = await server.probe(_COMPLETIONS, _body(server, model, read, Job()))
    if reply.status != 200:
        raise _refusal(server, reply)
    rows = _rows(reply)
    if len(rows) != (width or 1) or not rows[0].keys() >= set(read.label_ids):
        raise ConfigError(
            f"{server.name} does not return the positions and labels asked for. Use vLLM 0.35, "
            "with no max_new_tokens in its --generation-config."
        )
    values = [value for value in rows[0].values() if isinstance(value, float)]
    if math.fsum(math.exp(min(value, 1)) for value in values) > 1.1:
        raise vllm_protocol.logits_error()
    return reply.body.get("system_fingerprint")


def _refusal(server: Server, reply: Reply) -> ConfigError:
    return ConfigError(f"{server.name} refused a trial read ({reply.status}): {reply.complaint}")
