"""The moderation queue: submitting, judging, retrying, and each tenant's settings."""

import asyncio
import itertools
import json
import threading
import time
from dataclasses import replace

import pytest
import redis
from hypothesis import given
from hypothesis import strategies as st

from jevfilter import (
    ConfigError,
    ModerationClient,
    ModerationWorker,
    NotJudged,
    NotJudgedError,
    RedisJudge,
    RejectedError,
    Worker,
)
from jevfilter.services.moderation.items import MAX_BYTES, Item
from jevfilter.testing import ScriptedJudge
from support import chaos
from support.moderation import POLICY, RULE, stated
from support.processes import free_port, wait_for
from support.queues import GatedJudge, get


@pytest.fixture(autouse=True)
def _short_pauses(monkeypatch):
    monkeypatch.setattr("jevfilter.services.moderation.loop._RETRY_SECONDS", (0.01, 0.05))
    monkeypatch.setattr("jevfilter.services.moderation.loop._OUTAGE_SECONDS", (0.01, 0.05))
    monkeypatch.setattr("jevfilter.services.moderation.maintenance._RELOAD_SECONDS", 0.05)
    monkeypatch.setattr("jevfilter.services.moderation.arrivals._SEARCH_SECONDS", 0.05)


def actions(events):
    return {event["id"]: event["action"] for event in events}


def save(path, text):
    """Whole, as an editor does."""
    path.with_suffix(".new").write_text(text)
    path.with_suffix(".new").replace(path)


def test_a_bare_xadd_gets_a_verdict_and_a_record(service, any_database):
    for name, text in (("a", "0.1"), ("b", "0.6 \0"), ("c", "0.95")):
        service.add(id=name, text=text, unknown="left aside")
    service.worker()
    events = service.out(3)
    assert actions(events) == {"a": "allow", "b": "review", "c": "block"}
    assert all((e["v"], e["revision"], e["kind"]) == ("1", "0", "verdict") for e in events)
    record = next(r for r in service.rows("audit", "export") if r["id"] == "b")
    assert (record["policy"], record["fingerprint"]) == (
        POLICY.label,
        "scripted;disguises=3;plain=2",
    )
    assert (record["rules"]["rude"]["confidence"], record["text"]) == (0.6, "0.6 \0")
    assert record["span"] == {"start": 0, "end": 5}
    assert record["at"] == next(e["at"] for e in events if e["id"] == "b")
    wait_for(lambda: service.rows("audit", "summary")[0]["unsent"] == 0)
    assert service.stream("in") == []


def test_the_stream_names_the_tenant_and_acls_keep_tenants_apart(service, caplog):
    rights = ["+xadd", "+xread", "+xrevrange"]
    service.redis.client.execute_command(
        "ACL", "SETUSER", "acme", "on", ">secret", "~jevfilter:moderation:acme:*", *rights
    )
    url = service.url.replace("//", "//acme:secret@")
    judge = ScriptedJudge(stated)
    service.worker(judge)
    assert ModerationClient(url, tenant="acme").moderate("0.95", id="a").action == "block"
    service.add("acme", id="b", text="0.1", tenant="other")
    service.add("acme:other", id="c", text="0.1")
    assert actions(service.out(2, "acme")) == {"a": "block", "b": "allow"}
    assert {(request.tenant, request.lane) for request in judge.requests} == {("acme", "bulk")}
    wait_for(lambda: "no tenant's name" in caplog.text)
    with pytest.raises(ConfigError, match="does not allow"):
        ModerationClient(url, tenant="other").submit("text")
    assert "secret" not in repr(ModerationClient(url))


def test_resubmission_is_harmless_and_other_text_is_a_conflict(service, any_database):
    judge, client = ScriptedJudge(stated), service.client()
    for text in ("0.1", "0.1", "0.95"):  # All three are in one batch.
        client.submit(text, id="a")
    service.worker(judge)
    service.settle()
    again = client.moderate("0.1", id="a")
    assert (again.action, again.revision) == ("allow", 0)
    for other in ({"text": "0.95"}, {"text": "0.1", "context": "other"}):
        with pytest.raises(RejectedError, match="conflict"):
            client.moderate(**other, id="a")
    assert len(judge.requests) == len(service.stream("out")) == 1
    assert [letter["cause"] for letter in service.rows("dead-letters", "list")] == ["conflict"] * 3


