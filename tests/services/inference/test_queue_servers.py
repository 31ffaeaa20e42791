"""The servers and logins that the queue supports, each on the real thing."""

import contextlib
import re

import pytest
import redis

from jevfilter import ConfigError, RedisJudge, Worker
from support.certificates import certificates
from support.processes import ROOT, free_port, wait_for
from support.queues import GatedJudge, Queue, installed, is_right, outcome, send
from support.redis_server import KINDS, RedisServer
from support.timed_worker import request

GUIDE = (ROOT / "docs" / "operations.md").read_text()
USER = re.search(r"^user jevfilter .*", GUIDE, re.MULTILINE)[0].replace("PASSWORD", "p@ss/w?rd")
LOGIN = "jevfilter:p%40ss%2Fw%3Frd"


@pytest.fixture(params=KINDS)
def server(request):
    return installed(request.param, "redis-server")


def with_login(url, login):
    return url.replace("//", f"//{login}@")


def exercise(queue):
    """Has every script run: a worker that dies, a cancellation, the cache, an error, a drain."""
    doomed, client = queue.process(latency=3600, lease=1.5), queue.client()
    futures = [send(client, text) for text in ("a", "hold", "raise")]
    wait_for(lambda: queue.status().lanes["interactive"].running == 3)
    worker = queue.worker(cache_mb=0.002)
    worker.judge.fault = lambda request: 1 / (request.text != "raise")
    doomed.kill()
    assert is_right(futures[0].result(30), "a")
    assert outcome(futures[2]).cause == "error"
    futures[1].cancel()
    wait_for(lambda: worker.judge.cancelled)
    assert all(is_right(client.ask(request(text)), text) for text in "abcdeff")
    assert worker.judge.texts.count("f") == 1
    assert queue.status().set_aside == {"judge_error": 1}
    worker.stop()
    worker.finished.result(10)


def test_the_guides_acl_user_can_do_everything_and_leaves_nothing(server, tmp_path):
    with Queue(tmp_path, "requirepass admin", USER, path=server) as queue:
        queue.url = with_login(f"{queue.url}/3", LOGIN)
        exercise(queue)
        with redis.Redis(port=queue.redis.port, host="127.0.0.1", password="admin", db=3) as admin:
            assert admin.acl_log() == []
            kinds = {key.decode().split(":")[2] for key in admin.scan_iter()}
        assert kinds <= {"aside", "cache", "replies"}


def test_a_user_may_be_kept_to_one_model(server, tmp_path):
    narrow = USER.replace("user jevfilter", "user one").replace(":* ", ":{one}* ")
    weak = USER.replace("user jevfilter", "user weak") + " -xadd"
    with Queue(tmp_path, narrow, weak, path=server) as queue:
        url = with_login(queue.url, LOGIN.replace("jevfilter", "one"))
        assert outcome(send(RedisJudge(url, model="one"), "a")).cause == "unavailable"
        queue.worker(model="one")
        wait_for(lambda: outcome(send(RedisJudge(url, model="one"), "a")).judged)
        for judge in (RedisJudge(url), RedisJudge(url.replace("one:", "weak:"), model="one")):
            with pytest.raises(ConfigError, match="does not allow this user"):
                judge.ask(request("a"))


def test_a_password_from_the_url_or_the_environment(tmp_path, monkeypatch):
    with Queue(tmp_path, "requirepass hunter2") as queue:
        bare, queue.url = queue.url, with_login(queue.url, ":hunter2")
        queue.worker()
        assert outcome(send(queue.client(), "a")).judged
        assert "hunter2" not in repr(queue.client()) + repr(vars(queue.client()))
        for url in (bare, with_login(bare, ":hunter3")):
            for action in (RedisJudge(url).describe, Worker(GatedJudge(), url).run):
                with pytest.raises(ConfigError, match="refused the login") as raised:
                    action()
                assert "hunter" not in str(raised.value)
        monkeypatch.setenv("JEVFILTER_REDIS_PASSWORD", "hunter2")
        assert outcome(send(RedisJudge(bare), "a")).judged


