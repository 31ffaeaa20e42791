"""Opens SQLite or PostgreSQL, and migrates it. Their errors become ours here, and nowhere else."""

import contextlib
import itertools
import os
import shutil
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import sqlalchemy
from sqlalchemy import URL, Connection, TableClause, exc, update

from jevfilter.core.errors import ConfigError, NotJudgedError, not_judged, require_extra
from jevfilter.services.moderation.schema import WORDS, health

DEFAULT_FILE = "jevfilter.sqlite"
VERSION_TABLE = "jevfilter_version"

_WAIT_SECONDS = 20
_ROWS_AT_ONCE = 256
_LEAST_FREE_BYTES = 2**20
_MIGRATION_LOCK = 0x4A4556
_POSTGRESQL = {"connect_timeout": "5", "keepalives_idle": "10", "tcp_user_timeout": "30000"}


class DuplicateError(Exception):
    """A row with that key is there already."""


class Database:
    """Calls block, so async code makes them on a thread. An outage is a `NotJudgedError`."""

    def __init__(self, place: str | os.PathLike[str] | None = None, *, create: bool = True) -> None:
        url = _url(os.fspath(place or os.environ.get("JEVFILTER_DATABASE") or DEFAULT_FILE))
        self.is_sqlite = url.drivername == "sqlite"
        self.name = url.database if self.is_sqlite else url.set(query={}).render_as_string()
        if self.is_sqlite:
            _check_file(Path(url.database or ""), create)
        self._engine = sqlalchemy.create_engine(
            _read_only(url) if self.is_sqlite else url,
            max_overflow=20,
            hide_parameters=True,
            pool_pre_ping=not self.is_sqlite,
            connect_args={"timeout": _WAIT_SECONDS} if self.is_sqlite else _driver_options(url),
        )
        # SQLite's own wait is by polling, so threads that share a process queue here.
        self._writer = threading.Lock()
        if self.is_sqlite:
            sqlalchemy.event.listen(self._engine, "connect", _set_up_sqlite)
        try:
            self._migrate()
        except NotJudgedError as error:
            self.close()
            raise ConfigError(f"cannot open {error.outcome.message}.") from None

    @contextlib.contextmanager
    def reading(self) -> Iterator[Connection]:
        driver: Any = self._engine.dialect.dbapi
        try:
            with self._engine.connect() as connection:
                yield connection
        except (exc.IntegrityError, driver.IntegrityError):
            raise DuplicateError from None
        except (exc.DBAPIError, exc.TimeoutError, driver.Error) as error:
            said = str(getattr(error, "orig", error)).partition("\n")[0]
            raise not_judged("unavailable", f"the database {self.name}: {said}") from None

    @contextlib.contextmanager
    def writing(self, wait: float | None = None) -> Iterator[Connection]:
        """One transaction, which is on disk when the block ends. `wait` is for SQLite's lock."""
        wait = wait or _WAIT_SECONDS
        with self._turn(wait), self.reading() as connection, connection.begin():
            if self.is_sqlite:  # Taking the lock later would fail if another had written since.
                connection.exec_driver_sql(f"PRAGMA busy_timeout = {round(wait * 1000)}")
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def check_writable(self, wait: float) -> None:
        """Raise what a write would. SQLite reuses its log, so a small one can hide a full disk."""
        if (
            self.is_sqlite
            and shutil.disk_usage(Path(str(self.name)).parent).free < _LEAST_FREE_BYTES
        ):
            raise not_judged("unavailable", f"the database {self.name}: its disk is full")
        with self.writing(wait) as connection:
            connection.execute(update(health).values(checked=time.time()))

    def scrub(self) -> None:
        """Leave no copy of deleted rows in SQLite's search index or its log."""
        if self.is_sqlite:
            with self.writing() as connection:
                connection.exec_driver_sql(f"INSERT INTO {WORDS} ({WORDS}) VALUES ('optimize')")
            with self.reading() as connection:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        self._engine.dispose()

    @contextlib.contextmanager
    def _turn(self, wait: float) -> Iterator[None]:
        if self.is_sqlite and not self._writer.acquire(timeout=wait):
            raise not_judged("unavailable", f"the database {self.name}: database is locked")
        try:
            yield
        finally:
            if self.is_sqlite:
                self._writer.release()

    def _migrate(self) -> None:
        from alembic.config import Config
        from alembic.runtime.environment import EnvironmentContext
        from alembic.runtime.migration import MigrationContext
        from alembic.script import ScriptDirectory

        scripts = ScriptDirectory(str(Path(__file__).with_name("migrations")))
        known = {script.revision for script in scripts.walk_revisions()}

        def steps(current: tuple[str, ...], _: object) -> Any:
            if not known.issuperset(current):
                raise ConfigError(f"a later jevfilter wrote {self.name}. Upgrade this one.")
            return scripts._upgrade_revs("head", current)  # type: ignore[arg-type]

        with self.reading() as connection:  # One that is up to date may be locked or read-only.
            context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
            if not steps(context.get_current_heads(), None):
                return
        with _migrating, self.writing() as connection:
            if not self.is_sqlite:
                connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
            with EnvironmentContext(Config(), scripts, fn=steps) as runner:
                runner.configure(connection, version_table=VERSION_TABLE, transactional_ddl=True)
                runner.run_migrations()


