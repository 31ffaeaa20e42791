"""A Redis with workers on threads or in processes, and a judge that a test can hold up."""

import asyncio
import contextlib
import json
import os
import subprocess
import sys
import threading
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

from jevfilter import NotJudgedError, RedisJudge, Worker
from jevfilter._util import sync
from jevfilter.broker.address import parse_queue
from jevfilter.services.inference.status import statuses
from support.processes import ROOT, program, running, wait_for
from support.redis_server import RedisServer
from support.timed_worker import TimedJudge, expected, request, timed_worker


def missing(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def installed(folder, name):
    reason = f"{folder} is not installed: run scripts/install-servers, with micromamba on the path"
    return program(folder, name) or missing(reason)


def get(port, path):
    try:
        with urllib.request.urlopen(f"http://127.0.0.1:{port}{path}") as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()
    except OSError:
        return None, ""


def send(judge, text, **fields):
    """Ask without waiting, and give a future."""
    return sync.submit(judge.aask(request(text, **fields)))


def outcome(future):
    return future.result(30).answers["q"]


def is_right(response, text):
    answer = response.answers["q"]
    return answer.judged and answer.probabilities["yes"] == expected(text)


class GatedJudge(TimedJudge):
    """Holds texts that start with "hold" until `gate` is set, and records what it was asked."""

    def __init__(self, **options):
        super().__init__(**options)
        self.gate = threading.Event()
        self.requests, self.cancelled = [], []
        self.fault = lambda request: None

    @property
    def texts(self):
        return [request.text for request in self.requests]

    async def answer(self, request):
        self.requests.append(request)
        try:
            while request.text.startswith("hold") and not self.gate.is_set():  # noqa: ASYNC110
                await asyncio.sleep(0.005)
        except asyncio.CancelledError:
            self.cancelled.append(request.text)
            raise
        self.fault(request)
        return await super().answer(request)


class Queue(contextlib.ExitStack):
    def __init__(self, folder, *settings, **options):
        super().__init__()
        self.folder = folder
        self.redis = self.enter_context(RedisServer(folder, *settings, **options))
        self.url = self.redis.url

    def client(self, **options):
        return RedisJudge(self.url, **options)

    def status(self, url=None, model=None):
        return sync.run(statuses(parse_queue(url or self.url, model)))[0]

    def ready(self, url=None, model=None):
        return [w for w in self.status(url, model).workers if w.state == "ready"]

    @contextlib.contextmanager
    def one_more_ready(self, url=None, model=None, seconds=30):
        model = model or parse_queue(url or self.url, None).model
        before = {worker.name for worker in self.ready(url, model)}
        yield

        def newcomers():
            with contextlib.suppress(NotJudgedError):  # Under load, a sentinel may miss a ping.
                return {worker.name for worker in self.ready(url, model)} - before

        wait_for(newcomers, seconds, "a worker")

    def worker(self, judge=None, url=None, wait=True, may_fail=False, **options):
        """Start one on a thread. `finished` is its future."""
        worker = Worker(judge or GatedJudge(), url or self.url, **options)
        with self.one_more_ready(url, options.get("model")) if wait else contextlib.nullcontext():
            worker.finished = self.enter_context(ThreadPoolExecutor(1)).submit(worker.run)
            end = worker.finished.exception if may_fail else worker.finished.result
            for action in (lambda: end(30), worker.stop, worker.stop):
                self.callback(action)
        return worker

    def process(self, **options):
        with self.one_more_ready():
            return self.enter_context(timed_worker(self.url, self.folder, **options))

    def command(self, *flags, **variables):
        """Start `jevfilter worker`."""
        command = [sys.executable, "-m", "jevfilter", "worker", "--redis", self.url, *flags]
        environment = os.environ | variables
        with self.one_more_ready(seconds=300):
            log = self.folder / "workers.log"
            return self.enter_context(running(command, log, env=environment))

    def log(self):
        return [json.loads(line) for line in (self.folder / "workers.log").read_text().splitlines()]

    def work_keys(self):
        return [key for lane in ("interactive", "bulk") for key in self.redis.keys(f"*:{lane}:*")]

    def check_expiries(self):
        if self.redis.process.poll() is None:
            assert [key for key in self.redis.keys("*") if self.redis.client.pttl(key) == -1] == []


def python(code, *arguments):
    """Run a program that can import `support`, and give what it printed and complained of."""
    command = [sys.executable, "-W", "error", "-c", code, *map(str, arguments)]
    done = subprocess.run(command, cwd=ROOT / "tests", capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    return done.stdout, done.stderr
