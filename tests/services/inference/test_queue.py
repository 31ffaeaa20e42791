"""The queue at work, on a real Redis: order, limits, deadlines, the cache and several models."""

import asyncio
import copy
import pickle
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from jevfilter import (
    Choice,
    ConfigError,
    Moderator,
    NotJudged,
    RedisJudge,
    RelevanceFilter,
    Request,
    Score,
    Worker,
    YesNo,
    resolve_judge,
)
from jevfilter.broker.store import Store
from jevfilter.services.inference.status import Depth
from jevfilter.testing import ScriptedJudge
from support.processes import wait_for
from support.queues import GatedJudge, is_right, outcome, python, send
from support.redis_server import RedisServer
from support.timed_worker import QUESTIONS, request


def blocked(queue, capacity=1, **options):
    """A worker with all its slots taken, so that what comes next has to wait."""
    judge = GatedJudge(capacity=capacity)
    queue.worker(judge, **options)
    client = queue.client()
    for lane, count in (
        ("bulk", capacity + min(capacity, 4)),
        ("interactive", max(1, capacity // 8)),
    ):
        total = len(judge.requests) + count
        for number in range(count):
            send(client, f"hold {lane} {number}", lane=lane, tenant="blocker")
        wait_for(lambda total=total: len(judge.requests) == total)
    judge.requests.clear()
    return judge, client


def waiting(queue):
    return sum(lane.waiting for lane in queue.status().lanes.values())


def test_a_request_and_its_answers_cross_unchanged(queue):
    replies = {"a": 0.25, "b": "y", "c": NotJudged(cause="off_label", message="no")}
    served = ScriptedJudge(lambda request, name: replies[name])
    queue.worker(served)
    asked = Request(
        text="Ünïcode \x00 \ud83d\ude00 \udc80 🙂",
        context="title",
        questions={
            "a": YesNo(text="A?", statements=["s"], unless=["u"], bias=0.1, search_query="q"),
            "b": Choice(text="B?", options=["x", "y"], descriptions={"x": "d"}, window_tokens=99),
            "c": Score(text="C?", levels=["low", "high"]),
        },
        tenant="a:in:b {*} \udc80",
        lane="bulk",
        timeout=9.5,
    )
    response = resolve_judge(queue.url).ask(asked)
    assert served.requests == [asked]
    assert response == served.ask(asked)


def recorded(monkeypatch):
    calls, run = [], Store.run

    async def counted(self, script, *arguments, **options):
        result = await run(self, script, *arguments, **options)
        calls.append((script, result))
        return result

    monkeypatch.setattr(Store, "run", counted)
    return calls


def test_a_querys_passages_go_in_one_call(queue, monkeypatch):
    calls = recorded(monkeypatch)
    queue.worker(GatedJudge(capacity=4))
    assert all(v.judged for v in RelevanceFilter(queue.url).filter("q", list("abcde" * 4)).verdicts)
    assert [len(result) for script, result in calls if script == "submit"] == [20]


def test_long_texts_are_taken_a_few_at_a_time(queue, monkeypatch):
    judge, client = blocked(queue, capacity=16)
    futures = [send(client, f"{n:01000000}") for n in range(16)]
    wait_for(lambda: queue.status().tenants.get("default", Depth()).bytes > 16_000_000)
    calls = recorded(monkeypatch)
    judge.gate.set()
    assert all(outcome(future).judged for future in futures)
    assert 1 < max(len(result[0]) for script, result in calls if script == "exchange") <= 6


def test_each_of_many_threads_and_loops_gets_its_own_answers(queue):
    workers = [queue.worker(GatedJudge(latency=0.005, capacity=4)) for _ in range(2)]

    def ask(number):
        texts = [f"{number} {n}" for n in range(50)]
        client, requests = queue.client(), map(request, texts)
        responses = (
            asyncio.run(client.aask_many(requests)) if number % 2 else client.ask_many(requests)
        )
        return all(map(is_right, responses, texts))

    with ThreadPoolExecutor(8) as threads:
        assert all(threads.map(ask, range(8)))
    assert sum(len(worker.judge.requests) for worker in workers) == 400
    assert all(len(worker.judge.requests) > 50 for worker in workers)
    assert queue.work_keys() == []


def test_it_works_after_a_fork_and_exits_quietly_leaving_no_keys(queue):
    queue.worker(cache_mb=0)
    code = """if True:
        import asyncio, os, sys, warnings
        from jevfilter import resolve_judge
        from support.timed_worker import request
        judge = resolve_judge(sys.argv[1])
        def ask(text): return judge.ask(request(text)).answers["q"].judged
        assert ask("before")
        warnings.filterwarnings("ignore", ".*fork")
        if not (child := os.fork()):
            sys.exit(not ask("child"))
        assert os.waitpid(child, 0)[1] == 0 and ask("after")
        async def leave_one_behind():
            task = asyncio.create_task(judge.aask(request("hold")))
            await asyncio.sleep(0.3)
        asyncio.run(leave_one_behind())
    """
    assert python(code, queue.url) == ("", "")
    assert queue.work_keys() + queue.redis.keys("*:replies:*") == []


def test_a_judge_can_be_copied_and_pickled_after_use(queue):
    queue.worker()
    client = queue.client()
    client.describe()
    for other in (copy.deepcopy(client), pickle.loads(pickle.dumps(client))):
        assert is_right(other.ask(request("a")), "a")


def test_interactive_goes_first_and_bulk_keeps_its_share(queue):
    judge, client = blocked(queue)
    lanes = ["bulk"] * 100 + ["interactive"] * 400
    futures = [send(client, f"{lane} {n}", lane=lane) for n, lane in enumerate(lanes)]
    wait_for(lambda: waiting(queue) == 500)
    judge.gate.set()
    assert all(outcome(future).judged for future in futures)
    order = [request.lane for request in judge.requests]
    assert order[:50] == ["interactive"] * 50
    assert 27 <= order[100:400].count("bulk") <= 33


def test_a_judge_full_of_bulk_work_still_takes_a_query(queue):
    judge = GatedJudge(capacity=8)
    queue.worker(judge)
    client = queue.client()
    for number in range(50):
        send(client, f"hold {number}", lane="bulk")
    wait_for(lambda: len(judge.requests) == 12)
    assert outcome(send(client, "urgent")).judged
    assert len(judge.requests) == 13


def test_tenants_take_turns_by_size(queue):
    judge, client = blocked(queue)
    sizes = {"flood": (300, 10), "modest": (100, 10), "heavy": (100, 4000)}
    futures = [
        send(client, f"{n:0{size}}", tenant=tenant)
        for tenant, (count, size) in sizes.items()
        for n in range(count)
    ]
    wait_for(lambda: waiting(queue) == 500)
    judge.gate.set()
    assert all(outcome(future).judged for future in futures)
    first = [request.tenant for request in judge.requests[:150]]
    assert abs(first.count("flood") - first.count("modest")) <= 3
    assert 5 <= first.count("heavy") <= 10


def test_quotas_and_a_full_lane_refuse_at_the_door(queue):
    judge, client = blocked(queue, queue_mb=1, quota_mb=0.25, quotas={"large": 0.65})

    def refusals(tenant, count, lane="interactive"):
        before = waiting(queue)
        futures = [send(client, f"{n:0100000}", tenant=tenant, lane=lane) for n in range(count)]
        wait_for(lambda: waiting(queue) - before + sum(f.done() for f in futures) == count)
        found = [outcome(future) for future in futures if future.done()]
        assert all(o.cause == "overloaded" and o.retryable for o in found)
        return [o.message.split()[-1] for o in found]

    assert refusals("small", 5) == ["queue"] * 3
    assert refusals("large", 7) == ["queue"]
    assert refusals("third", 2) == []
    assert refusals("fourth", 1) == ["full"]
    assert refusals("fourth", 1, "bulk") == []
    assert queue.status().refused == 5
    judge.gate.set()
    wait_for(lambda: not queue.work_keys())
    assert outcome(send(client, "0" * 100000, tenant="small")).judged


def test_an_item_that_would_wait_out_its_timeout_is_refused(queue):
    _, client = blocked(queue)
    send(client, "first")
    wait_for(lambda: queue.status().lanes["interactive"].oldest_wait_seconds > 1)
    assert outcome(send(client, "hasty", timeout=2)).cause == "overloaded"


def test_expired_and_cancelled_items_never_reach_the_model(queue):
    judge, client = blocked(queue)
    late, cancelled, kept = (
        send(client, "late", timeout=1),
        send(client, "gone"),
        send(client, "ok"),
    )
    wait_for(lambda: waiting(queue) == 3)
    cancelled.cancel()
    assert outcome(late).cause == "timeout"
    wait_for(lambda: waiting(queue) == 1)
    judge.gate.set()
    assert outcome(kept).judged
    assert judge.texts == ["ok"]


@pytest.mark.parametrize("timeout", [0.5, 600])
def test_nor_do_those_of_a_client_that_died(queue, timeout):
    judge, _ = blocked(queue)
    inboxes = queue.redis.keys("*:replies:*")
    code = f"""if True:
        import os, sys, time
        from jevfilter import RedisJudge
        from support.queues import send
        send(RedisJudge(sys.argv[1]), "orphan", timeout={timeout})
        time.sleep(0.4)
        os._exit(0)
    """
    python(code, queue.url)
    assert waiting(queue) == 1
    if timeout == 600:  # As happens a minute after a client was last heard of.
        queue.redis.client.delete(*set(queue.redis.keys("*:replies:*")) - set(inboxes))
    time.sleep(0.5)
    judge.gate.set()
    wait_for(lambda: not queue.work_keys())
    assert judge.texts == []


def test_cancelling_stops_the_work_on_the_worker(queue):
    judge = queue.worker().judge
    future = send(queue.client(), "hold")
    wait_for(lambda: judge.texts)
    future.cancel()
    wait_for(lambda: judge.cancelled == ["hold"])
    assert queue.work_keys() == []


def test_identical_questions_in_flight_are_asked_once_within_a_tenant(queue):
    judge = queue.worker(cache_mb=0).judge
    first, *others = [send(queue.client(), "hold", tenant=tenant) for tenant in "aaab"]
    wait_for(lambda: queue.status().lanes["interactive"].running == 4)
    first.cancel()
    wait_for(lambda: queue.status().workers[0].running == 3)
    judge.gate.set()
    assert all(is_right(future.result(), "hold") for future in others)
    assert sorted(request.tenant for request in judge.requests) == ["a", "b"]


def test_the_cache_is_shared_by_workers_and_keyed_on_all_that_matters(queue):
    client, first = queue.client(), queue.worker()
    answer = client.ask(request("a"))
    first.stop()
    first.finished.result()
    judge = queue.worker().judge
    assert client.ask(request("a", lane="bulk", timeout=30)) == answer
    assert judge.requests == []
    reworded = Request(text="a", questions={"q": YesNo(text="Is it so?")})
    client.ask_many([request("a", tenant="b"), request("a", context="c"), request("b"), reworded])
    assert len(judge.requests) == 4
    wait_for(lambda: queue.status().cache_hit_rate == 0.2)


def test_not_judged_is_never_cached(queue):
    judge = ScriptedJudge(lambda _, name: {"q": 0.5}.get(name))
    queue.worker(judge)
    for _ in range(2):
        queue.client().ask(Request(text="a", questions=QUESTIONS | {"r": QUESTIONS["q"]}))
    assert len(judge.requests) == 2


def test_the_cache_is_bounded_and_expires(queue):
    judge, client = queue.worker(cache_mb=0.1, cache_seconds=4).judge, queue.client()
    client.ask_many(request(str(number)) for number in range(2000))
    keys = queue.redis.keys("*:cache:*")
    assert 0.04 < sum(queue.redis.client.memory_usage(k, samples=0) for k in keys) / 2**20 < 0.11
    client.ask_many([request("0"), request("1990")])
    assert judge.texts[2000:] == ["0"]
    wait_for(lambda: not queue.redis.keys("*:cache:*"), seconds=10)


def test_a_cache_on_another_redis_may_fail(queue):
    with RedisServer(queue.folder) as other:
        judge, client = queue.worker(cache=other.url).judge, queue.client()
        for _ in range(2):
            client.ask(request("a"))
        assert (len(judge.requests), queue.redis.keys("*:cache:*")) == (1, [])
    assert is_right(client.ask(request("a")), "a")


def test_models_and_prefixes_share_a_redis(queue):
    queue.worker(GatedJudge(fingerprint="one"), model="org/one")
    queue.worker(GatedJudge(fingerprint="two"), f"{queue.url}?model=two&tenant=ignored")
    queue.worker(GatedJudge(fingerprint="three"), f"{queue.url}?prefix=other")
    for query, name in (("model=org/one", "one"), ("model=two", "two"), ("prefix=other", "three")):
        assert resolve_judge(f"{queue.url}?{query}").ask(request("a")).fingerprint == name
    assert "?model= with one of: org/one, two" in outcome(send(queue.client(), "a")).message


def test_a_rolling_upgrade_loses_nothing_and_labels_every_answer(queue):
    old, client = GatedJudge(capacity=2, fingerprint="old"), queue.client()
    leaving = queue.worker(old)
    assert client.ask(request("cached")).fingerprint == "old"
    futures = [send(client, f"hold {number}") for number in range(20)]
    wait_for(lambda: len(old.requests) == 5)
    new = queue.worker(GatedJudge(capacity=2, fingerprint="new")).judge
    new.gate.set()
    wait_for(lambda: client.describe().fingerprint == "new")
    assert client.ask(request("cached")).fingerprint == "new"
    assert queue.client(fingerprint="old").describe().fingerprint == "old"

    leaving.stop()
    wait_for(lambda: sum(future.done() for future in futures) == 16)
    old.gate.set()
    for number, future in enumerate(futures):
        served = {"old": old, "new": new}[future.result(10).fingerprint]
        assert f"hold {number}" in served.texts
    assert len(old.requests) + len(new.requests) == 22
    leaving.finished.result()
    assert "'old'" in outcome(send(queue.client(fingerprint="old", patience=0), "a")).message


def test_one_query_is_never_ranked_by_two_models(queue):
    judge = GatedJudge(capacity=1, fingerprint="old")
    queue.worker(judge)

    def upgrade(_):
        if len(judge.requests) == 5:
            judge.info = judge.info.model_copy(update={"fingerprint": "new"})

    judge.fault = upgrade
    verdicts = RelevanceFilter(queue.url).filter("query", list("abcdefghij")).verdicts
    assert {(verdict.judged, verdict.fingerprint) for verdict in verdicts} == {(True, "new")}


def test_the_url_can_set_the_tenant_and_the_lane(queue):
    judge = queue.worker().judge
    moderator = Moderator(f"{queue.url}?tenant=shop&lane=bulk", policy="spam")
    moderator.moderate("a")
    moderator.moderate("a", tenant="own")
    assert [(r.tenant, r.lane) for r in judge.requests] == [("shop", "bulk"), ("own", "bulk")]


@pytest.mark.parametrize(
    ("name", "flags"), [("filter", []), ("moderate", []), ("ask", ["--yes-no", "Is it?"])]
)
def test_the_commands_are_bulk_work(queue, command, name, flags):
    judge = queue.worker().judge
    row = {"text": "a", "query": "b", "document": "c"}
    assert command(name, [row], "--judge", queue.url, *flags).status == 0
    assert {request.lane for request in judge.requests} == {"bulk"}


def test_limits_are_refused_before_redis_sees_them(queue):
    queue.worker()
    client = queue.client()
    huge = Request(text="a", questions={str(n): YesNo(text="a" * 10**6) for n in range(9)})
    assert client.ask(huge).answers["0"].cause == "too_long"
    assert outcome(send(client, "a" * 1_000_001)).cause == "too_long"
    assert outcome(send(client, "a", tenant="t" * 201)).cause == "bad_input"
    assert outcome(send(client, "🙂" * 1_000_000, timeout=1e300)).judged


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"judge": RedisJudge()}, "this one is a queue"),
        ({"concurrency": 0}, "concurrency: must be"),
        ({"bulk_share": 1}, "bulk_share: must be"),
        ({"lease": 0.1}, "lease: must be"),
        ({"quotas": {"a": -1}}, "quotas.a: must be"),
        ({"model": "a}b"}, "model: "),
        ({"redis": "localhost"}, "starts with redis://"),
        ({"warm": ["safty"]}, "safety"),
    ],
)
def test_a_workers_settings_are_checked(options, message):
    with pytest.raises(ConfigError, match=message):
        Worker(**{"judge": ScriptedJudge()} | options)


def test_one_tenants_long_items_leave_room_for_anothers(queue):
    queue.worker(judge := GatedJudge(capacity=4))
    client = RedisJudge(queue.url)
    with ThreadPoolExecutor(1) as thread:
        flood = [request(f"{'hold ' * 5000}{number}", tenant="noisy") for number in range(40)]
        answers = thread.submit(client.ask_many, flood)
        try:
            wait_for(lambda: len(judge.requests) >= 4)
            assert client.ask(request("short", timeout=20)).answers["q"].judged
            assert len(judge.requests) < 15
        finally:
            judge.gate.set()
        assert all(response.answers["q"].judged for response in answers.result())