def insert_rows(
    connection: Connection, table: TableClause, rows: Sequence[tuple[Any, ...]]
) -> None:
    """Add rows, given in the table's order, by each database's quickest way."""
    if not rows:
        return
    into = f"""{table.name} ({", ".join(f'"{column.name}"' for column in table.columns)})"""
    cursor: Any = connection.connection.cursor()
    if connection.dialect.name == "sqlite":
        # Many rows a statement: the driver would otherwise wait for the GIL after each.
        marks = f"({', '.join('?' * len(table.columns))})"
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            some = rows[start : start + _ROWS_AT_ONCE]
            statement = f"INSERT INTO {into} VALUES {','.join([marks] * len(some))}"
            cursor.execute(statement, list(itertools.chain.from_iterable(some)))
    else:
        with cursor.copy(f"COPY {into} FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)


_migrating = threading.Lock()  # Alembic keeps its context in a global.


def _url(place: str) -> URL:
    if "://" not in place:
        return URL.create("sqlite", database=str(Path(place).expanduser().absolute()))
    try:
        url = sqlalchemy.make_url(place)
    except (exc.ArgumentError, ValueError):
        url = URL.create("unreadable")
    if url.drivername == "sqlite" and url.database not in {None, "", ":memory:"}:
        return _url(url.database or "")
    if url.drivername.partition("+")[0] not in {"postgresql", "postgres"}:
        raise ConfigError("the database is a file's path, or postgresql://USER:PASSWORD@HOST/NAME.")
    require_extra("PostgreSQL", "postgresql", "psycopg")
    return url.set(drivername="postgresql+psycopg", query=_POSTGRESQL | dict(url.query))


def _driver_options(url: URL) -> dict[str, Any]:
    """psycopg's own options are Python values, where libpq's are text."""
    if others := url.query.keys() & {"autocommit", "context", "cursor_factory", "row_factory"}:
        raise ConfigError(f"the database's URL cannot set {min(others)}.")
    if (given := url.query.get("prepare_threshold")) is None:
        return {}
    if not (text := str(given).lower()).isdecimal() and text not in {"none", "null"}:
        raise ConfigError("prepare_threshold: must be a number, or none.")
    return {"prepare_threshold": int(text) if text.isdecimal() else None}


def _read_only(url: URL) -> URL:
    """Even to read, SQLite makes its log beside the file, unless told that nobody writes."""
    path = Path(url.database or "")
    if os.access(path.parent, os.W_OK) or Path(f"{path}-wal").exists():
        return url
    return url.set(database=path.as_uri(), query={"uri": "true", "immutable": "1"})


def _check_file(path: Path, create: bool) -> None:
    if not create and not path.exists():
        raise ConfigError(f"there is no database at {path}. Name the service's with --database.")
    try:
        if not path.exists():
            path.touch(0o600)  # It will hold users' text.
    except OSError as error:
        raise ConfigError(f"cannot create {path}: {error.strerror}. See --database.") from None


def _set_up_sqlite(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None
    deadline = time.monotonic() + _WAIT_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:  # This one does not wait for a lock by itself.
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA secure_delete = ON")
