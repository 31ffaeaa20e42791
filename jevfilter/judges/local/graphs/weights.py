"""Reads tensors from a checkpoint, one at a time."""

from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (teaches NumPy to read bfloat16)
import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open
from safetensors.numpy import load_file


class Weights:
    """The tensors in a folder's safetensors files, sharded or not.

    An `adapter` holds `NAME.up` and `NAME.down`, whose product is added to the tensor `NAME`.
    """

    def __init__(self, files: list[Path], adapter: Path | None = None) -> None:
        self._adapter = load_file(adapter) if adapter else {}
        self._files: dict[str, Path] = {}
        for path in files:
            with safe_open(path, "np") as tensors:
                self._files.update(dict.fromkeys(tensors.keys(), path))

    def __contains__(self, name: str) -> bool:
        return name in self._files

    def __getitem__(self, name: str) -> NDArray[np.float32]:
        tensor, bare = self.stored(name).astype(np.float32, copy=False), name.partition(".")[2]
        if f"{bare}.up" in self._adapter:
            up, down = (
                self._adapter[f"{bare}.{side}"].astype(np.float32) for side in ("up", "down")
            )
            tensor = tensor + up @ down
        return tensor

    def stored(self, name: str) -> NDArray[Any]:
        """Read a tensor, leaving float16 as it is."""
        name = name if name in self else name.partition(".")[2]  # A bare encoder has no prefix.
        # Opened anew each time: the pages of an open file would all count as our memory.
        with safe_open(self._files[name], "np") as tensors:
            tensor: NDArray[Any] = tensors.get_tensor(name)
        return tensor if tensor.dtype == np.float16 else tensor.astype(np.float32, copy=False)
