"""Reads from transformers' DiffusionGemma, one at a time."""

import asyncio
import functools
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import torch
import transformers

from jevfilter._util.sync import on_fork
from jevfilter.core.errors import ConfigError, not_judged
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
from jevfilter.judges.canvas.reference import canvas_logits
from jevfilter.judges.checkpoint import Checkpoint

_loading = threading.Lock()


@functools.cache
def _worker() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1, thread_name_prefix="jevfilter-torch")


on_fork(_worker.cache_clear)


@functools.cache
def _load(folder: str, _identity: str, device: str, dtype: str) -> Any:
    model: Any = transformers.DiffusionGemmaForBlockDiffusion
    return model.from_pretrained(
        folder, dtype=getattr(torch, dtype), device_map=device, use_safetensors=True
    )


@dataclass
class _WithImages:
    """The model, with more inputs for its next pass. It keeps the masks that it is given, so an
    image's tokens attend causally, as they do in vLLM."""

    model: Any
    inputs: dict[str, torch.Tensor]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.model, name)

    def __call__(self, **inputs: Any) -> Any:
        return self.model(**inputs, **self.inputs)


class TorchEngine(Engine):
    def __init__(
        self, name: str, device: str | None, dtype: str | None, canvas: int, context: int
    ) -> None:
        checkpoint = Checkpoint(name)
        if not checkpoint.is_diffusion:
            raise ConfigError(f"{name} is not DiffusionGemma. Name other models as local:MODEL.")
        device = device or ("cuda" if torch.cuda.is_available() else "cpu")
        if device.startswith("cuda") and not torch.cuda.is_available():
            raise ConfigError(
                "torch finds no CUDA device. Set device=cpu, or install its CUDA build."
            )
        dtype = dtype or ("float32" if device == "cpu" else "bfloat16")
        folder = str(checkpoint.download())
        checkpoint.verify()
        try:
            with _loading:
                self._model = _load(folder, checkpoint.identity, device, dtype)
        except (OSError, RuntimeError, ValueError) as error:
            raise ConfigError(f"torch could not load {name}: {error}") from error
        config, plain = self._model.config, tokenizer_of(checkpoint)
        frame = frame_of(transformers.AutoTokenizer.from_pretrained(folder))
        self._checkpoint = checkpoint
        self.served = Served(
            model=name,
            runtime=f"torch in {dtype}",
            identity=checkpoint.identity,
            tokenizer=plain,
            frame=without_odd_thought(frame, plain),
            context_length=min(context, config.text_config.max_position_embeddings),
            canvas_length=min(canvas, config.canvas_length),
            vocabulary_size=config.text_config.vocab_size,
        )

    async def run(self, read: Read, job: Job) -> Rows:
        return (await self.look(read, job))[0]

    async def look(self, read: Read, job: Job) -> tuple[Rows, int]:
        return await asyncio.get_running_loop().run_in_executor(_worker(), self._forward, read, job)

    @functools.cached_property
    def _processor(self) -> Any:
        if not (path := self._checkpoint.processor_file()):
            raise BlindError("the checkpoint has no processor_config.json")
        library: Any = transformers
        return library.Gemma4ImageProcessorPil.from_pretrained(path.parent)

    def _forward(self, read: Read, job: Job) -> tuple[Rows, int]:
        labels = read.label_ids
        with torch.inference_mode():
            model, prompt = self._shown(read, job) if job.pictures else (self._model, read.prompt)
            try:
                logits = canvas_logits(model, [prompt], [read.canvas])[0]
            except (IndexError, RuntimeError, ValueError) as error:
                if not job.pictures:
                    raise
                raise not_judged("error", f"torch raised {type(error).__name__}") from error
            rows = logits.log_softmax(-1)[:, labels].tolist()
        return [dict(zip(labels, row, strict=True)) for row in rows], len(prompt)

    def _shown(self, read: Read, job: Job) -> tuple[Any, tuple[int, ...]]:
        """Give the model its images, and the prompt their tokens."""
        model, config = self._model, self._model.config
        found = self._processor([picture.pixels for picture in job.pictures], return_tensors="pt")
        counts = iter(found["num_soft_tokens_per_image"])
        prompt = []
        for token in read.prompt:
            if token == config.image_token_id:
                prompt += [config.boi_token_id, *[token] * int(next(counts)), config.eoi_token_id]
            else:
                prompt.append(token)
        inputs = {n: found[n].to(model.device) for n in ("pixel_values", "image_position_ids")}
        return _WithImages(model, inputs), tuple(prompt)