def test_two_workers_that_judge_one_id_record_one_verdict(service, any_database):
    judges = [GatedJudge(), GatedJudge()]
    service.add(id="a", text="hold")
    first = service.worker(judges[0])
    wait_for(lambda: judges[0].requests)
    first.stop()  # It takes no more, and finishes this one.
    time.sleep(0.1)
    service.add(id="a", text="hold")
    service.worker(judges[1])
    wait_for(lambda: judges[1].requests)
    for judge in judges:
        judge.gate.set()
    service.settle()
    assert len(service.stream("out")) == len(service.rows("audit", "export")) == 1


async def test_many_callers_each_get_their_own_verdict_and_can_subscribe(service):
    service.worker()
    client = service.client()
    texts = [f"0.{n:03}" for n in range(1, 1000, 5)]
    events = await asyncio.gather(*map(client.amoderate, texts))
    assert [event.verdict.confidence for event in events] == list(map(float, texts))
    followed = await asyncio.to_thread(lambda: list(itertools.islice(client.subscribe(), 150)))
    async for event in client.asubscribe(after=followed[-1].position):
        followed.append(event)
        if len(followed) == len(texts):
            break
    assert {event.id for event in followed} == {event.id for event in events}


def test_the_client_names_what_is_wrong(service):
    client = service.client()
    with pytest.raises(NotJudgedError, match="Is a moderation worker running"):
        client.moderate("text", timeout=0.05)
    with pytest.raises(RejectedError, match="1,000,000"):
        client.submit("a" * MAX_BYTES)
    with pytest.raises(RejectedError, match="control"):
        client.submit("text", id="a\nb")
    with pytest.raises(TypeError):
        client.submit("text", id=7)
    with pytest.raises(ConfigError, match="tenant's name"):
        service.client("a:b")
    service.redis.kill()
    with pytest.raises(NotJudgedError, match="cannot reach"):
        client.submit("text")


def test_malformed_and_oversized_submissions_become_dead_letters_that_name_the_cause(service):
    cases = {
        "no `text`": ["id", "a"],
        "no `id`": ["text", "a"],
        "`id` must be": ["id", "", "text", "a"],
        "`text` is not UTF-8": ["id", "b", "text", b"\xff"],
        "appears twice": ["id", "c", "text", "harmless", "text", "0.99"],
        "only `v` 1": ["v", "2", "id", "d", "text", "a"],
        "`sources` is not": ["id", "e", "text", "a", "sources", "[" * 100_000],
        "over the limit of 1,000,000": ["id", "f", "text", "a" * 5_000_000],
        "over 100 fields": ["id", "g", "text", "a", *map(str, range(20_000))],
    }
    for fields in [*cases.values(), ["id", "good", "text", "0.1"]]:
        service.redis.client.execute_command("XADD", chaos.IN, "*", *fields)
    service.worker()
    service.settle()
    assert actions(service.stream("out")) == {"good": "allow"}
    errors = [letter["error"] for letter in service.rows("dead-letters", "list")]
    assert [sum(cause in error for error in errors) for cause in cases] == [1] * len(cases)
    assert max(len(letter.get("text", "")) for letter in service.stream("dead")) == 5_000_000
    service.run("dead-letters", "drop", status=2)
    service.run("dead-letters", "drop", "--cause", "malformed")
    assert [letter["id"] for letter in service.rows("dead-letters", "list")] == ["f", "g"]


WORDS = b"id text sources v 1 [] {} author version metadata kind report appeal reporter".split()


