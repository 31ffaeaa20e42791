"""The database: records, reviews, labels, replay, retention and webhooks."""

import base64
import contextlib
import csv
import io
import json
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from standardwebhooks import Webhook

from jevfilter import ConfigError, LocalJudge, ModerationEvent, Policy
from jevfilter.cli.main import main
from jevfilter.services.moderation import schema
from jevfilter.services.moderation.accounts import Accounts
from jevfilter.services.moderation.audit import Audit
from jevfilter.services.moderation.database import VERSION_TABLE, Database
from jevfilter.services.moderation.details import Details
from jevfilter.services.moderation.items import Item
from jevfilter.services.moderation.reviews import NotHeldError, Reviews
from jevfilter.services.moderation.settings import Settings
from jevfilter.services.moderation.tenants import Tenants
from jevfilter.testing import ScriptedJudge
from support.moderation import PASSWORD, RULE, stated
from support.processes import FORMATS, wait_for


def is_in_schema(name, *_):
    return schema.WORDS not in (name or "")


def fill(service, texts, **options):
    for number, text in enumerate(texts):
        service.add(id=f"{number:03}", text=text)
    service.worker(**options, concurrency=1)  # So that they are recorded in this order.
    service.out(len(texts))


def decide_all(service, action_for):
    reviews = Reviews(service.database, "default", "reviewer")
    while item := reviews.assignment().item:
        reviews.decide(item.id, action_for(Item.stored(item.id, item.content).text))


def test_the_migrations_give_todays_tables_however_many_start_at_once(any_database):
    with ThreadPoolExecutor(4) as pool:
        databases = list(pool.map(Database, [any_database] * 4))
    with databases[0].writing() as connection:
        context = MigrationContext.configure(
            connection, opts={"version_table": VERSION_TABLE, "include_name": is_in_schema}
        )
        assert compare_metadata(context, schema.metadata) == []
        connection.exec_driver_sql(f"UPDATE {VERSION_TABLE} SET version_num = '99'")
    with pytest.raises(ConfigError, match="a later jevfilter"):
        Database(any_database)
    for database in databases:
        database.close()


def test_a_database_that_cannot_be_opened_is_named(tmp_path, capsys):
    (tmp_path / "notes.txt").write_text("Not a database. " * 100)
    for name, said in (("notes.txt", "not a database"), ("missing", "there is no database")):
        assert main(["audit", "export", "--database", str(tmp_path / name)]) == 2
        assert said in capsys.readouterr().err


def test_the_first_formats_still_open(service):
    with contextlib.closing(sqlite3.connect(service.place)) as file:
        file.executescript((FORMATS / "audit-1.sql").read_text())
    stored = json.loads((FORMATS / "moderation-1.json").read_text())
    added = dict.fromkeys(["query", "reason", "note", *Details.model_fields])
    added |= {"images": [], "image_data": []}
    assert service.rows("audit", "export") == [r | added for r in stored["records"]]
    assert Accounts(service.database).log_in("reviewer", PASSWORD)
    assert service.rows("replay", "--policy", FORMATS / "rude.toml")[0]["now"] == "block"
    service.redis.client.xadd("jevfilter:moderation:old:out", stored["out"])
    event = next(service.client("old").subscribe())
    assert event.verdict == ModerationEvent.model_validate(stored["webhook"]).verdict
    service.redis.client.xadd("jevfilter:moderation:old:dead", stored["dead"])
    service.run("dead-letters", "replay", "--all")
    assert service.stream("in", "old") == [stored["in"]]
    tenant = Tenants(Settings(), FORMATS / "tenants-1.toml", with_webhooks=False).get("acme")
    assert (tenant.policy.name, tenant.settings.retention_days) == ("rude", 30)


def test_decisions_and_undos_are_numbered_revisions_on_the_stream(service, any_database):
    fill(service, ["0.6", "0.7"])
    reviews = Reviews(service.database, "default", "reviewer")
    for action in ("block", "allow"):
        reviews.decide(reviews.assignment().item.id, action)
    reviews.undo()
    reviews.undo()
    with pytest.raises(NotHeldError):
        reviews.undo()
    reviews.decide(reviews.assignment().item.id, "allow")
    expected = [
        (0, "verdict", "review", None),
        (1, "decision", "block", "reviewer"),
        (2, "undo", "review", "reviewer"),
        (3, "decision", "allow", "reviewer"),
    ]
    records, events = service.rows("audit", "export"), service.out(7)
    for found in (records, events):
        own = [r for r in found if r["id"] == "000"]
        assert [
            (int(r["revision"]), r["kind"], r["action"], r["by"] or None) for r in own
        ] == expected
    assert service.client().moderate("0.6", id="000").revision == 3
    assert [row.id for row in reviews.assignment().waiting] == ["001"]


