"""No tenant, post, webhook or subscriber can stall the moderation queue for the rest."""

import asyncio
import itertools
import re
import subprocess
import sys
import threading
import time

import pytest

from jevfilter import ConfigError, NotJudgedError, RedisJudge, Worker
from jevfilter.services.moderation.reviews import Reviews
from support import chaos
from support.processes import free_port, wait_for
from support.queues import GatedJudge, get, installed
from support.receiver import SECRET, receiver
from support.redis_server import KINDS, RedisServer

LONG = "hold " * 20_000


def calls(service, *commands):
    counts = service.redis.client.info("commandstats")
    return sum(counts.get(f"cmdstat_{name}", {}).get("calls", 0) for name in commands)


@pytest.mark.parametrize("is_shared", [False, True], ids=["own judge", "shared worker"])
def test_short_posts_overtake_long_ones(service, is_shared):
    judge = GatedJudge(capacity=4)
    for number in range(30):
        service.add(id=number, text=f"{LONG}{number}")
    if is_shared:
        model = Worker(judge, service.url, drain=0)
        (thread := threading.Thread(target=model.run)).start()
        service.callback(thread.join)
        service.callback(model.stop)
    service.worker(RedisJudge(service.url) if is_shared else judge, drain=0, concurrency=4)
    wait_for(lambda: len(judge.requests) >= 2)
    for tenant, text in itertools.product(("other", "default"), ("short", "longer " * 1000)):
        assert service.client(tenant).moderate(text, timeout=20).verdict.judged
    assert sum(text.startswith("hold") for text in judge.texts) == 2
    judge.gate.set()
    assert len({event["id"] for event in service.out(32)}) == 32


def test_long_posts_that_one_worker_has_no_room_for_go_to_another(service):
    judges = [GatedJudge(capacity=2), GatedJudge(capacity=2)]
    judges[1].gate.set()
    for number in range(10):
        service.add(id=number, text=LONG)
    first = service.worker(judges[0], drain=0)
    service.client().moderate("short")
    service.worker(judges[1])
    service.out(10)
    assert len(judges[0].requests) == 2
    first.stop()
    service.settle()
    assert (len(service.stream("out")), service.stream("dead")) == (11, [])


@pytest.mark.parametrize("kind", KINDS)
def test_idle_tenants_cost_nothing_and_a_bare_xadd_wakes_the_worker(service, kind, monkeypatch):
    monkeypatch.setenv("JEVFILTER_WEBHOOK_SECRET", SECRET)
    path = installed(kind, "valkey-server" if kind == "valkey" else "redis-server")
    service.redis = service.enter_context(RedisServer(service.folder, path=path))
    service.url, (url, events) = service.redis.url, service.enter_context(receiver())
    names = [f"tenant{number}" for number in range(2000)]
    (tenants := service.folder / "tenants.toml").write_text(
        "version = 1\n" + "".join(f'tenants.{name}.webhook = "{url}"\n' for name in names)
    )
    for name in names:
        service.redis.client.xgroup_create(f"jevfilter:moderation:{name}:in", "moderators", 0, True)
    service.worker(tenants=tenants)

    def is_idle():
        before = calls(service, "xlen", "scan")
        time.sleep(0.7)
        return 0 < before == calls(service, "xlen", "scan")

    wait_for(is_idle, what="the worker to leave Redis alone")
    service.add(names[-1], id="a", text="0.95")
    wait_for(lambda: events)
    service.redis.client.client_kill_filter(_type="normal")
    service.add("new", id="b", text="0.95")
    service.out(1, "new")


def test_a_worker_that_may_not_track_keys_polls(service):
    rights = ["on", ">secret", "~*", "+@all", "-client|tracking"]
    service.redis.client.execute_command("ACL", "SETUSER", "plain", *rights)
    client, service.url = service.client("new"), service.url.replace("//", "//plain:secret@")
    service.worker()
    assert [client.moderate(text).action for text in ("0.1", "0.95")] == ["allow", "block"]


def test_a_hanging_delivery_delays_no_other(service, monkeypatch):
    monkeypatch.setenv("JEVFILTER_WEBHOOK_SECRET", SECRET)
    monkeypatch.setattr("jevfilter.services.moderation.webhooks.TIMEOUT_SECONDS", 600)
    url, events = service.enter_context(receiver())
    service.worker(webhook=url)
    service.add(id="hang", text="0.1")
    wait_for(lambda: events)
    for number in range(100):
        service.add(id=number, text="0.1")
    wait_for(lambda: service.rows("audit", "summary")[0]["unsent"] == 1 and len(events) == 101)


