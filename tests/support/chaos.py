"""Submits items to the whole moderation service while its processes die and its disks fill."""

import asyncio
import contextlib
import itertools
import json
import random
import sys
import time
from collections import Counter
from dataclasses import dataclass
from datetime import datetime

import redis

from jevfilter import ModerationClient
from jevfilter._util import sync
from jevfilter.services.moderation.audit import Audit
from jevfilter.services.moderation.database import Database
from jevfilter.services.moderation.items import timestamp
from jevfilter.services.moderation.outbox import Outbox
from support.disks import Disk
from support.moderation import RULE
from support.postgresql import Postgresql
from support.processes import running, wait_for
from support.queues import installed
from support.redis_server import RedisServer
from support.timed_worker import expected, timed_worker

IN, OUT, DEAD = (f"jevfilter:moderation:default:{name}" for name in ("in", "out", "dead"))


@dataclass
class Tally:
    accepted: int
    faults: Counter

    one_record: int
    """Accepted ids that have exactly one audit record, and the right verdict in it."""

    published: int
    """Accepted ids that reached a slow subscriber, with that verdict and no other."""

    repeats: int
    from_database: int
    """The events on which that subscriber caught up."""
    dead_letters: int


def text_of(number):
    return f"Comment number {number}."


def action_of(number):
    return "block" if expected(text_of(number)) >= 0.5 else "allow"


class Deployment(contextlib.ExitStack):
    """Redis and the database each have a disk of their own."""

    def __init__(self, folder, kind, count):
        super().__init__()
        self._folder, self._log = folder, folder / "moderators.log"
        self._disks = [self.enter_context(Disk(400 + count // 250)) for _ in range(2)]
        durable = ("appendonly yes", "appendfsync always")
        self.redis = self.enter_context(RedisServer(self._disks[0].path, *durable))
        self.faults = [self.kill_moderator, self.fill_database_disk, self.kill_model]
        self.faults += [self.kill_redis, self.fill_redis_disk]
        self.place, self._postgresql = str(self._disks[1].path / "audit.sqlite"), None
        if kind == "postgresql":
            programs = installed("postgresql", "postgres").parent
            self._postgresql = self.enter_context(Postgresql(programs, self._disks[1].path))
            self.place = self._postgresql.new_database()
            self.faults.append(self.kill_postgresql)
        (policy := folder / "policy.toml").write_text(f"version = 1\n{RULE}threshold = 0.5\n")
        self._flags = ["--redis", self.redis.url, "--judge", self.redis.url, "--policy", policy]
        self._flags += ["--database", self.place, "--lease", 2, "--output-mb", count / 100_000]
        self._moderator, self._model = (self.enter_context(contextlib.ExitStack()) for _ in "ab")
        self.kill_model()
        self.kill_moderator()

    def kill_moderator(self):
        self._moderator.close()
        command = [sys.executable, "-m", "jevfilter", "moderation-worker", *self._flags]
        self._moderator.enter_context(running(command, self._log))

    def kill_model(self):
        self._model.close()
        options = {"latency": 0.02, "capacity": 128, "lease": 2}
        self._model.enter_context(timed_worker(self.redis.url, self._folder, **options))

    def kill_redis(self):
        self.redis.kill()
        self.redis.start()

    def kill_postgresql(self):
        self._postgresql.restart()

    def fill_redis_disk(self):
        with self._disks[0].full():  # It exits, so as not to accept what it cannot keep.
            wait_for(lambda: self.redis.process.poll() is not None, what="Redis to exit")
        self.kill_redis()

    def fill_database_disk(self):
        def waits():
            return self._log.read_text().count("Waiting for database")

        before = waits()
        if not self._postgresql:  # Otherwise its log has room for a small run.
            with contextlib.closing(Database(self.place)) as database:
                database.scrub()
        with self._disks[1].full():
            wait_for(lambda: waits() > before, 60, "a write to fail")
            time.sleep(1)
        if self._postgresql:  # It stops if its log could not be written.
            self._postgresql.restart()

    def patiently(self, call, *arguments):
        for _ in range(3000):
            with contextlib.suppress(redis.ConnectionError):
                return call(*arguments)
            time.sleep(0.02)
        raise AssertionError("Redis did not come back")

    def submit(self, numbers):
        pipeline = self.redis.client.pipeline(transaction=False)
        for number in numbers:
            pipeline.xadd(IN, {"id": number, "text": text_of(number)})
        pipeline.execute()

    def backlog(self):
        return self.patiently(self.redis.client.xlen, IN)


class Subscriber:
    """It reads only now and then, and resumes from its position."""

    def __init__(self, url):
        self._client, self._after = ModerationClient(url), "0"
        self.verdicts, self.count, self.from_database = {}, 0, 0

    def read_until(self, ids):
        async def read():
            async with contextlib.aclosing(self._client.asubscribe(self._after)) as events:
                while len(self.verdicts) < ids:
                    event = await asyncio.wait_for(anext(events), 60)
                    self._after, self.count = event.position, self.count + 1
                    self.from_database += " " in event.position
                    own = self.verdicts.setdefault(int(event.id), set())
                    own.add((event.action, event.verdict.confidence, event.at.timestamp()))

        with contextlib.suppress(TimeoutError):
            sync.run(read())


def run(folder, kind, count, rounds):
    with Deployment(folder, kind, count) as service:
        faults, done, chance = service.faults * rounds, Counter(), random.Random(0)
        subscriber = Subscriber(service.redis.url)
        edges = [count * n // len(faults) for n in range(len(faults) + 1)]
        for fault, (start, end) in zip(faults, itertools.pairwise(edges), strict=True):
            service.patiently(service.submit, [*range(start, end), *chance.sample(range(end), 20)])
            left = (end - start) * chance.uniform(0.8, 0.95)
            wait_for(lambda: service.backlog() <= left, 300, "progress")  # noqa: B023
            assert service.backlog(), "the fault must hit work in flight"
            fault()
            done[fault.__name__] += 1
            subscriber.read_until(start // 2)
        wait_for(lambda: not service.backlog(), 300, "the input to empty")
        subscriber.read_until(count)

        records = {}
        with contextlib.closing(Database(service.place)) as database:
            wait_for(lambda: not Outbox(database).count("default"), 60, "the outbox to empty")
            for row in (own.row for own in Audit(database).history("default")):
                at = datetime.fromisoformat(timestamp(row.at)).timestamp()
                own = row.action, json.loads(row.verdict)["confidence"], at
                records.setdefault(int(row.id), []).append(own)
        return Tally(
            accepted=count,
            faults=done,
            one_record=sum(
                [own[0] for own in records.get(n, ())] == [action_of(n)] for n in range(count)
            ),
            published=sum(
                subscriber.verdicts.get(n) == set(records.get(n, ())) for n in range(count)
            ),
            repeats=subscriber.count - len(subscriber.verdicts),
            from_database=subscriber.from_database,
            dead_letters=service.redis.client.xlen(DEAD),
        )
