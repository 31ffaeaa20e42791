"""Reads and writes fitted files: safetensors, with a manifest and a checksum in its metadata."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from jevfilter.core.errors import ConfigError
from jevfilter.judges.fitted.manifests import FORMAT_VERSION, Manifest

MAX_BYTES = 2**28

C = TypeVar("C", bound=Manifest)
Tensors = Mapping[str, NDArray[Any]]


@dataclass(frozen=True)
class Fitted(Generic[C]):
    manifest: C
    tensors: Tensors

    def to_bytes(self) -> bytes:
        manifest = self.manifest.model_dump_json()
        tensors = {name: np.ascontiguousarray(tensor) for name, tensor in self.tensors.items()}
        return safetensors.numpy.save(
            tensors, {"jevfilter": manifest, "sha256": _digest(manifest, tensors)}
        )


def load(path: Path, kind: type[C]) -> tuple[Fitted[C], str]:
    """Give a file's content, and its checksum."""
    again = f"Write it again with `jevfilter {kind.command}`."
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ConfigError(f"{path} is over the limit of {MAX_BYTES:,} bytes.")
        with safe_open(path, "np") as file:
            metadata, names = file.metadata() or {}, file.keys()
            if "jevfilter" not in metadata:
                raise ConfigError(f"{path} was not written by jevfilter. {again}")
            tensors = {name: file.get_tensor(name) for name in names}
        text = metadata["jevfilter"]
        said = dict(json.loads(text))
        if metadata.get("sha256") != (digest := _digest(text, tensors)):
            raise ConfigError(f"{path} is damaged: its checksum is wrong. {again}")
        if said.get("version", 0) > FORMAT_VERSION:
            raise ConfigError(f"a later jevfilter wrote {path}. Upgrade this one.")
        if said.get("kind") != (wanted := kind.model_fields["kind"].default):
            raise ConfigError(f"{path} is for {said.get('kind')}:, not for {wanted}:.")
        return Fitted(kind.model_validate(said), tensors), digest
    except ConfigError:
        raise
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror or error}.") from None
    except (SafetensorError, ValueError, TypeError, RecursionError):
        raise ConfigError(f"{path} is damaged, or is no safetensors file. {again}") from None


def _digest(manifest: str, tensors: Tensors) -> str:
    digest = hashlib.sha256(manifest.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {tensor.shape}".encode() + tensor.tobytes())
    return digest.hexdigest()