def test_a_database_that_does_not_exist_is_named(queue):
    with pytest.raises(ConfigError, match="no database 99"):
        RedisJudge(f"{queue.url}/99").describe()


def tls_settings(files):
    return [
        *("port 0", "tls-port $PORT", "tls-replication yes"),
        f"tls-cert-file {files.certificate}",
        f"tls-key-file {files.key}",
        f"tls-ca-cert-file {files.authority}",
    ]


def tls_options(files):
    return (
        f"ssl_ca_certs={files.authority}&ssl_certfile={files.certificate}&ssl_keyfile={files.key}"
    )


def test_tls_with_a_client_certificate(server, tmp_path):
    files = certificates(tmp_path)
    with Queue(tmp_path, *tls_settings(files), path=server) as queue:
        plain, bare = queue.url, queue.url.replace("redis:", "rediss:")
        queue.url = f"{bare}?{tls_options(files)}"
        queue.worker()
        assert outcome(send(queue.client(), "a" * 500_000)).judged
        with pytest.raises(ConfigError, match="not trusted"):
            RedisJudge(bare).describe()
        for url in (plain, f"{bare}?ssl_ca_certs={files.authority}"):
            assert outcome(send(RedisJudge(url), "a")).cause == "unavailable"


@pytest.mark.parametrize(
    ("kind", "tls", "how"),
    [("redis-7.0", False, "killed"), ("redis-8", False, "demoted"), ("valkey", True, "killed")],
)
def test_a_sentinel_failover_loses_nothing(kind, tls, how, tmp_path):
    path, files = installed(kind, "redis-server"), certificates(tmp_path)
    shared = tls_settings(files) if tls else []
    data = [*shared, "requirepass data", "masterauth data", "repl-diskless-sync-delay 0"]
    with Queue(tmp_path, *data, path=path) as queue:

        def start(*settings, **options):
            return queue.enter_context(RedisServer(tmp_path, *settings, path=path, **options))

        replica = start(*data, f"replicaof 127.0.0.1 {queue.redis.port}")
        wait_for(lambda: "Finished with success" in (replica.folder / "log").read_text())
        sentinel = start(
            *shared,
            "requirepass watch",
            f"sentinel monitor main 127.0.0.1 {queue.redis.port} 1",
            "sentinel auth-pass main data",
            "sentinel down-after-milliseconds main 1000",
            "sentinel failover-timeout main 3000",
            sentinel=True,
        )
        wait_for(lambda: "+slave" in (sentinel.folder / "log").read_text())
        hosts = f"127.0.0.1:{free_port()},127.0.0.1:{sentinel.port}"  # The first is down.
        url = f"redis{'s' * tls}+sentinel://:data@{hosts}/main/2?{tls_options(files) * tls}"
        with pytest.raises(ConfigError, match="sentinel_password"):
            RedisJudge(url).describe()
        queue.url = f"{url}&sentinel_password=watch"

        judge, client = queue.worker(GatedJudge(capacity=4)).judge, queue.client(patience=30)
        futures = {f"hold {n}": send(client, f"hold {n}") for n in range(30)}
        wait_for(lambda: judge.requests)
        if how == "killed":
            queue.redis.kill()
        else:
            with redis.Redis("127.0.0.1", sentinel.port, password="watch") as admin:

                def fail_over():
                    with contextlib.suppress(redis.ResponseError):  # Until it knows the replica.
                        return admin.execute_command("SENTINEL", "FAILOVER", "main")

                wait_for(fail_over)
        wait_for(lambda: "+switch-master" in (sentinel.folder / "log").read_text())
        if how == "demoted":
            with redis.Redis("127.0.0.1", queue.redis.port, password="data") as old:
                old.replicaof("127.0.0.1", replica.port)  # The sentinel would, ten seconds later.
        judge.gate.set()
        assert all(is_right(future.result(30), text) for text, future in futures.items())
        assert outcome(send(client, "after")).judged
