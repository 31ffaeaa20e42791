"""Reads from a vLLM engine that this process starts and owns."""

from __future__ import annotations

import asyncio
import atexit
import json
import os
import threading
import uuid
from collections.abc import Mapping
from typing import Any, Self

from jevfilter._util.sync import BackgroundLoop, on_fork
from jevfilter.core.errors import ConfigError, not_judged
from jevfilter.judges.canvas import vllm_protocol
from jevfilter.judges.canvas.compiler import Read
from jevfilter.judges.canvas.engine import Engine, Job, Rows, Served, frame_of, tokenizer_of
from jevfilter.judges.checkpoint import Checkpoint
from jevfilter.judges.http import PRIORITY
from jevfilter.judges.startup import StaleError

MAX_DEFAULT_CONTEXT = 8192

# vLLM's engine lives on the loop that made it, and callers come from any.
_home = BackgroundLoop("jevfilter-vllm")
_engines: dict[str, ProcessEngine] = {}
_starting = threading.Lock()
on_fork(_engines.clear)


class ProcessEngine(Engine):
    def __init__(self, llm: Any, checkpoint: Checkpoint) -> None:
        from vllm.entrypoints.serve.utils.fingerprint import get_system_fingerprint

        self._llm = llm
        config, diffusion = llm.vllm_config.model_config, llm.vllm_config.diffusion_config
        if config.logprobs_mode.endswith("logits"):
            raise vllm_protocol.logits_error()
        tokenizer = llm.get_tokenizer()
        if not tokenizer.chat_template:
            raise ConfigError(vllm_protocol.NO_CHAT_TEMPLATE.format(model=checkpoint.name))
        self.served = Served(
            model=checkpoint.name,
            runtime=get_system_fingerprint(llm.vllm_config),
            identity=checkpoint.identity,
            tokenizer=tokenizer_of(checkpoint),
            frame=frame_of(tokenizer),
            context_length=config.max_model_len,
            canvas_length=diffusion.canvas_length if diffusion else None,
            vocabulary_size=config.get_vocab_size(),
        )

    @classmethod
    def shared(cls, model: str, engine_args: Mapping[str, Any]) -> ProcessEngine:
        """Start an engine, unless the process has one like it: a GPU has room for only one."""
        key = json.dumps([model, engine_args], sort_keys=True, default=repr)
        with _starting:
            if key in _engines and _engines[key]._llm.errored:
                _engines.pop(key)._llm.shutdown()
            if key not in _engines:
                _engines[key] = _home.submit(cls._start(Checkpoint(model), engine_args)).result()
            return _engines[key]

    @classmethod
    async def _start(cls, checkpoint: Checkpoint, engine_args: Mapping[str, Any]) -> Self:
        # vLLM logs to standard output, where the commands write their rows.
        os.environ.setdefault("VLLM_LOGGING_STREAM", "ext://sys.stderr")
        from vllm import AsyncEngineArgs
        from vllm.v1.engine.async_llm import AsyncLLM

        try:
            arguments = AsyncEngineArgs(**_defaults(checkpoint) | dict(engine_args))
            llm = AsyncLLM.from_engine_args(arguments)
        except Exception as error:
            raise ConfigError(f"vLLM could not start {checkpoint.name}: {error}") from error
        try:
            engine = cls(llm, checkpoint)
        except BaseException:
            llm.shutdown()
            raise
        atexit.register(_stop, llm, os.getpid())
        return engine

    async def run(self, read: Read, job: Job) -> Rows:
        rows = await asyncio.wrap_future(_home.submit(self._generate(read, job)))
        return vllm_protocol.checked(read, rows)

    async def _generate(self, read: Read, job: Job) -> Rows:
        from vllm import SamplingParams
        from vllm.exceptions import GracefulHTTPError, VLLMError
        from vllm.inputs import tokens_input

        parameters, extra = vllm_protocol.sampling(read, job)
        salt = job.tenant.encode(errors="backslashreplace").hex() or None
        rows: list[dict[int, Any]] = []
        try:
            async for result in self._llm.generate(
                tokens_input(list(read.prompt), cache_salt=salt),
                SamplingParams(**parameters, extra_args=extra or None, detokenize=False),
                uuid.uuid4().hex,
                priority=PRIORITY[job.lane],
            ):
                rows = result.outputs[0].logprobs or []
        except GracefulHTTPError:
            raise not_judged("overloaded", "vLLM's queue is full") from None
        except VLLMError as error:
            if self._llm.errored:
                raise StaleError(not_judged("unavailable", "vLLM's engine died")) from None
            raise not_judged("error", f"vLLM raised {type(error).__name__}") from None
        return [{token: entry.logprob for token, entry in row.items()} for row in rows]


def _defaults(checkpoint: Checkpoint) -> dict[str, Any]:
    text = checkpoint.config.get("text_config", checkpoint.config)
    longest = text.get("max_position_embeddings", MAX_DEFAULT_CONTEXT)
    defaults = {
        "model": checkpoint.source,
        "revision": checkpoint.revision,
        "max_model_len": min(longest, MAX_DEFAULT_CONTEXT),
        "max_num_seqs": 32,
        "scheduling_policy": "priority",
        "language_model_only": True,
        "disable_log_stats": True,
    }
    if checkpoint.is_diffusion:
        defaults["diffusion_config"] = {"canvas_length": 64}
    return defaults


def _stop(llm: Any, owner: int) -> None:
    if os.getpid() == owner:
        llm.shutdown()
