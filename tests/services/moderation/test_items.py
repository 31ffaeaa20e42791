"""An item's life: its details, its edits, reports and appeals, and its erasure."""

import json

import httpx
import pytest

from jevfilter import RejectedError
from jevfilter.services.moderation.reviews import NotHeldError, Reviews, Why
from jevfilter.testing import ScriptedJudge
from support.moderation import RULE, stated
from support.processes import FORMATS, wait_for
from support.queues import GatedJudge
from support.receiver import SECRET, receiver

DETAILS = {"author": "ünï", "channel": "cafe", "link": "https://forum.test/1", "version": 1}
DETAILS["metadata"] = {"thread": 7, "tags": ["a", None], "odd": "\0"}


@pytest.fixture(autouse=True)
def _short_pauses(monkeypatch):
    monkeypatch.setattr("jevfilter.services.moderation.loop._RETRY_SECONDS", (0.01, 0.05))


def desk(service, name="reviewer"):
    return Reviews(service.database, "default", name)


def decide(service, action, name="reviewer", **why):
    item = (reviews := desk(service, name)).assignment().item
    reviews.decide(item.id, action, item.revision, Why(**why))
    return item.id


def test_details_come_back_everywhere_and_a_plain_item_gets_the_first_webhook(
    service, any_database, monkeypatch
):
    monkeypatch.setenv("JEVFILTER_WEBHOOK_SECRET", SECRET)
    hook, posted = service.enter_context(receiver())
    service.worker(webhook=hook)
    url, client = service.server(), service.client()
    assert client.moderate("0.6", id="a", **DETAILS).model_dump(include=set(DETAILS)) == DETAILS
    client.moderate("0.6", id="plain")
    httpx.post(f"{url}/v1/moderation/items", json={"id": "b", "text": "0.1"} | DETAILS)
    service.add(id="c", text="0.1", **DETAILS | {"metadata": json.dumps(DETAILS["metadata"])})
    for _ in range(2):
        decide(service, "block", reason="rude", note="Be kind.")
    wait_for(lambda: len(posted) == 6)
    fetched = [httpx.get(f"{url}/v1/moderation/items/{name}").json() for name in "abc"]
    for found in (*posted, *fetched, *service.rows("audit", "export")):
        assert found["id"] == "plain" or {name: found[name] for name in DETAILS} == DETAILS
    first = json.loads((FORMATS / "moderation-1.json").read_text())["webhook"]
    assert [event.keys() for event in posted if event["id"] == "plain"] == [first.keys()] * 2
    assert [e["note"] for e in posted if e["id"] == "a" and e["revision"]] == ["Be kind."]


def test_bad_details_are_refused_by_name_and_left_aside_on_the_stream(service):
    client, url = service.client(), service.server()
    bad = {"author": "a\nb", "version": 0, "metadata": {"a": "b" * 10_000}, "link": "a" * 3000}
    for name, value in bad.items():
        with pytest.raises(RejectedError, match=f"`{name}`"):
            client.submit("text", **{name: value})
        reply = httpx.post(f"{url}/v1/moderation/items", json={"id": "a", "text": "", name: value})
        assert (reply.status_code, name in reply.text) == (400, True)
    service.add(id="old", text="0.1", version="2.1.0", metadata="k=v", kind="report", author="kept")
    service.worker()
    assert client.moderate("0.1", id="old").model_dump(include=set(DETAILS)) == {"author": "kept"}


def test_a_channel_has_its_own_policy_which_an_edit_keeps(service, policy_file):
    policy_file(f"{RULE}threshold = 0.2")
    (tenants := service.folder / "t.toml").write_text(
        'version = 1\ntenants.default.channels.kids = "policy.toml"'
    )
    service.worker(tenants=tenants)
    client, url = service.client(), service.server(None, "--tenants", tenants)
    assert [client.moderate("0.3", channel=name).action for name in ("kids", "cafe")] == [
        "block",
        "allow",
    ]
    client.moderate("0.1", id="a", channel="kids", author="author")
    edited = client.moderate("0.3", id="a", version=2)
    assert (edited.action, edited.channel, edited.author) == ("block", "kids", "author")
    assert (
        httpx.post(f"{url}/v1/moderate", json={"text": "0.3", "channel": "kids"}).json()["action"]
        == "block"
    )


def test_an_edit_is_judged_afresh_and_keeps_its_history(service, any_database):
    service.worker(judge := ScriptedJudge(stated))
    client, url = service.client(), f"{service.server()}/v1/moderation/items"
    client.moderate("0.6", id="a")
    seen = desk(service).assignment().item
    edited = client.moderate("0.7", id="a", version=2)
    assert (edited.kind, edited.revision, edited.version, edited.verdict.confidence) == (
        "verdict",
        1,
        2,
        0.7,
    )
    with pytest.raises(NotHeldError):  # They have not seen that text.
        desk(service).decide("a", "allow", seen.revision)
    for text, version in (("0.6", None), ("0.7", None), ("0.7", 2)):
        assert client.moderate(text, id="a", version=version).revision == 1
    for version in (None, 1, 2):
        with pytest.raises(RejectedError, match="conflict"):
            client.moderate("0.1", id="a", version=version)
        assert (
            httpx.post(url, json={"id": "a", "text": "0.1", "version": version}).status_code == 409
        )
    assert len(judge.requests) == 2

    decide(service, "block")
    assert httpx.post(url, json={"id": "a", "text": "0.1", "version": 5}).status_code == 202
    service.out(4)
    assert [(row.id, row.cause) for row in desk(service).assignment().waiting] == [("a", "edit")]
    records = service.rows("audit", "export")
    assert [(r["revision"], r["kind"], r["action"], r["text"]) for r in records] == [
        (0, "verdict", "review", "0.6"),
        (1, "verdict", "review", "0.7"),
        (2, "decision", "block", "0.7"),
        (3, "verdict", "allow", "0.1"),
    ]
    service.redis.client.xadd("jevfilter:moderation:default:trimmed", {"v": 1})
    events = client.subscribe("0")
    assert [(next(events).revision) for _ in records] == [0, 1, 2, 3]


