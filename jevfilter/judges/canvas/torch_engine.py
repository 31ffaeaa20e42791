"""Reads from transformers' DiffusionGemma, one at a time."""

import asyncio
import functools
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
import transformers

from jevfilter._util.sync import on_fork
from jevfilter.core.errors import ConfigError
from jevfilter.judges.canvas.compiler import Read
from jevfilter.judges.canvas.engine import Engine, Job, Rows, Served, frame_of, tokenizer_of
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
        config = self._model.config
        self.served = Served(
            model=name,
            runtime=f"torch in {dtype}",
            identity=checkpoint.identity,
            tokenizer=tokenizer_of(checkpoint),
            frame=frame_of(transformers.AutoTokenizer.from_pretrained(folder)),
            context_length=min(context, config.text_config.max_position_embeddings),
            canvas_length=min(canvas, config.canvas_length),
            vocabulary_size=config.text_config.vocab_size,
        )

    async def run(self, read: Read, job: Job) -> Rows:
        return await asyncio.get_running_loop().run_in_executor(_worker(), self._forward, read)

    def _forward(self, read: Read) -> Rows:
        labels = read.label_ids
        with torch.inference_mode():
            logits = canvas_logits(self._model, [read.prompt], [read.canvas])[0]
            rows = logits.log_softmax(-1)[:, labels].tolist()
        return [dict(zip(labels, row, strict=True)) for row in rows]
