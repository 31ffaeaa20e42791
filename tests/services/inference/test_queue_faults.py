"""The queue when things fail: Redis, workers, models and messages."""

import asyncio
import json
import logging
import signal
import time

import pytest

import faults
from jevfilter import ConfigError, NotJudged, RedisJudge, Request, Response, VllmJudge
from jevfilter.broker import messages
from jevfilter.broker.store import Store
from jevfilter.core import serialization
from jevfilter.core.errors import not_judged
from jevfilter.services.inference import monitor
from support.processes import ROOT, free_port, wait_for
from support.queues import GatedJudge, Queue, get, is_right, outcome, send
from support.timed_worker import FATAL, QUESTIONS, request, timed_worker

POOL = "jevfilter:{default}:pool:timed"
STREAM = f"{POOL}:interactive:in:default"


@pytest.fixture(autouse=True)
def _quick_checks(monkeypatch):
    monkeypatch.setattr(monitor, "CHECK_SECONDS", 0.1)


def holding(queue, count=30, judge=None, client=None, **options):
    """A worker with some of these items in flight, and the rest waiting."""
    worker = queue.worker(judge or GatedJudge(capacity=4), **options)
    client = client or queue.client(patience=20)
    futures = {f"hold {n}": send(client, f"hold {n}") for n in range(count)}
    wait_for(lambda: queue.redis.client.xlen(STREAM) == count and len(worker.judge.requests) >= 4)
    return worker, futures


def all_right(futures):
    return all(is_right(future.result(30), text) for text, future in futures.items())


def test_a_seeded_run_with_every_fault(tmp_path):
    found = faults.run(tmp_path, items=20_000, seed=1, rounds=2, lease=1.5)
    assert len(found.faults) == 4
    assert list(found.outcomes.values()) == [1] * 20_000
    assert len(found.not_judged) <= 20
    assert found.wrong == found.keys == []


def test_without_redis_or_a_worker_callers_get_the_reason_and_no_timeout(queue, command):
    for url, reason in (
        (f"redis://127.0.0.1:{free_port()}", "cannot reach Redis"),
        (queue.url, "Start `jevfilter worker`"),
    ):
        responses = RedisJudge(url, patience=3600).ask_many([request("a")] * 2000)
        (failure,) = {response.answers["q"] for response in responses}
        assert (failure.cause, reason in failure.message) == ("unavailable", True)
        finished = command("moderate", [{"text": "a"}], "--judge", url)
        assert (finished.status, finished.reports[0]["action"]) == (3, "review")


@pytest.mark.parametrize("victim", ["redis", "worker"])
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_waiting_callers_learn_of_an_outage_and_later_ones_wait_for_nothing(queue, victim, number):
    worker, client = queue.process(latency=3600, lease=1.5), queue.client(patience=0.5)
    futures = [send(client, str(n), timeout=3600) for n in range(50)]
    wait_for(lambda: queue.redis.client.xlen(STREAM) == 50)
    process = queue.redis.process if victim == "redis" else worker
    process.send_signal(number)
    assert {outcome(future).cause for future in futures} == {"unavailable"}
    # Each in turn: at half a second of patience apiece, this would outlast the test.
    assert {outcome(send(client, "a", timeout=0.4)).cause for _ in range(100)} == {"unavailable"}
    if victim == "worker":
        assert queue.work_keys() == []
    process.kill()
    process.wait()


@pytest.mark.parametrize("loss", ["restart", "flush", "stream", "group", "ring", "newest", "reply"])
def test_what_redis_loses_is_sent_again(queue, loss):
    (worker, futures), client = holding(queue, 100), queue.redis.client
    match loss:
        case "restart":
            queue.redis.kill()
            queue.redis.start()
        case "flush":
            client.flushall()
            client.script_flush()
        case "stream":
            client.delete(STREAM)
        case "group":
            client.xgroup_destroy(STREAM, "workers")
        case "ring":
            client.delete(f"{POOL}:interactive:ring")
        case "newest":
            client.xdel(STREAM, *(entry for entry, _ in client.xrange(STREAM)[50:]))
        case "reply":
            client.delete(*queue.redis.keys("*:replies:*"))
    worker.judge.gate.set()
    assert all_right(futures)
    wait_for(lambda: not queue.work_keys())