def test_the_output_is_bounded_and_a_slow_subscriber_misses_nothing(
    service, any_database, monkeypatch
):
    monkeypatch.setattr("jevfilter.services.moderation.catch_up.PAGE", 70)
    rights = ["~jevfilter:moderation:default:*", "+xadd", "+xread", "+xrevrange"]
    service.redis.client.execute_command("ACL", "SETUSER", "app", "on", ">secret", *rights)
    service.worker(output_mb=0.02)
    service.url = service.url.replace("//", "//app:secret@")
    client = service.client()
    client.moderate("0.6", id="first")
    after = next(client.subscribe()).position
    Reviews(service.database, "default", "reviewer").assignment()
    Reviews(service.database, "default", "reviewer").decide("first", "block")
    service.out(2)
    for start in range(0, 400, 20):
        for number in range(start, start + 20):
            service.add(id=number, text="0.1")
        service.settle()
    service.add("other", id="not ours", text="0.1")
    assert sum(len(str(event)) for event in service.stream("out")) < 30_000

    expected, seen = {("first", 1), *((str(number), 0) for number in range(400))}, []
    while not expected <= set(seen):  # It stops and resumes, in the middle of catching up.
        for event in client.subscribe(after):
            seen.append((event.id, event.revision))
            after = event.position
            if len(seen) % 150 == 0 or expected <= set(seen):
                break
    assert (set(seen) - expected <= {("first", 0)}, len(seen) <= 402) == (True, True)
    client.submit("0.1", id="live")
    assert next(client.subscribe(after)).id == "live"
    assert next(client.subscribe()).id == service.stream("out")[0]["id"]
    with pytest.raises(ConfigError, match="position"):
        next(client.subscribe("1-0 [1]"))


def test_an_event_that_was_published_late_is_not_missed(service):
    service.worker(output_mb=0.002, lease=1)
    client = service.client()
    client.moderate("0.1", id="first")
    with service.database.writing() as connection:  # As if its worker had died long ago.
        connection.exec_driver_sql(
            "INSERT INTO jevfilter_items (tenant, id, at, entry, verdict, action, revision) "
            "SELECT tenant, 'late', 1000, entry, verdict, action, 0 FROM jevfilter_items"
        )
        connection.exec_driver_sql(
            "INSERT INTO jevfilter_outbox VALUES ('default', 'late', 0, 'stream', 0, 0)"
        )
    after = next(client.subscribe()).position
    service.out(2)
    for _ in range(10):
        client.moderate("0.1")
    assert next(client.subscribe(after)).id == "late"


async def test_any_number_of_callers_may_submit_at_once(service, monkeypatch):
    monkeypatch.setattr("jevfilter.services.moderation.streams._CALL_SECONDS", 3)
    client = service.client()
    await asyncio.gather(*(client.asubmit("text") for _ in range(3000)))
    assert service.redis.client.xlen(chaos.IN) == 3000
    assert len(service.redis.client.client_list()) < 100
    service.redis.client.client_pause(600_000, all=False)  # Those in line fail with the first.
    waiting = (client.asubmit("text") for _ in range(30_000))
    failures = await asyncio.gather(*waiting, return_exceptions=True)
    assert {type(failure) for failure in failures} == {NotJudgedError}


def test_the_client_exits_in_silence(service):
    service.worker()
    program = (
        f"from jevfilter import ModerationClient; client = ModerationClient({service.url!r})\n"
        "client.moderate('0.1'); events = client.subscribe(); print(next(events).action)"
    )
    done = subprocess.run([sys.executable, "-W", "error", "-c", program], capture_output=True)
    assert (done.stdout, done.stderr) == (b"allow\n", b"")


def test_the_metrics_show_the_backlog_and_the_longest_wait_for_review(service):
    service.worker(GatedJudge(), metrics_port=(port := free_port()), drain=0, sample=1)
    service.client().moderate("decided")
    for number in range(300):
        service.add(f"tenant{number % 3}", id=number, text="hold")
    wait_for(lambda: "moderation_backlog 300" in get(port, "/metrics")[1])
    assert float(re.search(r"\n\w+oldest_seconds (\S+)", get(port, "/metrics")[1])[1]) > 0
