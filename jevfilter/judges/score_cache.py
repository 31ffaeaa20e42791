"""A judge around another, which keeps its answers in a file. The file holds none of the texts."""

import contextlib
import hashlib
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path

from jevfilter._util.folders import cache_folder
from jevfilter.core.answers import Response
from jevfilter.core.errors import ConfigError
from jevfilter.core.questions import Request
from jevfilter.core.serialization import decode, encode, encode_request
from jevfilter.judges.base import Judge
from jevfilter.judges.roles import is_negated_topic
from jevfilter.judges.wrapper import JudgeWrapper

FORMAT_VERSION = 1
_APPLICATION_ID = 0x4A455653


class ScoreCache(JudgeWrapper):
    """`seconds` adds up what the answers took when they were made, kept or not."""

    def __init__(self, judge: Judge, path: Path | None = None) -> None:
        super().__init__(judge)
        self._path = path = path or cache_folder() / "scores.sqlite"
        self._running = 0
        self._share = self._since = 0.0
        self.seconds = 0.0
        self.reused = 0
        with self._errors():
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = sqlite3.connect(path, 30, isolation_level=None, check_same_thread=False)
            self._open()

    async def answer(self, request: Request) -> Response:
        info = await self.adescribe()
        # A judge that abstains has its inner judge's fingerprint, and must not get its answers.
        salt = info.details.get("abstains", "")
        if any(map(is_negated_topic, request.questions.values())):
            salt += "negated"  # Older files hold another model's answers to these.
        key = hashlib.sha256(encode_request(request) + salt.encode()).digest()
        with self._errors():
            query = "SELECT response, seconds FROM scores WHERE fingerprint = ? AND request = ?"
            row = self._file.execute(query, (info.fingerprint, key)).fetchone()
        if row and (response := decode(Response, row[0])):
            self.reused += 1
            self.seconds += row[1]
            return response
        await self._judge.prepare(request)
        before = self._count(+1)
        try:
            response = await self._judge.aask(request)
        finally:
            seconds = self._count(-1) - before
        self.seconds += seconds
        if all(outcome.judged for outcome in response.answers.values()):
            with self._errors():
                values = response.fingerprint, key, encode(response), seconds
                self._file.execute("INSERT OR REPLACE INTO scores VALUES (?, ?, ?, ?)", values)
        return response

    def close(self) -> None:
        self._file.close()

    def _count(self, change: int) -> float:
        """Advance a clock on which the requests under way share each second between them."""
        now = time.perf_counter()
        if self._running:
            self._share += (now - self._since) / self._running
        self._running, self._since = self._running + change, now
        return self._share

    def _open(self) -> None:
        def one(query: str) -> int:
            return int(self._file.execute(query).fetchone()[0])

        if not one("SELECT count(*) FROM sqlite_master"):
            self._file.executescript(f"""
                BEGIN IMMEDIATE;
                PRAGMA application_id = {_APPLICATION_ID};
                PRAGMA user_version = {FORMAT_VERSION};
                CREATE TABLE IF NOT EXISTS scores (
                    fingerprint TEXT, request BLOB, response BLOB, seconds REAL,
                    PRIMARY KEY (fingerprint, request)
                );
                COMMIT;
            """)
        if one("PRAGMA application_id") != _APPLICATION_ID:
            raise ConfigError(f"{self._path} is not a file of scores. Name another in --scores.")
        if one("PRAGMA user_version") > FORMAT_VERSION:
            raise ConfigError(f"a later jevfilter wrote {self._path}. Upgrade, or name another.")
        self._file.execute("PRAGMA synchronous = OFF")  # All of it can be made again.

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise ConfigError(
                f"cannot keep scores in {self._path}: {error}. Name another file in --scores."
            ) from None