def test_a_hold_that_ran_out_passes_the_item_on(service, monkeypatch):
    fill(service, ["0.6"])
    first, second = (Reviews(service.database, "default", name) for name in "ab")
    assert first.assignment().item
    assert not second.assignment().item
    with monkeypatch.context() as patch:
        patch.setattr("jevfilter.services.moderation.holds.HOLD_SECONDS", -1)
        first.assignment()
    assert second.assignment().item
    with pytest.raises(NotHeldError):
        first.decide("000", "allow")
    assert len(service.rows("audit", "export")) == 1


def test_the_random_sample_estimates_misses_and_its_labels_calibrate(
    service, tmp_path, monkeypatch
):
    missed = [f"=0.1{n:03} is bad" for n in range(200)]
    clean = [f"0.0{n:03}" for n in range(600)]
    fill(service, [*missed, *clean, *(f"0.6{n:03} is bad" for n in range(40))], sample=0.25)
    decide_all(service, lambda text: "block" if "bad" in text else "allow")
    (summary,) = service.rows("audit", "summary")
    assert (summary["allow"]["items"], summary["review"]["violations"]) == (800, 40)
    assert 100 < summary["allow"]["estimated_violations"] < 300  # Over four deviations.

    labels, policy = tmp_path / "labels.csv", tmp_path / "new.toml"
    service.run("audit", "labels", "--output", labels)
    rows = list(csv.DictReader(labels.open(encoding="utf-8-sig")))
    for action, items in (("allow", 800), ("review", 40)):
        weights = [float(row["weight"]) for row in rows if row["jevfilter_action"] == action]
        assert sum(weights) == pytest.approx(items, rel=0.01)
    judge = ScriptedJudge(stated)
    monkeypatch.setattr(LocalJudge, "_from_name", lambda name: judge)
    flags = ["--policy", FORMATS / "rude.toml", "--scores", tmp_path / "scores", "--output", policy]
    assert main(["calibrate", str(labels), "--recall", "0.9", *map(str, flags)]) == 0
    assert not any(request.text.startswith("'") for request in judge.requests)
    assert Policy.load(policy).moderation.guarantee
    changed = service.rows("replay", "--policy", policy)
    assert sum(int(row["id"]) < 200 for row in changed) > 140


def test_labels_from_the_review_band_alone_certify_nothing(service, tmp_path, capsys):
    band = [f"0.6{n:03} is {'bad' if n % 3 else 'fine'}" for n in range(120)]
    fill(service, [*(f"0.1{n:03} is bad" for n in range(50)), *band], sample=0)
    decide_all(service, lambda text: "block" if "bad" in text else "allow")
    service.run("audit", "labels", "--output", labels := tmp_path / "labels.csv")
    assert main(["calibrate", str(labels), "--recall", "0.9", "--policy", "spam"]) == 2
    assert "no labelled row is one that was allowed" in capsys.readouterr().err


def test_a_formula_stays_text_in_a_csv_export(service):
    service.add(id="@SUM(A1)", text='=HYPERLINK("x")', context="+1+1")
    service.worker()
    service.out(1)
    (row,) = csv.DictReader(io.StringIO(service.run("audit", "export", "--format", "csv")))
    assert (row["id"], row["text"], row["context"]) == ("'@SUM(A1)", '\'=HYPERLINK("x")', "'+1+1")


