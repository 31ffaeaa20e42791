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
from jevfilter.judges.canvas import cuts, probe, vllm_protocol
from jevfilter.judges.canvas.compiler import Read
from jevfilter.judges.canvas.engine import (
    BlindError,
    Engine,
    Job,
    Rows,
    Served,
    frame_of,
    tokenizer_of,
    without_odd_thought,
)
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
        build = get_system_fingerprint(llm.vllm_config) or "vllm"
        plain, frame = tokenizer_of(checkpoint), frame_of(tokenizer)
        self._guard = cuts.CutGuard()
        self.served = Served(
            model=checkpoint.name,
            runtime=_runtime(llm.vllm_config, build),
            identity=checkpoint.identity,
            tokenizer=plain,
            frame=without_odd_thought(frame, plain) if diffusion else frame,
            context_length=config.max_model_len,
            canvas_length=diffusion.canvas_length if diffusion else None,
            vocabulary_size=config.get_vocab_size(),
            build=build,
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
            await engine._probe()
        except BaseException:
            llm.shutdown()
            raise
        atexit.register(_stop, llm, os.getpid())
        return engine

    async def run(self, read: Read, job: Job) -> Rows:
        async def send() -> cuts.Output:
            return (await asyncio.wrap_future(_home.submit(self._generate(read, job))))[0]

        return await self._guard.run(read, send, job.has_template)

    async def look(self, read: Read, job: Job) -> tuple[Rows, int]:
        media = self._llm.vllm_config.model_config.multimodal_config
        if media is None or not media.get_limit_per_prompt("image"):
            raise BlindError("add engine.language_model_only=false to the judge")
        try:
            output, length = await asyncio.wrap_future(_home.submit(self._generate(read, job)))
        except StaleError as error:
            if self._llm.errored:
                raise
            raise error.failure from None
        return output.rows, length

    async def _probe(self) -> None:
        if vllm_protocol.can_probe(self.served):
            found = await probe.take(self.served, lambda read: self.run(read, Job()))
            self.served = vllm_protocol.probed(self.served, found, self._guard)

    async def _generate(self, read: Read, job: Job) -> tuple[cuts.Output, int]:
        """Also give the prompt's length, with its images' tokens."""
        from vllm import SamplingParams
        from vllm.exceptions import GracefulHTTPError, VLLMError

        parameters, extra = vllm_protocol.sampling(read, job)
        try:
            results = self._llm.generate(
                await self._prompt(read, job),
                SamplingParams(**parameters, extra_args=extra or None, detokenize=False),
                uuid.uuid4().hex,
                priority=PRIORITY[job.lane],
            )
            *_, result = [result async for result in results]
        except GracefulHTTPError:
            raise not_judged("overloaded", "vLLM's queue is full") from None
        except VLLMError as error:
            if self._llm.errored:
                raise StaleError(not_judged("unavailable", "vLLM's engine died")) from None
            raise not_judged("error", f"vLLM raised {type(error).__name__}") from None
        own, times = result.outputs[0], result.metrics
        rows = [{token: e.logprob for token, e in row.items()} for row in own.logprobs or []]
        vllm_protocol.checked(read, rows)
        is_whole = times.first_token_ts == times.last_token_ts if times else None
        return cuts.Output(rows, own.token_ids, is_whole), len(result.prompt_token_ids)

    async def _prompt(self, read: Read, job: Job) -> Any:
        from vllm.inputs import tokens_input

        salt = job.tenant.encode(errors="backslashreplace").hex() or None
        if not job.pictures:
            return tokens_input(list(read.prompt), cache_salt=salt)
        media = {"image": await asyncio.to_thread(lambda: [p.pixels for p in job.pictures])}
        prompt = {"prompt_token_ids": list(read.prompt), "multi_modal_data": media}
        try:
            rendering = self._llm.renderer.render_cmpl_async([prompt | {"cache_salt": salt}])
            return (await rendering)[0]
        except ValueError:
            raise not_judged("error", "vLLM refused the images") from None


def _runtime(config: Any, build: str) -> str:
    """The version, and the settings that move the numbers on any card."""
    model = config.model_config
    settings = {
        "dtype": str(model.dtype).removeprefix("torch."),
        "quantisation": model.quantization,
        "cache": config.cache_config.cache_dtype,
        "revision": model.revision,
        "overrides": model.hf_overrides if isinstance(model.hf_overrides, dict) else "a function",
    }
    named = (f"{name} {value}" for name, value in settings.items() if value)
    return ", ".join([vllm_protocol.runtime_of(build), *named])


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
        "disable_log_stats": not checkpoint.is_diffusion,  # Its timings show a cut canvas.
    }
    if checkpoint.is_diffusion:
        defaults["diffusion_config"] = {"canvas_length": 64}
    return defaults


def _stop(llm: Any, owner: int) -> None:
    if os.getpid() == owner:
        llm.shutdown()
