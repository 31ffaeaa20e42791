"""No caller, upload or connection can stall the server for the rest."""

import asyncio
import contextlib
import socket
import sqlite3
import threading

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jevfilter import JudgeInfo
from jevfilter.services.moderation.database import Database
from jevfilter.services.server.errors import ApiError
from jevfilter.services.server.limits import Load
from support.disks import Disk
from support.moderation import PASSWORD, served
from support.processes import free_port, wait_for
from support.queues import GatedJudge, get

PAGE = {"X-Jevfilter-Review": "1"}


@pytest.fixture
def keys(service):
    made = (service.run("keys", "add", name, "--tenant", name).strip() for name in ("a", "b"))
    return [{"Authorization": f"Bearer {key}"} for key in made]


def connected(service, url):
    return service.enter_context(socket.create_connection(("127.0.0.1", httpx.URL(url).port), 20))


def upload(service, url, headers, body=b""):
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    connection = connected(service, url)
    connection.sendall(
        f"POST /v1/moderate HTTP/1.1\r\nHost: localhost\r\n{lines}\r\n".encode() + body
    )
    return connection


def moderate(url, key, text="short"):
    return httpx.post(f"{url}/v1/moderate", json={"text": text}, headers=key).status_code


def test_stalled_uploads_cost_only_the_bytes_that_came(service, keys, monkeypatch):
    monkeypatch.setattr("jevfilter.services.server.limits.MAX_PENDING_BYTES", 100_000)
    monkeypatch.setattr("jevfilter.services.server.limits.STANDING_SECONDS", 0)
    url, (noisy, quiet) = service.server(), keys
    for framing in [{"Content-Length": 8_000_000}, {"Transfer-Encoding": "chunked"}] * 20:
        upload(service, url, noisy | framing)
    assert moderate(url, noisy) == moderate(url, quiet) == 200
    for _ in range(4):
        upload(service, url, noisy | {"Content-Length": 8_000_000}, b" " * 30_000)
    wait_for(lambda: moderate(url, noisy) == 429)
    assert moderate(url, quiet) == 200


async def test_a_key_that_fills_the_server_is_the_one_refused(service, keys, monkeypatch):
    monkeypatch.setattr("jevfilter.services.server.limits.STANDING_SECONDS", 0)
    judge, (noisy, quiet), long = GatedJudge(), keys, "hold " * 20_000
    judge.info = JudgeInfo(fingerprint="small", capacity=3)
    url = service.server(judge, "--max-pending", 6)
    async with httpx.AsyncClient(base_url=url, headers=noisy, timeout=60) as client:

        async def hold(text, count):
            before = len(judge.requests)
            posts = [client.post("/v1/moderate", json={"text": text}) for _ in range(count)]
            held.extend(map(asyncio.create_task, posts))
            await asyncio.to_thread(wait_for, lambda: len(judge.requests) == before + count)

        held = []
        await hold(long, 1)
        await hold(long, 3)
        assert (moderate(url, noisy, long), moderate(url, noisy)) == (429, 200)
        await hold("hold", 2)
        assert (moderate(url, noisy), moderate(url, quiet, long[1:])) == (429, 200)
        judge.gate.set()
        assert {reply.status_code for reply in await asyncio.gather(*held)} == {200}


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 2**27), st.integers(1, 30))))
def test_the_load_stays_bounded_and_returns_to_nothing(requests):
    load, entered = Load(20), []
    for caller, size, texts in requests:
        with contextlib.suppress(ApiError):
            entered.append(load.enter(caller))
            load.receive(entered[-1], size)
            load.reserve(entered[-1], texts)
        assert load.texts < 4 * 20 + 30
    for reservation in entered:
        load.leave(reservation)
    assert (load.texts, load._all.size, load._callers) == (0, 0, {})


def test_idle_connections_are_closed_and_a_slow_judge_is_waited_for(service, monkeypatch):
    monkeypatch.setattr("jevfilter.services.server.connections.IDLE_SECONDS", 0.1)
    url = service.server(judge := GatedJudge())
    body = b'{"text": "hold"}'
    waiting = upload(service, url, {"Content-Length": len(body)}, body)
    silent, dripping = connected(service, url), connected(service, url)
    dripping.sendall(
        b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\nGET /healthz HTTP/1.1\r\nX: "
    )

    def is_cut_off():
        with contextlib.suppress(OSError):
            return not dripping.send(b"a")
        return True

    wait_for(is_cut_off, what="the dripping client to be cut off")
    assert silent.recv(1) == b""
    judge.gate.set()
    assert waiting.recv(100).startswith(b"HTTP/1.1 200")