def test_replay_needs_a_judge_only_for_new_questions(service, policy_file, monkeypatch):
    fill(service, ["0.1", "0.3", "0.95"])
    rows = service.rows("replay", "--policy", policy_file(f"{RULE}threshold = 0.2"))
    assert [(row["id"], row["was"], row["now"]) for row in rows] == [("001", "allow", "block")]
    assert "1 of 3 verdicts would change" in service.said
    assert service.rows("replay", "--policy", "spam", status=3) == []
    assert "3 could not be decided" in service.said
    monkeypatch.setattr(LocalJudge, "_from_name", lambda name: ScriptedJudge(default=0.0))
    rows = service.rows("replay", "--policy", "spam", "--judge", "local")
    assert [(row["id"], row["now"]) for row in rows] == [("002", "allow")]
    assert service.rows("replay", "--policy", "spam", "--since", "2999-01-01") == []


def test_no_text_is_stored_when_asked(service):
    service.worker(store_text=False, sample=1)
    client = service.client()
    for text in ("private 0.6", "private 0.1"):
        client.moderate(text, context="private too")
    assert [(r["text"], r["weight"]) for r in service.rows("audit", "export")] == [
        (None, 1),
        (None, None),
    ]
    assert not any(b"private" in path.read_bytes() for path in service.folder.glob("*.sqlite*"))


def test_retention_spares_what_waits_for_review(service, any_database, monkeypatch):
    monkeypatch.setattr("jevfilter.services.moderation.maintenance._EXPIRE_SECONDS", 0.05)
    monkeypatch.setattr("jevfilter.services.moderation.audit._PAGE", 2)
    fill(service, ["0.6", *["0.1"] * 6])
    assert len(service.rows("audit", "export")) == 7
    assert Audit(service.database).expire("default", time.time() - 3600) == 0
    service.worker(retention_days=1e-9)
    wait_for(lambda: [row["id"] for row in service.rows("audit", "export")] == ["000"])


def test_webhooks_are_signed_and_retried_and_survive_a_restart(service, any_database, monkeypatch):
    secret = f"whsec_{base64.b64encode(bytes(range(32))).decode()}"
    monkeypatch.setenv("JEVFILTER_WEBHOOK_SECRET", secret)
    monkeypatch.setattr("jevfilter.services.moderation.delivery._FIRST_RETRY_SECONDS", 0.02)
    monkeypatch.setattr("jevfilter.services.moderation.webhooks.TIMEOUT_SECONDS", 1)
    status, posts = [307], []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            event = Webhook(secret).verify(body, dict(self.headers))
            posts.append((answer := status[0], self.path, self.headers["webhook-id"], event))
            self.send_response(answer)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

    server = service.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Receiver))
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    service.callback(server.shutdown)
    url = f"http://127.0.0.1:{server.server_port}/hook"
    first = service.worker(webhook=url)
    service.add(id="a", text="0.6")
    wait_for(lambda: len(posts) >= 2)
    first.stop()
    first.finished.result(10)
    status[0] = 204
    decide_all(service, lambda _: "block")
    service.worker(webhook=url)
    wait_for(lambda: service.rows("audit", "summary")[0]["unsent"] == 0)
    arrived = {(e["revision"], e["action"]) for status, _, _, e in posts if status == 204}
    assert arrived == {(0, "review"), (1, "block")}
    assert len({name for _, _, name, _ in posts}) == 2
    assert {path for _, path, _, _ in posts} == {"/hook"}


def test_accounts_are_managed_by_command_and_hold_no_secret(service, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO(f"short\n{PASSWORD}\n{PASSWORD}\n"))
    service.run("reviewers", "add", "reviewer", status=2)
    service.run("reviewers", "add", "reviewer", "--role", "lead")
    service.run("reviewers", "add", "reviewer", "--tenant", "a", "--tenant", "b")
    assert service.rows("reviewers", "list") == [
        {"name": "reviewer", "tenants": ["a", "b"], "role": "lead"}
    ]
    accounts = Accounts(service.database)
    assert accounts.log_in("reviewer", "wrong") is accounts.log_in("nobody", PASSWORD) is None
    token, key = accounts.log_in("reviewer", PASSWORD), service.run("keys", "add", "app").strip()
    service.run("keys", "add", "app", status=2)
    stored = b"".join(path.read_bytes() for path in service.folder.glob("*.sqlite*"))
    assert not any(secret.encode() in stored for secret in (PASSWORD, token, key))
    assert accounts.reviewer(token).name == "reviewer"
    service.run("reviewers", "remove", "reviewer")
    assert accounts.reviewer(token) is None
    service.run("keys", "revoke", "app")
    assert service.rows("keys", "list")[0]["revoked"]
