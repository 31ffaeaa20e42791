"""The cache of converted files. An entry is used only if it matches its checksums."""

import contextlib
import json
import logging
import os
import shutil
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path

from filelock import FileLock

from jevfilter._util.folders import cache_folder
from jevfilter.core.errors import ConfigError

logger = logging.getLogger("jevfilter")

CHECKSUMS_FILE = "checksums.json"
_CHUNK_BYTES = 1 << 18


def converted(key: str, files: Sequence[str], write: Callable[[Path], None]) -> Path:
    """Give the entry's folder. If it is absent or damaged, `write` puts `files` in a new one.

    A sound entry is only read, so the cache can be read-only.
    """
    folder = cache_folder() / key
    if not (problem := _problem(folder, files)):
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if problem := _problem(folder, files):  # Another process may have built it by now.
                if os.path.lexists(folder):
                    logger.warning("Converting %s again: %s.", folder, problem)
                _build(folder, files, write)
    except OSError as error:
        raise ConfigError(
            f"{folder} has to be built, since {problem}, but cannot be written "
            f"({error.strerror or type(error).__name__}). Make room there, make it writable, or "
            "set JEVFILTER_CACHE to another folder."
        ) from error
    return folder


def _problem(folder: Path, files: Sequence[str]) -> str | None:
    if not os.path.lexists(folder):
        return "it does not exist"
    try:
        stored = dict(json.loads((folder / CHECKSUMS_FILE).read_bytes()))
    except (OSError, ValueError, TypeError):
        return "it has no readable checksums"
    for name in files:
        try:
            if _checksum(folder / name) != stored.get(name):
                return f"{name} does not match its checksum"
        except OSError:
            return f"{name} is missing or unreadable"
    return None


def _checksum(path: Path) -> dict[str, int]:
    """CRC-32, as it is paid at every start. It guards against accidents, not against tampering."""
    crc = 0
    with path.open("rb", buffering=0) as file:
        while chunk := file.read(_CHUNK_BYTES):
            crc = zlib.crc32(chunk, crc)
        return {"bytes": file.tell(), "crc32": crc}


def _build(folder: Path, files: Sequence[str], write: Callable[[Path], None]) -> None:
    """The folder appears whole or not at all, even across a power cut."""
    draft = folder.with_suffix(".draft")
    # Removed, never overwritten: a process that has the old files mapped keeps them.
    _remove(folder)
    _remove(draft)
    draft.mkdir()
    try:
        write(draft)
        checksums = {name: _checksum(draft / name) for name in files}
        (draft / CHECKSUMS_FILE).write_text(json.dumps(checksums), "utf-8")
        for path in draft.iterdir():
            with path.open("r+b") as file:
                os.fsync(file.fileno())
        _sync_folder(draft)
        draft.rename(folder)
        _sync_folder(folder.parent)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _sync_folder(folder: Path) -> None:
    # Windows and some network file systems cannot. A lost entry is then only built again.
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