def test_an_outage_of_redis_is_not_an_attempt(tmp_path):
    with Queue(tmp_path, "appendonly yes", "appendfsync always") as queue:
        other = queue.worker(GatedJudge(capacity=4), lease=1.5)
        worker, futures = holding(queue, lease=1.5)
        queue.redis.kill()
        time.sleep(2)
        queue.redis.start()
        time.sleep(3)
        for judge in (worker.judge, other.judge):
            judge.gate.set()
        assert all_right(futures)
        assert len(worker.judge.requests) + len(other.judge.requests) == 30


@pytest.mark.parametrize("script", ["submit", "exchange"])
def test_a_call_whose_reply_is_lost(queue, monkeypatch, script):
    queue.worker(lease=1.5)
    lost, run = [], Store.run

    async def cut(self, name, *arguments, **options):
        result = await run(self, name, *arguments, **options)
        if name == script and result[0] and len(lost) < 3:
            lost.append(name)
            raise not_judged("unavailable", "cut")
        return result

    monkeypatch.setattr(Store, "run", cut)
    assert all_right({"a": send(queue.client(), "a")})  # Three lost deliveries are no deaths.
    assert len(lost) == 3 or lost[0] == "submit"  # An answer can come before the next try.


def test_a_slow_item_stays_with_its_live_worker(queue):
    workers = [queue.worker(lease=1.5) for _ in range(2)]
    future = send(queue.client(), "hold")
    time.sleep(4.5)
    for worker in workers:
        worker.judge.gate.set()
    assert outcome(future).judged
    assert sum(len(worker.judge.requests) for worker in workers) == 1


def test_a_dead_workers_items_go_to_another_and_its_consumer_is_removed(queue):
    doomed, client = queue.process(latency=3600, capacity=4, lease=1.5), queue.client()
    futures = {f"hold {n}": send(client, f"hold {n}") for n in range(4)}
    wait_for(lambda: queue.status().lanes["interactive"].running == 4)
    name, judge = queue.ready()[0].name.encode(), queue.worker().judge
    doomed.kill()
    wait_for(lambda: len(judge.requests) == 4)
    consumers = queue.redis.client.xinfo_consumers
    wait_for(lambda: name not in [consumer["name"] for consumer in consumers(STREAM, "workers")])
    judge.gate.set()
    assert all_right(futures)


def test_an_item_that_kills_workers_is_run_alone_and_then_set_aside(queue):
    def start():
        return queue.enter_context(timed_worker(queue.url, queue.folder, latency=0.2, lease=1.5))

    with queue.one_more_ready():
        workers = [start()]
    client = queue.client(patience=30)
    futures = {text: send(client, text) for text in ["a", "b", FATAL, "c"]}
    deadline = time.monotonic() + 60
    while not all(future.done() for future in futures.values()) and time.monotonic() < deadline:
        time.sleep(0.05)
        if workers[-1].poll() is not None:
            workers.append(start())
    failure = outcome(futures.pop(FATAL))
    assert (failure.cause, failure.retryable, len(workers)) == ("error", False, 4)
    assert all_right(futures)
    assert queue.status().set_aside == {"killed_workers": 1}
    ((_, kept),) = queue.redis.client.xrange("jevfilter:{default}:aside")
    assert json.loads(kept[b"body"])["text"] == FATAL


@pytest.mark.parametrize("error", [ValueError("secret"), asyncio.CancelledError()], ids=repr)
def test_an_item_that_makes_the_judge_raise_is_set_aside_alone(queue, error, caplog):
    judge, client = queue.worker().judge, queue.client()

    def fault(request):
        if request.text == "secret":
            raise error

    judge.fault = fault
    before, failed, after = client.ask_many(map(request, ["a", "secret", "b"]))
    assert (is_right(before, "a"), is_right(after, "b")) == (True, True)
    assert failed.answers["q"].cause == "error"
    assert queue.status().set_aside == {"judge_error": 1}
    assert "secret" not in repr(failed) + repr([vars(record) for record in caplog.records])


BODIES = [b"", b"\xff\xfe", b"[]", b"null", b'{"text": 1}', b"[" * 100_000, b'{"text": "a"}']


