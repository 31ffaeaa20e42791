"""The side file of an output: a run's settings, what it wrote, and answers not yet written.

It holds digests and numbers, and none of the rows' text. Whoever has it open has it locked.
"""

import contextlib
import json
import sqlite3
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from jevfilter.core.errors import ConfigError

FORMAT_VERSION = 1

_APPLICATION_ID = 0x4A455652
_LOCK_WAIT_SECONDS = 1
_SCHEMA = (
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
    "CREATE TABLE settings (name TEXT PRIMARY KEY, digest TEXT)",
    "CREATE TABLE batches (number INTEGER PRIMARY KEY, rows INTEGER, input BLOB, size INTEGER, "
    "output BLOB, counts TEXT, ended_run INTEGER DEFAULT 0)",
    "CREATE TABLE answers (batch INTEGER, request BLOB, response BLOB, "
    "PRIMARY KEY (batch, request)) WITHOUT ROWID",
)


@dataclass(frozen=True)
class Batch:
    """Rows that were decided and written together."""

    number: int
    rows: int
    input: bytes
    """The digest of its rows."""
    size: int
    output: bytes
    """The digest of its `size` bytes in the output."""
    counts: Mapping[str, int]
    """Its share of the summary."""
    ended_run: bool = False


class Journal:
    """Any thread may use it. Every change is committed before its method returns."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._failure: str | None = None
        with self._errors():
            self._file = sqlite3.connect(
                path, _LOCK_WAIT_SECONDS, isolation_level=None, check_same_thread=False
            )
            try:
                self._open()
            except BaseException:
                self._file.close()
                raise

    def close(self) -> None:
        with self._lock:
            self._file.close()

    def settings(self) -> dict[str, str]:
        with self._transaction() as file:
            return dict(file.execute("SELECT name, digest FROM settings"))

    def add_settings(self, digests: Mapping[str, str]) -> None:
        with self._transaction() as file:
            file.executemany("INSERT OR IGNORE INTO settings VALUES (?, ?)", digests.items())

    def clear_settings(self) -> None:
        """The answers go too, since they were given under those settings."""
        with self._transaction() as file:
            file.execute("DELETE FROM settings")
            file.execute("DELETE FROM answers")

    def batch(self, number: int) -> Batch | None:
        with self._transaction() as file:
            found = file.execute("SELECT * FROM batches WHERE number = ?", (number,)).fetchone()
        if found is None:
            return None
        _, rows, source, size, output, counts, ended_run = found
        return Batch(number, rows, source, size, output, json.loads(counts), bool(ended_run))

    def add_batch(self, batch: Batch) -> None:
        """Its own answers stay, since writing it may fail, and appended rows may join it."""
        values = batch.number, batch.rows, batch.input, batch.size, batch.output
        with self._transaction() as file:
            counts = json.dumps(batch.counts)
            file.execute("INSERT INTO batches VALUES (?, ?, ?, ?, ?, ?, 0)", (*values, counts))
            file.execute("DELETE FROM answers WHERE batch < ?", (batch.number,))

    def drop_batches(self, first: int) -> None:
        with self._transaction() as file:
            file.execute("DELETE FROM batches WHERE number >= ?", (first,))

    def end_run(self, last: int) -> None:
        with self._transaction() as file:
            query = "UPDATE batches SET ended_run = 1 WHERE number = ? AND NOT ended_run"
            file.execute(query, (last,))

    def answer(self, batch: int, request: bytes) -> bytes | None:
        with self._transaction() as file:
            query = "SELECT response FROM answers WHERE batch = ? AND request = ?"
            found = file.execute(query, (batch, request)).fetchone()
        return bytes(found[0]) if found else None

    def add_answer(self, batch: int, request: bytes, response: bytes) -> None:
        with self._transaction() as file:
            query = "INSERT OR REPLACE INTO answers VALUES (?, ?, ?)"
            file.execute(query, (batch, request, response))

    def _open(self) -> None:
        def one(query: str) -> int:
            return int(self._file.execute(query).fetchone()[0])

        # The lock now lasts until the file is closed or the process dies.
        self._file.execute("PRAGMA locking_mode = EXCLUSIVE")
        with self._file:
            self._file.execute("BEGIN EXCLUSIVE")
            if not one("SELECT count(*) FROM sqlite_master"):
                for statement in _SCHEMA:
                    self._file.execute(statement)
        if one("PRAGMA application_id") != _APPLICATION_ID:
            raise ConfigError(f"{self._path} is not jevfilter's. Name another output.")
        if one("PRAGMA user_version") > FORMAT_VERSION:
            raise ConfigError(f"a later jevfilter wrote {self._path}. Upgrade to resume it.")
        # A commit then survives a kill without waiting for the disk.
        self._file.execute("PRAGMA journal_mode = WAL")
        self._file.execute("PRAGMA synchronous = NORMAL")

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            if self._failure:  # Reads fail too, so that nothing is asked that cannot be saved.
                raise ConfigError(self._failure)
            with self._errors(), self._file:
                self._file.execute("BEGIN")
                yield self._file

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
                self._failure = f"another run is writing {self._path.with_suffix('')}."
            else:
                self._failure = f"cannot use {self._path}: {error}."
            raise ConfigError(self._failure) from None
