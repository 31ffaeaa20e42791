"""Loads a checkpoint as a function from token ids to numbers."""

import hashlib
import logging
from collections.abc import Callable, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from jevfilter.core.errors import ConfigError, MissingExtraError
from jevfilter.judges.checkpoint import Checkpoint
from jevfilter.judges.local.converted import converted
from jevfilter.judges.local.graphs import GRAPH_VERSION, WEIGHTS_FILE, Outputs, family_of

logger = logging.getLogger("jevfilter")

Network = Callable[[Mapping[str, Any]], NDArray[np.float32]]
"""Takes the inputs that the modules of `graphs` describe. It is safe to call from many threads."""

_Session = Callable[[Mapping[str, Any]], list[NDArray[np.float32]]]
_GRAPH_FILE = "model.onnx"


def load_network(checkpoint: Checkpoint, precision: str) -> Network:
    """Run the model in ONNX Runtime if we can write its graph, and else in torch."""
    if family_of(checkpoint.config):
        return _onnx_network(_converted(checkpoint, precision))
    from jevfilter.judges.local.torch_networks import torch_network

    checkpoint.verify()
    return torch_network(checkpoint)


def load_states(
    checkpoint: Checkpoint, precision: str = "int8", adapter: Path | None = None
) -> Network:
    """Run an encoder for its tokens' states, and not for its head."""
    if family_of(checkpoint.config, needs_head=False) not in {"bert", "deberta"}:
        raise ConfigError(f"{checkpoint.name} is no BERT, RoBERTa or DeBERTa-v3 encoder.")
    checkpoint.download()
    return _onnx_network(_converted(checkpoint, precision, "states", adapter))


def load_both(checkpoint: Checkpoint, precision: str) -> _Session:
    """Run a classifier for its logits, and for its tokens' states."""
    checkpoint.download()
    return _session(_converted(checkpoint, precision, "both"))


def check_runtime(checkpoint: Checkpoint) -> None:
    """Say what is missing before anything large is downloaded."""
    if not family_of(checkpoint.config) and not all(map(find_spec, ("torch", "transformers"))):
        raise MissingExtraError(f"The architecture of {checkpoint.name}", "torch")


def _converted(
    checkpoint: Checkpoint, precision: str, outputs: Outputs = "logits", adapter: Path | None = None
) -> Path:
    """Give the path of the model's graph, which is converted once and verified each time."""

    def write(folder: Path) -> None:
        from jevfilter.judges.local.graphs.convert import convert

        checkpoint.verify()  # Or else a damaged download would get sound checksums.
        logger.info("Converting %s. This happens once.", checkpoint.name.split("@")[0])
        quantise = precision == "int8"
        convert(
            checkpoint, folder / _GRAPH_FILE, quantise=quantise, outputs=outputs, adapter=adapter
        )

    digest = hashlib.sha256(
        checkpoint.identity.encode() + (adapter.read_bytes() if adapter else b"")
    ).hexdigest()[:16]
    key = f"{digest}-{'' if outputs == 'logits' else outputs + '-'}{precision}-{GRAPH_VERSION}"
    return converted(key, (_GRAPH_FILE, WEIGHTS_FILE), write) / _GRAPH_FILE


def _onnx_network(path: Path) -> Network:
    run = _session(path)
    return lambda inputs: run(inputs)[0]


def _session(path: Path) -> _Session:
    options = onnxruntime.SessionOptions()
    # One core a sequence. It also leaves the session without threads, so it survives a fork.
    options.intra_op_num_threads = 1
    options.enable_mem_pattern = False  # It would keep a plan for every length that it meets.
    options.log_severity_level = 4  # Failures arrive as exceptions.
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [node.name for node in session.get_inputs()]

    def run(inputs: Mapping[str, Any]) -> list[NDArray[np.float32]]:
        feed = {name: np.asarray(inputs[name], dtype=np.int64) for name in names}
        return list(session.run(None, feed))

    return run