def test_malformed_messages_are_set_aside_while_their_neighbours_are_answered(queue, monkeypatch):
    worker, futures = holding(queue, 12)
    good = {"v": 1, "body": serialization.encode_request(request("never"))}
    for fields in (
        {"junk": "x"},
        good | {"v": 2},
        good | {"timeout": "nan"},
        good | {"timeout": "soon"},
        {"v": 1, "deadline": "nan", "trace": b"\xff"},
        {"v": 1, "deadline": "1e999"},
    ):
        queue.redis.client.xadd(STREAM, fields)
    client, bodies = queue.client(), iter(BODIES)
    monkeypatch.setattr(serialization, "encode_request", lambda _: next(bodies))
    broken = [send(client, "x") for _ in BODIES]
    wait_for(lambda: queue.redis.client.xlen(STREAM) == 18 + len(BODIES))
    worker.judge.gate.set()
    assert {outcome(future).cause for future in broken} == {"bad_input"}
    assert all_right(futures)
    assert queue.status().set_aside == {"unknown_version": 2, "malformed": 4 + len(BODIES)}
    assert ("never" in worker.judge.texts, queue.work_keys()) == (False, [])


def test_a_malformed_reply_is_never_a_score(queue):
    queue.worker()
    future = send(queue.client(), "hold")
    ((_, entry),) = wait_for(lambda: queue.redis.client.xrange(STREAM))
    reply = b'{"answers": {"q": {"probabilities": {"yes": NaN, "no": 1}}}, "fingerprint": ""}'
    inbox = b"jevfilter:{default}:replies:" + entry[b"client"]
    queue.redis.client.xadd(inbox, {"v": 1, entry[b"id"]: reply})
    assert outcome(future).cause == "bad_answer"


def test_messages_of_format_1_are_still_read(queue):
    sample = json.loads((ROOT / "tests" / "formats" / "queue-1.json").read_text())
    judge, client = queue.worker().judge, queue.redis.client
    inbox = f"jevfilter:{{default}}:replies:{sample['entry']['client']}"
    with client.pipeline() as together:
        together.xadd(inbox, {"v": 1}, maxlen=0, approximate=False).expire(inbox, 60)
        together.xadd(STREAM, sample["entry"]).zadd(f"{POOL}:interactive:ring", {"default": 0})
        together.execute()
    ((_, fields),) = wait_for(lambda: client.xrange(inbox))
    assert list(fields) == [b"v", sample["entry"]["id"].encode()]
    assert list(judge.requests[0].questions) == ["late", "topic", "mood"]
    assert serialization.decode(Request, sample["entry"]["body"].encode()).context == "A review"
    assert (
        serialization.decode(Response, sample["reply"].encode()).answers["late"].confidence == 0.75
    )
    assert serialization.decode(NotJudged, sample["refusal"].encode()).cause == "bad_input"
    assert messages.read_workers([sample["card"].encode(), b"{}", b"\xff"])[0].info.capacity == 16


def test_sigterm_finishes_what_is_held_and_takes_no_more(queue):
    worker, client = queue.process(latency=1.5, capacity=2), queue.client(patience=30)
    futures = {str(n): send(client, str(n)) for n in range(10)}
    wait_for(lambda: queue.status().lanes["interactive"].running >= 2)
    worker.terminate()
    assert worker.wait(30) == 0
    done = wait_for(lambda: sum(future.done() for future in futures.values()))
    assert 2 <= done <= 4
    judge = queue.worker().judge
    assert all_right(futures)
    assert len(judge.requests) <= 8


def test_what_outlasts_the_drain_is_requeued_however_often(queue):
    worker, futures = holding(queue, 4, drain=0.1)
    for _ in range(4):
        worker.stop()
        worker.finished.result(10)
        assert len(worker.judge.cancelled) == 4
        worker = queue.worker(drain=0.1)
        wait_for(lambda worker=worker: len(worker.judge.requests) == 4)
    worker.judge.gate.set()
    assert all_right(futures)


def test_a_worker_waits_for_redis_and_stops_without_it(queue):
    port = free_port()
    queue.redis.kill()
    worker = queue.worker(wait=False, metrics_port=port)
    wait_for(lambda: get(port, "/readyz") == (503, "no Redis\n"))
    assert get(port, "/healthz")[0] == get(port, "/metrics")[0] == 200
    queue.redis.start()
    wait_for(lambda: get(port, "/readyz")[0] == 200)
    assert outcome(send(queue.client(), "a")).judged
    # The client may hear before the worker does, which would then drain. A beat settles that.
    queue.redis.client.delete("jevfilter:{default}:workers")
    wait_for(queue.ready)
    queue.redis.kill()
    worker.stop()
    worker.finished.result(10)