@given(st.lists(st.sampled_from(WORDS) | st.binary()))
def test_any_entry_is_an_item_or_is_rejected(parts):
    try:
        item = Item.read(parts[: len(parts) // 2 * 2])
    except RejectedError:
        return
    assert Item.read(item.fields()) == item
    if isinstance(item, Item):
        assert Item.stored(item.id, item.content) == replace(item, details=None)


def test_an_item_that_keeps_failing_is_retried_then_set_aside_and_can_be_replayed(service):
    script = {"poison": RuntimeError("secret text")}
    judge = ScriptedJudge(script, default=0.1)
    service.worker(judge, attempts=3)
    service.add(id="bad", text="poison")
    service.add(id="good", text="fine")
    service.settle()
    assert sum(request.text == "poison" for request in judge.requests) == 4
    (letter,) = service.rows("dead-letters", "list")
    assert (letter["id"], letter["error"]) == ("bad", "error: the judge raised RuntimeError")
    script["poison"] = 0.95
    service.run("dead-letters", "replay", "bad")
    assert actions(service.out(2)) == {"good": "allow", "bad": "block"}
    assert service.stream("dead") == []


@pytest.mark.parametrize(
    "fault", [ConnectionError(), RuntimeError(), TimeoutError(), ConfigError("no model")], ids=repr
)
def test_an_outage_delays_items_and_uses_up_no_attempts(service, fault):
    is_up, port = threading.Event(), free_port()
    judge = ScriptedJudge(lambda request, _: stated(request) if is_up.is_set() else fault)
    service.worker(judge, attempts=1, metrics_port=port)
    service.add(id="a", text="0.95")
    wait_for(lambda: sum(request.text == "0.95" for request in judge.requests) > 5)
    wait_for(lambda: get(port, "/readyz") == (503, "no judge\n"))
    assert service.stream("out") == service.stream("dead") == []
    is_up.set()
    assert actions(service.out(1)) == {"a": "block"}
    assert 'items_total{outcome="block"} 1' in get(port, "/metrics")[1]


def test_a_judge_that_cancels_its_own_work_fails_that_item_alone(service):
    def says(request, _):
        if request.text == "poison":
            raise asyncio.CancelledError
        return 0.1

    service.worker(ScriptedJudge(says), attempts=1, concurrency=1)
    with pytest.raises(RejectedError, match="cancelled its own work"):
        service.client().moderate("poison")
    assert service.client().moderate("fine").action == "allow"


def test_one_tenants_failing_items_do_not_fill_the_worker(service, monkeypatch):
    monkeypatch.setattr("jevfilter.services.moderation.loop._RETRY_SECONDS", (600, 600))
    monkeypatch.setattr("jevfilter.services.moderation.in_flight.MAX_ENTRIES", 20)
    monkeypatch.setattr("jevfilter.services.moderation.in_flight.MAX_DELAYED", 4)
    for number in range(40):
        service.add(id=number, text="poison")
    service.worker(judge := ScriptedJudge({"poison": RuntimeError()}, default=0.1), concurrency=2)
    wait_for(lambda: sum(request.text == "poison" for request in judge.requests) >= 4)
    time.sleep(0.3)
    assert service.client("other").moderate("fine", timeout=20).action == "allow"


def test_a_text_that_cannot_be_read_goes_to_review(service):
    service.worker(ScriptedJudge(default=NotJudged(cause="unreadable", message="no tokens")))
    event = service.client().moderate("text")
    assert (event.action, event.verdict.judged, event.verdict.confidence) == ("review", False, None)


def test_a_dead_workers_items_are_taken_over_and_a_killer_is_set_aside(service):
    client, judge = service.redis.client, GatedJudge()
    deaths = {"once": 1, "hold suspect": 2, "killer": 5}
    entries = {text: service.add(id=text, text=text) for text in deaths}
    client.xgroup_create(chaos.IN, "moderators", 0)
    client.xreadgroup("moderators", "gone", {chaos.IN: ">"})
    for text, entry in entries.items():
        client.xclaim(chaos.IN, "moderators", "gone", 0, [entry], time=1, retrycount=deaths[text])
    service.add(id="new", text="new")
    service.worker(judge)
    wait_for(lambda: "hold suspect" in judge.texts)
    time.sleep(0.2)
    assert judge.texts == ["once", "hold suspect"]
    judge.gate.set()
    service.settle()
    assert actions(service.stream("out")).keys() == {"once", "hold suspect", "new"}
    assert [letter["cause"] for letter in service.rows("dead-letters", "list")] == ["crashes"]


def test_a_slow_item_stays_its_workers_and_stopping_hands_it_back(service):
    judges = [GatedJudge(), GatedJudge()]
    service.add(id="a", text="hold")
    first = service.worker(judges[0], lease=1, drain=0)
    wait_for(lambda: judges[0].requests)
    service.worker(judges[1], lease=1)
    time.sleep(2)
    assert not judges[1].requests
    first.stop()
    wait_for(lambda: judges[1].requests)
    (claim,) = service.redis.client.xpending_range(chaos.IN, "moderators", "-", "+", 10)
    assert claim["times_delivered"] == 1


def test_a_verdict_that_could_not_be_published_is_published_later(service, any_database):
    service.redis.client.set(chaos.OUT, "in the way")
    service.add(id="a", text="0.95")
    service.add("other", id="b", text="0.1")
    service.worker(lease=1)
    service.out(1, "other")
    wait_for(lambda: len(service.rows("audit", "export")) == 2)
    service.redis.client.delete(chaos.OUT)
    assert actions(service.out(1)) == {"a": "block"}
    service.settle()


def test_it_waits_for_the_database(service, postgresql, caplog):
    service.worker(database=postgresql.new_database())
    service.client().moderate("0.1")
    postgresql.stop()
    try:
        service.add(id="a", text="0.95")
        wait_for(lambda: "Waiting for database" in caplog.text)
        assert len(service.stream("out")) == 1
    finally:
        postgresql.start()
    assert service.out(2)[1]["action"] == "block"


def test_a_flood_from_one_tenant_does_not_hold_up_another(service):
    with service.redis.client.pipeline() as pipeline:
        for number in range(2000):
            pipeline.xadd(chaos.IN, {"id": number, "text": "0.1"})
        pipeline.execute()
    service.worker(ScriptedJudge(stated, delay=0.02), concurrency=2)
    service.client("small").moderate("0.1")
    assert service.redis.client.xlen(chaos.IN) > 1000


def test_policies_are_per_tenant_and_reload_and_a_broken_edit_changes_nothing(service, caplog):
    policy, tenants = service.folder / "acme.toml", service.folder / "tenants.toml"
    save(policy, f"version = 1\n{RULE}threshold = 0.2")
    save(tenants, 'version = 1\n[tenants.acme]\npolicy = "acme.toml"')
    service.worker(tenants=tenants)
    acme = service.client("acme")
    assert (acme.moderate("0.3").action, service.client().moderate("0.3").action) == (
        "block",
        "allow",
    )

    save(policy, f"version = 1\n{RULE}threshold = 0.4")
    wait_for(lambda: acme.moderate("0.3").action == "allow")
    for path, text, said in (
        (policy, f"version = 1\n{RULE}threshold = 40", "line 5"),
        (tenants, "version = 1\n[tenants.acme]\npolcy = 'spam'", "Did you mean 'policy'"),
    ):
        save(path, text)
        wait_for(lambda: any(said in getattr(r, "problem", "") for r in caplog.records))  # noqa: B023
        assert acme.moderate("0.45").action == "block"

    save(tenants, 'version = 1\n[tenants.new]\npolicy = "new.toml"')
    wait_for(lambda: any("new.toml" in getattr(r, "problem", "") for r in caplog.records))
    with pytest.raises(NotJudgedError):  # No other policy stands in for the missing one.
        service.client("new").moderate("0.3", id="a", timeout=0.4)
    save(service.folder / "new.toml", f"version = 1\n{RULE}threshold = 0.2")
    assert actions(service.out(1, "new")) == {"a": "block"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"policy": "relevance"}, "no .moderation. table"),
        ({"tenants": "missing.toml"}, "cannot read the tenants file"),
        ({"webhook": "https://localhost/hook"}, "JEVFILTER_WEBHOOK_SECRET"),
        ({"webhook": "ftp://localhost/hook"}, "starts with https"),
        ({"sample": 2}, "sample"),
        ({"database": "mysql://user:secret@localhost/db"}, "postgresql://"),
    ],
)
def test_a_wrong_set_up_is_raised_at_the_start(service, options, message):
    with pytest.raises(ConfigError, match=message) as raised:
        ModerationWorker(ScriptedJudge(), service.url, **options).run()
    assert "secret@" not in str(raised.value)


