"""Databases from earlier releases, on SQLite and on PostgreSQL."""

import contextlib
import importlib
import json
import shutil
import sqlite3

import httpx
import sqlalchemy
from alembic.migration import MigrationContext
from alembic.operations import Operations

from jevfilter import ModerationEvent
from jevfilter.services.moderation.database import VERSION_TABLE
from support.moderation import PASSWORD
from support.processes import FORMATS


def restore_first(place):
    """On PostgreSQL, the first migration makes the tables for the sample's rows."""
    with contextlib.closing(sqlite3.connect(":memory:" if "://" in place else place)) as file:
        file.executescript((FORMATS / "audit-1.sql").read_text())
        if "://" not in place:
            return
        engine = sqlalchemy.create_engine(place.replace("://", "+psycopg://"))
        with (
            engine.begin() as connection,
            Operations.context(MigrationContext.configure(connection)),
        ):
            importlib.import_module(
                "jevfilter.services.moderation.migrations.versions.0001_create"
            ).upgrade()
            connection.exec_driver_sql(f"CREATE TABLE {VERSION_TABLE} (version_num varchar(32))")
            for (table,) in file.execute(
                "SELECT name FROM sqlite_master WHERE type = 'table'"
            ).fetchall():
                for row in file.execute(f"SELECT * FROM {table}"):
                    connection.exec_driver_sql(
                        f"INSERT INTO {table} VALUES ({', '.join(['%s'] * len(row))})", row
                    )
        engine.dispose()


def test_the_first_database_works_in_todays_console(service, any_database):
    restore_first(any_database)
    stored = json.loads((FORMATS / "moderation-1.json").read_text())
    records = service.rows("audit", "export")
    assert [
        {k: new[k] for k in old} for new, old in zip(records, stored["records"], strict=True)
    ] == stored["records"]
    service.redis.client.xadd("jevfilter:moderation:default:out", stored["out"])
    service.worker()
    with httpx.Client(
        base_url=f"{service.server()}/review", headers={"X-Jevfilter-Review": "1"}
    ) as page:
        page.post("/login", json={"name": "reviewer", "password": PASSWORD})
        desk = page.post("/desk", json={"do": "look", "filters": {"rule": "rude"}}).json()
        assert (desk["role"], desk["item"]["waiting"]["cause"]) == ("reviewer", "verdict")
        for move in ("block", "undo", "allow"):
            page.post("/desk", json={"do": move, "id": desk["item"]["id"]}).raise_for_status()
        service.reviewer("lead", role="lead")
        page.post("/login", json={"name": "lead", "password": PASSWORD})
        found = page.post("/search", json={"query": records[0]["text"]}).json()["items"]
        assert records[0]["id"] in [item["id"] for item in found]
    assert service.client().moderate("0.95", id=records[0]["id"], version=2).action == "block"


def test_the_third_database_and_its_events_still_open(service):
    shutil.copy(FORMATS / "audit-3.sqlite", service.place)
    stored = json.loads((FORMATS / "moderation-3.json").read_text())
    records = service.rows("audit", "export")
    assert [
        {k: new[k] for k in old} for new, old in zip(records, stored["records"], strict=True)
    ] == stored["records"]
    service.redis.client.xadd("jevfilter:moderation:old:out", stored["out"])
    event = next(service.client("old").subscribe())
    assert event.model_dump(exclude={"tenant"}) == ModerationEvent.model_validate(
        stored["webhook"]
    ).model_dump(exclude={"tenant"})
    service.worker()
    for entry in stored["in"]:
        service.add("new", **entry)
        service.settle("new")
    assert [r["kind"] for r in service.rows("audit", "export", "--tenant", "new")] == [
        "verdict",
        "report",
        "appeal",
    ]
