"""Submits items to the whole moderation service while its three processes are killed in turn."""

import contextlib
import itertools
import random
import sys
import time
from collections import Counter
from dataclasses import dataclass

import redis

from jevfilter.services.moderation.audit import Audit
from jevfilter.services.moderation.database import Database
from jevfilter.services.moderation.outbox import Outbox
from support.moderation import RULE
from support.processes import running, wait_for
from support.redis_server import RedisServer
from support.timed_worker import expected, timed_worker

IN, OUT, DEAD = (f"jevfilter:moderation:default:{name}" for name in ("in", "out", "dead"))


@dataclass
class Tally:
    accepted: int
    kills: Counter

    one_record: int
    """Accepted ids that have exactly one audit record, and the right verdict in it."""

    published: int
    """Accepted ids that are in the output, with that verdict and no other."""

    repeats: int
    dead_letters: int


def text_of(number):
    return f"Comment number {number}."


def action_of(number):
    return "block" if expected(text_of(number)) >= 0.5 else "allow"


def run(folder, place, count, rounds):
    policy = folder / "policy.toml"
    policy.write_text(f"version = 1\n{RULE}threshold = 0.5\n")
    with (
        RedisServer(folder, "appendonly yes", "appendfsync always") as server,
        contextlib.ExitStack() as model,
        contextlib.ExitStack() as moderator,
        contextlib.closing(Database(place)) as database,
    ):
        command = [sys.executable, "-m", "jevfilter", "moderation-worker", "--redis", server.url]
        command += ["--judge", server.url, "--database", place, "--policy", policy, "--lease", 2]

        def restart_moderator():
            moderator.close()
            moderator.enter_context(running(command, folder / "moderators.log"))

        def restart_model():
            model.close()
            model.enter_context(
                timed_worker(server.url, folder, latency=0.02, capacity=64, lease=2)
            )

        def restart_redis():
            server.kill()
            server.start()

        def redis_call(call, *arguments):
            for _ in range(1000):
                with contextlib.suppress(redis.ConnectionError):
                    return call(*arguments)
                time.sleep(0.02)
            raise AssertionError("Redis did not come back")

        def submit(numbers):
            pipeline = server.client.pipeline(transaction=False)
            for number in numbers:
                pipeline.xadd(IN, {"id": number, "text": text_of(number)})
            pipeline.execute()

        def published():
            return redis_call(server.client.xlen, OUT)

        restart_model()
        restart_moderator()
        faults = [restart_moderator, restart_model, restart_redis] * rounds
        chance, kills = random.Random(0), Counter()
        edges = [count * n // len(faults) for n in range(len(faults) + 1)]
        for fault, (start, end) in zip(faults, itertools.pairwise(edges), strict=True):
            redis_call(submit, [*range(start, end), *chance.sample(range(end), 20)])
            goal = start + (end - start) * chance.uniform(0.05, 0.4)
            wait_for(lambda: published() >= goal, 120, "progress")  # noqa: B023
            assert redis_call(server.client.xlen, IN), "the fault must hit work in flight"
            fault()
            kills[fault.__name__.removeprefix("restart_")] += 1
        wait_for(lambda: not redis_call(server.client.xlen, IN), 300, "the input to empty")
        wait_for(lambda: not Outbox(database).count("default"), 60, "the outbox to empty")

        records, events = {}, {}
        for row, _ in Audit(database).history("default"):
            records.setdefault(int(row.id), []).append((row.action, row.verdict))
        for _, fields in server.client.xrange(OUT):
            verdict = fields[b"action"].decode(), fields[b"verdict"].decode()
            events.setdefault(int(fields[b"id"]), set()).add(verdict)
        return Tally(
            accepted=count,
            kills=kills,
            one_record=sum(
                [a for a, _ in records.get(n, ())] == [action_of(n)] for n in range(count)
            ),
            published=sum(
                n in events and events[n] == set(records.get(n, ())) for n in range(count)
            ),
            repeats=published() - len(events),
            dead_letters=server.client.xlen(DEAD),
        )