def test_a_shadow_policy_is_recorded_and_not_acted_on(service):
    judge, shadow = ScriptedJudge(stated), service.folder / "shadow.toml"
    save(shadow, f"version = 1\n{RULE}threshold = 0.2")
    service.worker(judge, shadow=shadow)
    assert service.client().moderate("0.3", id="a").action == "allow"
    assert len(judge.requests) == 1  # Its question is the same, so it is not asked again.
    assert [(r["id"], r["was"], r["now"]) for r in service.rows("replay")] == [
        ("a", "allow", "block")
    ]


def test_a_shadow_that_breaks_holds_nothing_up(service, monkeypatch, caplog):
    def broken(*_):
        raise RuntimeError("private words")

    monkeypatch.setattr("jevfilter.services.moderation.judging.redecided", broken)
    save(shadow := service.folder / "shadow.toml", f"version = 1\n{RULE}threshold = 0.2")
    service.worker(shadow=shadow)
    assert service.client().moderate("0.95").action == "block"
    (warning,) = (record for record in caplog.records if record.msg == "No shadow verdict")
    assert warning.reason == "the judge raised RuntimeError"


def test_the_judge_sees_the_end_of_the_context_and_the_record_has_all(service):
    judge, context = ScriptedJudge(stated), "word " * 1000 + "the end"
    service.worker(judge)
    service.client().moderate("0.1", context=context)
    assert judge.requests[0].context == context[-1000:]
    assert service.rows("audit", "export")[0]["context"] == context