def test_long_posts_hold_up_neither_the_database_nor_a_revocation(service, keys, monkeypatch):
    monkeypatch.setattr("jevfilter.services.server.backend._REFRESH_SECONDS", 0.05)
    gate, (noisy, quiet) = threading.Event(), keys

    def slow_on_long(text):
        if len(text) > 1000:
            gate.wait()

    monkeypatch.setattr("jevfilter.pipeline.prepare.unpadded", slow_on_long)
    url = service.server()
    service.callback(gate.set)
    body = b'{"text": "%s"}' % (b"a " * 5000)
    for _ in range(40):
        upload(service, url, noisy | {"Content-Length": len(body)}, body)
    wait_for(lambda: service.backend.load.texts > 16)
    assert httpx.get(f"{url}/v1/moderation/items/a", headers=quiet).status_code == 404
    assert moderate(url, quiet) == 200
    service.run("keys", "revoke", "a")
    wait_for(lambda: moderate(url, noisy) == 401)


def test_guessing_is_slowed_and_locks_nobody_else_out(service, monkeypatch):
    monkeypatch.setattr("jevfilter.services.server.console.logins._TRIES_A_MINUTE", 2)
    service.reviewer("first")
    url = f"{service.server()}/review/login"

    def log_in(client, password, address="192.0.2.1"):
        body, headers = {"name": "first", "password": password}, {"X-Forwarded-For": address}
        return client.post(url, json=body, headers=PAGE | headers).status_code

    with httpx.Client() as own_browser:
        assert [log_in(own_browser, PASSWORD) for _ in range(3)] == [200] * 3
        assert [log_in(httpx, "guess") for _ in range(3)] == [401, 401, 429]
        assert log_in(httpx, PASSWORD) == 429
        assert log_in(own_browser, PASSWORD) == log_in(httpx, PASSWORD, "192.0.2.2") == 200
    assert [log_in(httpx, "guess", f"2001:db8::{n}") for n in range(3)] == [401, 401, 429]


def test_a_full_disk_is_not_ready(service, monkeypatch):
    monkeypatch.setattr("jevfilter.services.moderation.readiness._FRESH_SECONDS", 0)
    disk, metrics = service.enter_context(Disk(16)), free_port()
    service.place = str(disk.path / "audit.sqlite")
    service.worker(metrics_port=metrics)
    ports = [httpx.URL(service.server()).port, metrics]
    wait_for(lambda: [get(port, "/readyz")[0] for port in ports] == [200, 200])
    with disk.full():
        assert [get(port, "/readyz") for port in ports] == [(503, "no database\n")] * 2
        service.add(id="a", text="0.95 " * 100_000)
        wait_for(lambda: "moderation_ready 0" in get(metrics, "/metrics")[1])
    assert service.out(1)[0]["action"] == "block"
    wait_for(lambda: [get(port, "/readyz")[0] for port in ports] == [200, 200])


def test_a_locked_database_can_still_be_read(service):
    service.reviewer("first")
    service.worker()
    service.client().moderate("0.6", id="a")
    with httpx.Client(base_url=service.server(), headers=PAGE) as client:
        client.post("/review/login", json={"name": "first", "password": PASSWORD})
        with contextlib.closing(sqlite3.connect(service.place)) as other:
            other.execute("BEGIN EXCLUSIVE")
            assert httpx.get(f"{service.server()}/v1/moderation/items/a").status_code == 200
            assert client.post("/review/desk", json={"do": "look"}).json()["count"] == 1
            assert len(service.rows("audit", "export")) == 1


def test_a_read_only_database_can_still_be_read(service):
    disk = service.enter_context(Disk(16))
    service.place = str(disk.path / "audit ?#%.sqlite")
    worker = service.worker()
    service.client().moderate("0.6", id="a")
    worker.stop()
    worker.finished.result(30)
    disk.make_read_only()
    with served(GatedJudge(), "--database", service.place) as (url, _):
        assert httpx.get(f"{url}/v1/moderation/items/a").json()["action"] == "review"
        assert httpx.get(f"{url}/readyz").status_code == 503
    assert len(service.rows("audit", "export")) == 1


@pytest.mark.parametrize(("value", "is_prepared"), [("none", False), ("None", False), ("0", True)])
def test_prepared_statements_can_be_turned_off_for_pgbouncer(postgresql, value, is_prepared):
    url = f"{postgresql.new_database()}?prepare_threshold={value}"
    with contextlib.closing(Database(url)) as database, database.reading() as connection:
        query = "SELECT count(*) FROM pg_prepared_statements"
        counts = [connection.exec_driver_sql(query).scalar() for _ in range(10)]
    assert any(counts) == is_prepared
