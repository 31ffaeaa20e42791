"""Both queues on a real Redis Cluster."""

import asyncio
import contextlib
import itertools
import json
import os
import re
import signal
from collections import Counter

import pytest

from jevfilter import ConfigError, ModerationClient, ModerationWorker, RedisJudge
from jevfilter._util import sync
from jevfilter.broker.address import parse_queue
from jevfilter.cli.main import main
from jevfilter.services.moderation.intake import SlotBySlot
from jevfilter.services.moderation.streams import Offer, Streams
from jevfilter.testing import ScriptedJudge
from support import cluster_load
from support.certificates import certificates
from support.cluster import Cluster, slot_of
from support.moderation import POLICY, Service, stated
from support.processes import ROOT, wait_for
from support.queues import GatedJudge, Queue, is_right, send
from support.redis_server import KINDS

GUIDE = (ROOT / "docs" / "cluster.md").read_text()
USERS = re.findall(r"^user .*", GUIDE, re.MULTILINE)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), "valkey") as cluster:
        yield cluster


@pytest.fixture
def cluster(shared):
    yield shared
    for node in shared.nodes:
        node.client.flushall()


@pytest.fixture
def service(cluster, tmp_path, capsys):
    with Service(tmp_path, tmp_path / "audit.sqlite", capsys) as service:
        service.url = cluster.url
        yield service


def key(tenant, stream="in"):
    return f"jevfilter:moderation:{{{tenant}}}:{stream}"


def add(cluster, tenant, count, text="Hello"):
    pipeline = cluster.owner(tenant).client.pipeline(transaction=False)
    for number in range(count):
        pipeline.xadd(key(tenant), {"id": f"{len(text)}-{number}", "text": text})
    pipeline.execute()


def length(cluster, tenant, stream):
    return cluster.owner(tenant).client.xlen(key(tenant, stream))


def streams_of(cluster):
    return contextlib.aclosing(Streams(parse_queue(cluster.url, None)))


def offer(tenants, short, long=0):
    return Offer(short, long, [(name, 2, 2) for name in tenants])


