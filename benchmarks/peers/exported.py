"""The reranker as it is usually put on ONNX Runtime: exported from torch, in padded batches."""

from __future__ import annotations

import logging
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from onnxruntime import quantization
from tokenizers import Tokenizer

from jevfilter.judges.checkpoint import Checkpoint
from jevfilter.judges.local.models import DEFAULTS

FOLDER = Path(__file__).parent.parent.parent / "build" / "exported"
INPUTS = ("input_ids", "attention_mask", "token_type_ids")

Feed = dict[str, np.ndarray]


def feeder() -> Callable[[str, list[str]], Feed]:
    tokenizer = Tokenizer.from_file(str(Checkpoint(DEFAULTS["relevance"]).tokenizer_file()))
    tokenizer.enable_padding()
    tokenizer.enable_truncation(512)

    def feed(query: str, passages: list[str]) -> Feed:
        pairs = tokenizer.encode_batch([(query, passage) for passage in passages])
        parts = (
            [getattr(pair, part) for pair in pairs]
            for part in ("ids", "attention_mask", "type_ids")
        )
        return dict(zip(INPUTS, map(np.array, parts), strict=True))

    return feed


def made(name: str, make: Callable[[Path], object]) -> Path:
    FOLDER.mkdir(parents=True, exist_ok=True)
    if not (path := FOLDER / f"{name}.onnx").exists():
        logging.disable(logging.WARNING)
        with warnings.catch_warnings(action="ignore"):
            make(path)
        logging.disable(logging.NOTSET)
    return path


def float32() -> Path:
    def export(path: Path) -> None:
        import torch
        import transformers

        folder = Checkpoint(DEFAULTS["relevance"]).download()
        model = transformers.BertForSequenceClassification.from_pretrained(
            folder, attn_implementation="eager"
        )
        example = {k: torch.tensor(v) for k, v in feeder()("a", ["b", "c d"]).items()}
        axes = {name: {0: "batch", 1: "tokens"} for name in INPUTS}
        torch.onnx.export(
            model,
            (),
            path,
            kwargs=example,
            input_names=list(INPUTS),
            dynamic_axes=axes,
            dynamo=False,
            opset_version=17,
        )

    return made("float32", export)


def dynamic_int8() -> Path:
    return made(
        "dynamic",
        lambda path: quantization.quantize_dynamic(
            float32(), path, op_types_to_quantize=["MatMul"]
        ),
    )


def static_int8(feeds: Iterable[Feed]) -> Path:
    class Reader(quantization.CalibrationDataReader):
        def get_next(self) -> Feed | None:
            return next(remaining, None)

    remaining = iter(feeds)
    options = {"op_types_to_quantize": ["MatMul"], "per_channel": True, "reduce_range": True}
    options |= {"activation_type": quantization.QuantType.QUInt8}
    options |= {
        "extra_options": {
            "MatMulConstBOnly": True,
            "OpTypesToExcludeOutputQuantization": ["MatMul"],
        }
    }
    return made(
        "static", lambda path: quantization.quantize_static(float32(), path, Reader(), **options)
    )


def session(path: Path, threads: int = 0) -> Callable[[Feed], Any]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    running = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda feed: running.run(None, feed)[0].ravel()
