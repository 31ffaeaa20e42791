"""An output file that a later run can continue, wherever this one stops.

Each batch is entered in the journal and then written. To resume is to walk the input, the journal
and the output side by side, and to cut the output after the last batch that is whole.
"""

import contextlib
import hashlib
import itertools
import json
import logging
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

from jevfilter.cli.io.journal import Batch, Journal
from jevfilter.cli.io.progress import ROWS, counts_of
from jevfilter.cli.io.rows import Row
from jevfilter.cli.io.writing import Format, Result, check_output
from jevfilter.core.errors import ConfigError

logger = logging.getLogger("jevfilter")


def journal_path(output: Path) -> Path:
    """Beside the real file, so that a run through a link finds the same lock."""
    return Path(f"{output.resolve()}.resume")


def check_usable(path: Path, source: str, resume: bool) -> None:
    """Refuse what can be refused before any file is made."""
    with _errors(path):
        check_output(path, "/dev/stdin" if source == "-" else source)
        if path.exists() and not path.is_file():
            raise ConfigError(f"{path} is not a regular file. Leave --output out, and use a pipe.")
        _check_unused(path, resume)


def _check_unused(path: Path, resume: bool) -> None:
    if not (path.exists() and path.stat().st_size):
        return
    if not journal_path(path).exists():
        raise ConfigError(
            f"{path} already exists, and cannot be resumed without {journal_path(path).name}. "
            "Delete it, or name another output."
        )
    if not resume:
        raise ConfigError(
            f"{path} already exists. Add --resume to continue it, or delete it to start again."
        )


@contextlib.contextmanager
def open_output(path: Path, form: Format, resume: bool) -> Iterator["OutputFile"]:
    with (
        contextlib.closing(Journal(journal_path(path))) as journal,
        contextlib.ExitStack() as stack,
    ):
        with _errors(path):
            _check_unused(path, resume)  # Another run may have ended before we had the lock.
            if not path.exists():
                journal.clear_settings()
            file = stack.enter_context(path.open("a+b", buffering=0))
        yield OutputFile(path, file, journal, form)


class OutputFile:
    """Call `skip_written`, then `write` for each batch that is left, and then `finish`."""

    def __init__(self, path: Path, file: BinaryIO, journal: Journal, form: Format) -> None:
        self._path = path
        self._file = file
        self._format = form
        self._size = os.fstat(file.fileno()).st_size
        self.journal = journal
        self.batches = 0
        """How many the file holds, and so the number of the next."""
        self.earlier: Counter[str] = Counter()
        """The summary of what earlier runs wrote."""

    def check_settings(self, digests: Mapping[str, str]) -> None:
        """Refuse to mix two runs in one file. While it has no row, anything may change."""
        saved, first = self.journal.settings(), self.journal.batch(0)
        if changed := [name for name, own in digests.items() if saved.get(name, own) != own]:
            if self._size and first and first.rows:
                raise self._refusal(f"the {changed[0]} changed since it was started")
            self.journal.clear_settings()
        self.journal.add_settings(digests)

    def skip_written(self, batches: Iterator[list[Row]]) -> Iterator[list[Row]]:
        """Check the batches that the file already holds, and return the rest."""
        end, batch = 0, self.journal.batch(0)
        if self._size and not batch:
            raise self._refusal(f"{journal_path(self._path).name} does not describe it")
        while batch and end + batch.size <= self._size:
            rows, following = next(batches, []), self.journal.batch(batch.number + 1)
            self._check_input(batch, rows, is_last=following is None)
            self._check_output(batch, end, is_last=following is None)
            if len(rows) > batch.rows:  # Appended rows have joined the last retrieved set.
                batches = itertools.chain([rows], batches)
                break
            self.batches += 1
            self.earlier.update(batch.counts)
            end, batch = end + batch.size, following
        if end < self._size:
            logger.info(
                "Writing the last %s bytes of %s again.", f"{self._size - end:,}", self._path
            )
            with _errors(self._path):
                self._file.truncate(end)
        self.journal.drop_batches(self.batches)
        return batches

    def write(self, results: Sequence[Result]) -> None:
        header = "" if self.batches else self._format.header
        text = header + "".join(map(self._format.line, results))
        data = text.encode("utf-8", "backslashreplace")  # As on standard output.
        source = _input_digest([result.row for result in results])
        self.journal.add_batch(
            Batch(self.batches, len(results), source, len(data), _digest(data), counts_of(results))
        )
        with _errors(self._path):
            while data:
                data = data[self._file.write(data) :]
        self.batches += 1

    def finish(self) -> None:
        if not self.batches:
            self.write([])
        with _errors(self._path):
            os.fsync(self._file.fileno())
        self.journal.end_run(self.batches - 1)

    def _check_input(self, batch: Batch, rows: list[Row], is_last: bool) -> None:
        if batch.rows and not rows:
            count = self.earlier[ROWS]
            raise self._refusal(f"the input changed: it now ends after {count:,} rows")
        if _input_digest(rows[: batch.rows] if is_last else rows) != batch.input:
            place = "at" if batch.rows == len(rows) == 1 else "in the set that starts at"
            raise self._refusal(f"the input changed {place} line {rows[0].line}")

    def _check_output(self, batch: Batch, start: int, is_last: bool) -> None:
        with _errors(self._path):
            self._file.seek(start)
            data = self._file.read(batch.size)
        if _digest(data) != batch.output:
            raise self._refusal(f"it was edited, at or after row {self.earlier[ROWS] + 1:,}")
        # In an unfinished run it is the journal that is behind, as after a power cut.
        if is_last and batch.ended_run and start + batch.size < self._size:
            raise self._refusal("something else has added to it")

    def _refusal(self, cause: str) -> ConfigError:
        return ConfigError(
            f"cannot resume {self._path}: {cause}. "
            "Undo that, name another output, or delete this one to start again."
        )


def _input_digest(rows: Sequence[Row]) -> bytes:
    """Of the rows and not the file's bytes, so that a JSON array can grow too."""
    return _digest(json.dumps([row.source or row.fields for row in rows]).encode())


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:8]


@contextlib.contextmanager
def _errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ConfigError(f"cannot write {path}: {error.strerror}.") from None
