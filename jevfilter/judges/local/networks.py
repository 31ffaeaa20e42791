"""Loads a checkpoint as a function from token ids to numbers."""

import hashlib
import logging
import shutil
from collections.abc import Callable, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from filelock import FileLock
from numpy.typing import NDArray

from jevfilter._util.folders import cache_folder
from jevfilter.core.errors import ConfigError, MissingExtraError
from jevfilter.judges.checkpoint import Checkpoint
from jevfilter.judges.local.graphs import GRAPH_VERSION, Outputs, family_of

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
    """Convert once. The folder appears whole or not at all, however many processes start."""
    key = hashlib.sha256(
        checkpoint.identity.encode() + (adapter.read_bytes() if adapter else b"")
    ).hexdigest()[:16]
    folder = (
        cache_folder()
        / f"{key}-{'' if outputs == 'logits' else outputs + '-'}{precision}-{GRAPH_VERSION}"
    )
    if not folder.exists():
        from jevfilter.judges.local.graphs.convert import convert

        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if not folder.exists():
                logger.info("Converting %s. This happens once.", checkpoint.name.split("@")[0])
                draft = folder.with_suffix(".draft")
                shutil.rmtree(draft, ignore_errors=True)
                draft.mkdir()
                convert(
                    checkpoint,
                    draft / _GRAPH_FILE,
                    quantise=precision == "int8",
                    outputs=outputs,
                    adapter=adapter,
                )
                draft.rename(folder)
    return folder / _GRAPH_FILE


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