def test_an_answer_that_redis_has_not_taken_is_kept_until_the_drain_ends(queue):
    worker, _ = holding(queue, 4, drain=2)
    queue.redis.kill()
    worker.judge.gate.set()
    worker.stop()
    with pytest.raises(TimeoutError):
        worker.finished.result(0.5)
    worker.finished.result(20)


def test_a_worker_whose_model_is_down_hands_back_and_takes_no_more(queue, stub):
    port, client = free_port(), queue.client(patience=30)
    queue.worker(VllmJudge(stub.url), metrics_port=port)
    assert outcome(send(client, "before")).judged
    stub.stop()
    futures = [send(client, str(number)) for number in range(20)]
    wait_for(lambda: get(port, "/readyz") == (503, "down\n"))
    impatient = queue.client(patience=0)
    wait_for(lambda: impatient.describe().problem)
    assert "cannot connect" in outcome(send(impatient, "a")).message
    assert not any(future.done() for future in futures)
    stub.start()
    assert all(outcome(future).judged for future in futures)
    assert queue.status().set_aside == {}


def test_the_others_take_over_from_a_model_that_is_down(queue):
    broken, futures = holding(queue)
    queue.worker().judge.gate.set()

    def fail(_):
        raise ConnectionError

    broken.judge.fault = fail
    broken.judge.gate.set()
    assert all_right(futures)
    assert sorted(worker.state for worker in queue.status().workers) == ["down", "ready"]


def test_a_model_that_hangs_counts_as_down(queue, monkeypatch):
    monkeypatch.setattr(monitor, "STALL_SECONDS", 0.3)
    monkeypatch.setattr(monitor, "PROBE_SECONDS", 0.3)
    queue.worker(GatedJudge(latency=3600))
    failure = outcome(send(queue.client(patience=0), "a", timeout=3600))
    assert (failure.cause, "is down" in failure.message) == ("unavailable", True)


def test_one_item_that_the_model_fails_on_does_not_stop_the_worker(queue):
    judge, client = queue.worker().judge, queue.client()

    def fault(request):
        if request.text != "This is a test." and judge.texts.count(request.text) <= len(
            request.text
        ):
            raise ConnectionError

    judge.fault = fault
    assert outcome(send(client, "1")).judged
    assert outcome(send(client, "always")).cause == "unavailable"
    assert (judge.texts.count("always"), len(queue.ready())) == (2, 1)


def test_a_judge_that_is_wrongly_set_up_stops_a_starting_worker(queue, stub):
    stub.canvas_length = None
    worker = queue.worker(VllmJudge(stub.url), wait=False, may_fail=True)
    with pytest.raises(ConfigError, match="ordinary model"):
        worker.finished.result(30)
    assert queue.redis.keys() == []


def test_a_full_redis_refuses_new_items_and_finishes_the_rest(tmp_path, caplog):
    with Queue(tmp_path, "maxmemory 8mb") as queue:
        judge, client = queue.worker().judge, queue.client()
        futures = {t: send(client, t) for t in (f"hold {n:0200000}" for n in range(60))}
        wait_for(lambda: any(future.done() for future in futures.values()))
        time.sleep(1)
        judge.gate.set()
        causes = [getattr(outcome(future), "cause", None) for future in futures.values()]
        assert set(causes) == {None, "overloaded"}
        # These answers come to 15 MB, but the cache is held to a quarter of the memory.
        many = dict.fromkeys(("q", "long" * 4000), QUESTIONS["q"])
        for first in range(0, 1000, 100):
            asked = [Request(text=str(n), questions=many) for n in range(first, first + 100)]
            assert all(response.answers["q"].judged for response in client.ask_many(asked))
            time.sleep(messages.BEAT_SECONDS)  # The replies are deleted once in a beat.
    assert "before --queue-mb does" in caplog.text


def test_an_evicting_redis_gets_a_warning(tmp_path, caplog):
    with Queue(tmp_path, "maxmemory 1gb", "maxmemory-policy allkeys-lru") as queue:
        queue.worker()
        wait_for(lambda: "noeviction" in caplog.text)
    assert [record.levelno for record in caplog.records if "evict" in record.message] == [
        logging.WARNING
    ]