def test_erasure_reaches_the_database_the_streams_and_the_cache(service, any_database):
    model = Worker(judge := GatedJudge(), service.url)
    threading.Thread(target=model.run).start()
    service.callback(model.stop)
    service.worker(RedisJudge(service.url), lease=1)
    client = service.client()
    client.moderate("private words", id="a")
    client.moderate("private words", id="a")
    client.moderate("somebody else's", id="b")
    with pytest.raises(RejectedError):
        client.moderate("other private words", id="a")
    client.submit("hold private words", id="under way")
    wait_for(lambda: "hold private words" in judge.texts and service.redis.keys("*cache*"))

    (counts,) = service.rows("audit", "erase", "a", "under way", "--by", "dpo")
    assert counts == {"records": 1, "in": 1, "dead": 1, "out": 1, "notices": 2}
    assert not service.redis.keys("*cache*")
    wait_for(lambda: judge.cancelled == ["hold private words"])
    with pytest.raises(RejectedError, match="erased"):
        client.moderate("private words", id="a")
    streams = [
        key for key in service.redis.keys("*") if service.redis.client.type(key) == b"stream"
    ]
    assert "private" not in str([service.redis.client.xrange(key) for key in streams])
    records = service.rows("audit", "export")
    assert [(r["id"], r["kind"], r["by"], r["text"]) for r in records] == [
        ("b", "verdict", None, "somebody else's"),
        ("a", "erasure", "dpo", None),
        ("under way", "erasure", "dpo", None),
    ]
    assert not any(b"private" in path.read_bytes() for path in service.folder.glob("*.sqlite*"))


def test_it_warns_of_a_redis_that_forgets(service, caplog):
    service.worker()
    wait_for(lambda: "Set appendonly to yes" in caplog.text)


@pytest.mark.parametrize(("kind", "faults"), [("sqlite", 5), ("postgresql", 6)])
def test_nothing_is_lost_when_each_process_is_killed_and_each_disk_fills(tmp_path, kind, faults):
    tally = chaos.run(tmp_path, kind, 12_000, rounds=1)
    assert (len(tally.faults), tally.from_database > 0) == (faults, True)
    assert (tally.one_record, tally.published, tally.dead_letters) == (12_000, 12_000, 0)
    lines = (tmp_path / "moderators.log").read_text().splitlines()
    assert all("Comment number" not in json.dumps(json.loads(line)) for line in lines)


def test_a_full_redis_refuses_new_items_and_the_old_ones_still_drain(service):
    service.add(id="a", text="0.95")
    service.redis.client.config_set("maxmemory", 1)
    with pytest.raises(NotJudgedError, match="out of memory"):
        service.client().submit("text")
    with pytest.raises(redis.OutOfMemoryError):
        service.add(id="b", text="text")
    service.worker()
    assert actions(service.out(1)) == {"a": "block"}


def test_a_query_reaches_the_judge_and_the_record(service):
    judge = ScriptedJudge(default=0.9)
    service.worker(judge, policy="groundedness")
    event = ModerationClient(service.url).moderate(
        "Five.", sources=["Five days."], query="How long?"
    )
    assert event.verdict.claims[0].supported
    assert judge.requests[-1].questions["0"].statements == ("How long? The answer is Five.",)
    assert service.rows("audit", "export")[0]["query"] == "How long?"