@contextlib.contextmanager
def frozen(node):
    os.kill(node.process.pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(node.process.pid, signal.SIGCONT)


@pytest.mark.parametrize(("kind", "whose"), [("redis-7.0", "model"), ("valkey", "tenants")])
def test_every_call_gets_one_outcome_through_a_resharding_and_a_failover(kind, whose, tmp_path):
    sizes = {"tenants": 2, "callers": 2, "workers": 1, "posts_between": 10}
    tally = cluster_load.run(tmp_path, kind, [(whose, "ahead")], **sizes)
    assert tally.questions.outcomes == {"right": tally.questions.made}
    assert tally.posts.outcomes.total() == tally.posts.made
    assert set(tally.posts.outcomes) <= {"right", "unavailable", "timeout"}
    assert tally.posts.outcomes["right"] == tally.one_record == tally.ids >= 6 * 30
    assert tally.left == 0


@pytest.mark.parametrize("kind", KINDS)
def test_a_script_waits_for_its_slot_and_a_submission_does_not(kind, tmp_path):
    async def check(cluster):
        async with streams_of(cluster) as streams:
            add(cluster, "acme", 3)
            cluster.owner("acme").client.xadd(key("acme", "out"), {"id": "a"})
            with cluster.moving("acme") as (source, target):
                taking = asyncio.create_task(streams.take("w", offer(["acme"], 10), 0, True))
                while not streams.store.stalled(streams.prefix("acme")):  # noqa: ASYNC110
                    await asyncio.sleep(0.01)
                await streams.store.call("XADD", key("acme"), "*", "id", "b", "text", "b")
                await streams.store.call("XADD", key("acme", "dead"), "*", "id", "c")
                assert key("acme", "dead") in target.keys()  # noqa: SIM118
                assert not taking.done()
            assert len((await taking).entries) == 4
            assert (source.keys(), len(target.keys())) == ([], 3)

    with Cluster(tmp_path, kind, shards=2) as cluster:
        sync.run(asyncio.wait_for(check(cluster), 30))


def test_tenants_spread_over_the_shards_and_a_wrong_key_fails_alone(cluster, service, caplog):
    tenants = list(itertools.chain(*cluster.tenants(2)))
    cluster.owner("bad-in").client.set(key("bad-in"), "no stream")
    cluster.owner("bad-out").client.set(key("bad-out", "out"), "no stream")
    untagged = "jevfilter:moderation:default:in"
    cluster.owner(untagged).client.xadd(untagged, {"id": "a", "text": "a"})
    for name in (*tenants[::2], "bad-out"):
        add(cluster, name, 20)
    service.worker()
    for name in tenants[1::2]:
        add(cluster, name, 20)
    wait_for(lambda: all(length(cluster, name, "out") == 20 for name in tenants))
    assert [len(node.keys("*tenant-*:out")) for node in cluster.nodes] == [2, 2, 2]
    assert length(cluster, "bad-out", "in") == 20
    assert "On a cluster, write to jevfilter:moderation:{TENANT}:in" in caplog.text


def test_taking_is_fair_and_within_the_offer(cluster):
    few, *busy = itertools.chain(*cluster.tenants(2))
    for name in busy:
        add(cluster, name, 3, "long " * 500)
        add(cluster, name, 50)
    add(cluster, few, 2)

    async def check():
        async with streams_of(cluster) as streams:
            source, entries = SlotBySlot(streams, lambda: None), []
            taken = await source.take("w", offer(["idle", few, *busy], 52, 7), 0, True)
            assert taken.empty == ["idle"]
            short = Counter(entry.tenant for entry in taken.entries if entry.size < 2000)
            long = Counter(entry.tenant for entry in taken.entries if entry.size >= 2000)
            assert short.pop(few) == 2
            assert short.total() == 50
            assert max(short.values()) - min(short.values()) <= 1
            assert (long.total(), set(long), max(long.values())) == (7, set(busy), 2)
            for _ in range(3):
                entries += (await source.take("w", offer(busy, 2), 0, False)).entries
            assert len(entries) == 6
            assert await streams.renew("w", taken.entries) == []
            assert len(await streams.renew("other", taken.entries)) == 59

    sync.run(check())


def test_an_entry_that_two_workers_died_holding_runs_alone(cluster):
    (fatal,), (other,), _ = cluster.tenants(1)
    add(cluster, fatal, 1)

    async def check():
        async with streams_of(cluster) as streams:
            for worker in ("first", "second"):
                assert (await streams.take(worker, offer([fatal], 1), 0.001, True)).entries
                await asyncio.sleep(0.01)
            add(cluster, other, 100)
            source, both = SlotBySlot(streams, lambda: None), offer([other, fatal], 10)
            takes = [await source.take("w", both, 0.001, idle) for idle in (True, False, True)]
            assert [taken.word for taken in takes] == ["suspect"] * 3
            assert [{e.tenant for e in t.entries} for t in takes] == [{other}, set(), {fatal}]

    sync.run(check())


def test_a_silent_shard_stalls_only_its_own_tenants_and_models(cluster, service):
    silent = cluster.owner("jevfilter:models")
    names = list(itertools.chain(*cluster.tenants(1)))
    (victim,) = [name for name in names if cluster.owner(name) is silent]
    others = [name for name in names if name != victim]
    with Queue(service.folder) as queue:
        queue.url = f"{cluster.url}?model={others[0]}"
        queue.worker()
        service.worker(judge := GatedJudge(), lease=2)
        add(cluster, victim, 3, "hold")
        wait_for(lambda: len(judge.texts) == 3)
        with frozen(silent):
            judge.gate.set()
            for name, number in itertools.product(others, range(10)):
                assert service.client(name).moderate(f"Post {number}", timeout=30).revision == 0
            assert is_right(send(queue.client(), "a").result(30), "a")
        wait_for(lambda: not length(cluster, victim, "in") and length(cluster, victim, "out") >= 3)


def test_a_new_master_is_watched(tmp_path):
    async def check(cluster, heard):
        async def hears(name):
            heard.clear()
            while name not in heard:
                add(cluster, "acme", 1)
                await asyncio.sleep(0.05)

        async with streams_of(cluster) as streams:
            watching = streams.store.spawn(streams.watch(heard.append))
            await hears("acme")
            with cluster.moving("acme", newcomer):
                pass
            await hears("acme")
            assert await streams.tenants("in") == ["acme"]
            assert not watching.done()

    with Cluster(tmp_path, "redis-8", shards=1, spares=1) as cluster:
        newcomer = cluster.nodes[-1]
        sync.run(asyncio.wait_for(check(cluster, []), 30))


def test_dead_letters_erasure_status_and_the_cache(cluster, service, capsys):
    names = list(itertools.chain(*cluster.tenants(1)))
    with Queue(service.folder) as queue:
        queue.url = cluster.url
        model = queue.worker().judge
        service.worker(cluster.url)
        for name in names:
            cluster.owner(name).client.xadd(key(name), {"id": "no-text"})
            for id in "ab":
                service.client(name).moderate("The same text", id=id)
        assert model.texts.count("The same text") == 3
        assert [row["tenant"] for row in service.rows("dead-letters", "list")] == sorted(names)
        service.run("dead-letters", "replay", "--all")
        assert "Submitted again: 3" in service.said
        wait_for(lambda: all(length(cluster, name, "dead") for name in names))
        service.run("dead-letters", "drop", "--all")
        assert service.rows("dead-letters", "list") == []

        assert main(["status", "--redis", cluster.url, "--format", "json"]) == 0
        assert json.loads(capsys.readouterr().out)[0]["model"] == "default"
        assert wait_for(lambda: cluster.owner("default").keys("*:cache:*"))
        service.run("audit", "erase", "a", "--tenant", names[0])
        assert [length(cluster, name, "out") for name in names] == [1, 2, 2]
        assert cluster.owner("default").keys("*:cache:*") == []


def test_a_subscriber_catches_up_from_the_database(cluster, service):
    service.worker(output_mb=0.01)
    client = service.client("acme")
    ids = {client.moderate(f"Post {number}").id for number in range(40)}
    assert length(cluster, "acme", "out") < 40

    async def read():
        async with contextlib.aclosing(client.asubscribe("0")) as events:
            while ids:
                ids.discard((await anext(events)).id)

    sync.run(asyncio.wait_for(read(), 30))


def test_a_plain_url_on_a_cluster_names_the_fix(cluster, tmp_path):
    # This node would accept the submission, and nobody would read it.
    plain = cluster.owner("jevfilter:moderation:default:in").url
    options = {"database": tmp_path / "audit.sqlite", "policy": POLICY}
    worker = ModerationWorker(ScriptedJudge(stated), plain, **options)
    client = ModerationClient(plain)
    for action in (worker.run, RedisJudge(plain).describe, lambda: client.submit("a")):
        with pytest.raises(ConfigError, match=re.escape(plain.replace(":/", "+cluster:/"))):
            action()
    assert not any(node.keys() for node in cluster.nodes)


def test_a_cluster_url_on_one_server_names_the_fix(queue):
    with pytest.raises(ConfigError, match=r"Leave \+cluster out"):
        RedisJudge(queue.url.replace(":/", "+cluster:/")).describe()


def test_a_slot_that_stays_open_is_an_outage_that_says_so(cluster):
    with cluster.moving("stuck"):
        problem = RedisJudge(cluster.url, model="stuck").describe().problem
    assert problem.cause == "unavailable"
    assert f"slot {slot_of('stuck')} is still being moved" in problem.message


def test_tls_the_guides_users_and_a_dead_seed(tmp_path):
    files = certificates(tmp_path)
    tls = {
        "ssl_ca_certs": str(files.authority),
        "ssl_certfile": str(files.certificate),
        "ssl_keyfile": str(files.key),
    }
    settings = ["port 0", "tls-port $PORT", "tls-cluster yes", f"tls-key-file {files.key}", *USERS]
    settings += [f"tls-cert-file {files.certificate}", f"tls-ca-cert-file {files.authority}"]
    with (
        Cluster(tmp_path, "redis-7.0", *settings, client=tls | {"ssl": True}) as cluster,
        Queue(tmp_path) as queue,
        Service(tmp_path, tmp_path / "audit.sqlite") as service,
    ):
        queue.redis.kill()
        seeds = f"127.0.0.1:{queue.redis.port},127.0.0.1:{cluster.nodes[0].port}"
        bare = f"rediss+cluster://jevfilter:PASSWORD@{seeds}"
        queue.url = service.url = f"{bare}?{'&'.join(map('='.join, tls.items()))}"
        queue.worker()
        service.worker(queue.url)
        for (name,) in cluster.tenants(1):
            assert service.client(name).moderate("Hello").revision == 0
        own = ModerationClient(queue.url.replace("jevfilter:", "acme:"), tenant="acme")
        assert own.moderate("Hello").revision == 0
        assert [node.client.acl_log() for node in cluster.nodes] == [[], [], []]
        with pytest.raises(ConfigError, match="refused the login"):
            RedisJudge(queue.url.replace("PASSWORD", "wrong")).describe()
        with pytest.raises(ConfigError, match="not trusted"):
            RedisJudge(bare).describe()