def test_a_late_verdict_on_an_old_version_never_wins(service, any_database):
    slow = GatedJudge()
    service.add(id="a", text="hold the first version")
    first = service.worker(slow)
    wait_for(lambda: slow.requests)
    first.stop()  # It takes no more, and finishes this one.
    service.worker()
    client = service.client()
    assert client.moderate("0.95", id="a", version=3).action == "block"
    slow.gate.set()
    late = client.moderate("0.1", id="a", version=2)
    assert (late.action, late.version) == ("block", 3)
    service.settle()
    assert (len(service.stream("out")), service.stream("dead")) == (1, [])
    kept = {(r["version"], r["revision"]) for r in service.rows("audit", "export")}
    assert kept == {(3, 0), (2, None), (None, None)}


def test_reports_count_once_for_each_reporter_and_an_edit_does_not_escape_them(
    service, any_database
):
    client, url = service.client(), f"{service.server()}/v1/moderation/reports"
    client.report("a", "one")  # Ahead of its item.
    client.submit("0.1", id="a")
    service.worker()
    service.settle()
    client.report("a", "one")
    service.add(kind="report", id="a", reporter="two")
    for reporter in ("two", "three"):
        assert httpx.post(url, json={"id": "a", "reporter": reporter}).status_code == 202
    service.settle()
    client.moderate("0.2", id="a", version=2)
    assert [(row.id, row.reports) for row in desk(service).assignment().waiting] == [("a", 3)]
    assert {event["action"] for event in service.stream("out")} == {"allow"}
    for reporter, waiting in (("one", 1), ("one", 0), ("four", 1)):
        if desk(service).assignment().item:
            decide(service, "allow")
        httpx.post(url, json={"id": "a", "reporter": reporter})
        assert desk(service).assignment().count == waiting

    client.report("missing", "one")
    client.appeal("a")
    service.add(kind="report", id="a")
    service.settle()
    causes = {letter["cause"] for letter in service.rows("dead-letters", "list")}
    assert causes == {"unknown_item", "not_blocked", "malformed"}


def test_an_appeal_goes_to_another_reviewer_where_there_is_one(service, any_database):
    service.reviewer("first")
    service.reviewer("elsewhere", "acme")
    service.worker()
    url = f"{service.server()}/v1/moderation/appeals"
    service.client().moderate("0.6", id="a")
    assert httpx.post(url, json={"id": "a"}).status_code == 409
    decide(service, "block", "first")
    assert httpx.post(url, json={"id": "a", "note": "Please."}).status_code == 202
    first = desk(service, "first")
    assert (first.assignment().item.id, first.undoable()) == ("a", None)
    service.reviewer("second")
    assert first.assignment().item is None
    assert first.decide_many({"a": 1}, "block", Why()) == 0
    decide(service, "allow", "second")
    desk(service, "second").undo()
    undone = service.client().moderate("0.6", id="a")
    assert (undone.kind, undone.action) == ("undo", "block")
    decide(service, "block", "second")
    httpx.post(url, json={"id": "a"})
    assert first.assignment().count == 0  # There is one appeal for each version.


def test_export_and_erasure_by_author(service, any_database):
    worker, client = service.worker(), service.client()
    client.moderate("private words in the first version", id="a", author="leaving")
    client.moderate("private words in the second one", id="a", version=2)
    client.moderate("somebody else's", id="b", author="staying")
    service.client("acme").moderate("another tenant's", id="c", author="leaving")
    client.report("a", "staying", note="Signed, Staying")
    client.report("b", "leaving", note="private words")
    service.settle()
    worker.stop()
    worker.finished.result(30)
    client.submit("private words that wait", id="waits", author="leaving")
    own = service.rows("audit", "export", "--tenant", "default", "--author", "leaving")
    assert [(r["id"], r["kind"]) for r in own] == [("a", "verdict")] * 2 + [("a", "report")]
    assert "taying" not in str(own)

    service.run("audit", "erase", status=2)
    (counts,) = service.rows("audit", "erase", "--author", "leaving")
    assert (counts["records"], counts["reports"], counts["in"], counts["out"]) == (1, 1, 1, 2)
    left = {(r["id"], r["kind"]) for r in service.rows("audit", "export")}
    assert left == {("a", "erasure"), ("waits", "erasure"), ("b", "verdict"), ("c", "verdict")}
    assert not service.redis.keys("*default*waves")
    assert not any(b"private" in path.read_bytes() for path in service.folder.glob("*.sqlite*"))
    with service.database.reading() as connection:
        assert set(connection.exec_driver_sql("SELECT id FROM jevfilter_words").scalars()) == {
            "b",
            "c",
        }
