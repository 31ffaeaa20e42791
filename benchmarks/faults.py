"""Sends items through the queue while workers, connections and Redis itself fail.

    python benchmarks/faults.py [--items 100000] [--seed 0]

The judge's answer is a checksum of the text, so an answer that went to the wrong item shows.
"""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from common import Report
from jevfilter import RedisJudge
from support.processes import wait_for
from support.redis_server import RedisServer
from support.timed_worker import expected, request, timed_worker

WORKERS = 3
CLIENTS = ("interactive", "bulk")


@dataclass
class Findings:
    faults: Counter[str] = field(default_factory=Counter)
    outcomes: Counter[str] = field(default_factory=Counter)
    """How many each text got."""

    not_judged: list[str] = field(default_factory=list)
    wrong: list[str] = field(default_factory=list)
    keys: list[str] = field(default_factory=list)


class Saboteur(contextlib.ExitStack):
    def __init__(self, folder: Path, rng: random.Random, lease: float) -> None:
        super().__init__()
        self._folder, self._rng, self._lease = folder, rng, lease
        self._thaws: list[threading.Timer] = []
        self.redis = self.enter_context(RedisServer(folder))
        self.workers = [self._worker() for _ in range(WORKERS)]
        self.faults = [self.kill_worker, self.freeze_worker, self.cut_connections, self.empty_redis]

    def _worker(self) -> subprocess.Popen[bytes]:
        url = self.redis.url
        # The cache is meant to outlast the run, so it gets a database of its own.
        options = {"latency": 0.04, "capacity": 32, "lease": self._lease, "cache": f"{url}/1"}
        return self.enter_context(timed_worker(url, self._folder, **options))

    def kill_worker(self) -> None:
        self.workers.pop(self._rng.randrange(WORKERS)).kill()
        self.workers.append(self._worker())

    def freeze_worker(self) -> None:
        """For less than its lease or for more, and never all of them at once."""
        if sum(thaw.is_alive() for thaw in self._thaws) < WORKERS - 2:
            worker = self._rng.choice(self.workers)
            worker.send_signal(signal.SIGSTOP)
            seconds = self._lease * self._rng.uniform(0.5, 2)
            self._thaws.append(threading.Timer(seconds, worker.send_signal, [signal.SIGCONT]))
            self._thaws[-1].start()
        else:
            self._thaws[-1].join()
            self.freeze_worker()

    def cut_connections(self) -> None:
        for _ in range(10):
            self.redis.client.client_kill_filter(_type="normal")
            time.sleep(self._rng.uniform(0, 0.05))

    def empty_redis(self) -> None:
        self.redis.kill()
        time.sleep(self._rng.uniform(0, 0.5))
        self.redis.start()

    def stop_workers(self) -> None:
        for thaw in self._thaws:
            thaw.join()
        time.sleep(self._lease + 1)  # Until the last one killed counts as dead.
        for worker in self.workers:
            worker.terminate()
            assert worker.wait(30) == 0


def run(folder: Path, items: int, seed: int, rounds: int, lease: float = 5) -> Findings:
    """Each round has every kind of fault once. They are spread evenly over the items."""
    found, rng = Findings(), random.Random(seed)

    async def client(judge: RedisJudge, lane: str) -> None:
        texts = [f"{lane} {number}" for number in range(items // len(CLIENTS))]
        requests = (request(t, lane=lane, tenant=f"t{n % 3}") for n, t in enumerate(texts))
        async for index, response in judge.astream(requests):
            text, outcome = texts[index], response.answers["q"]
            found.outcomes[text] += 1
            if not outcome.judged:
                found.not_judged.append(outcome.message)
            elif outcome.probabilities["yes"] != expected(text):
                found.wrong.append(text)

    with Saboteur(folder, rng, lease) as saboteur, ThreadPoolExecutor(len(CLIENTS)) as threads:
        judge = RedisJudge(saboteur.redis.url)
        wait_for(lambda: judge.describe().details.get("workers") == str(WORKERS))
        clients = [threads.submit(asyncio.run, client(judge, lane)) for lane in CLIENTS]
        faults = [f for _ in range(rounds) for f in rng.sample(saboteur.faults, k=4)]
        for number, fault in enumerate(faults, 1):
            due = items * number // (len(faults) + 1)
            wait_for(lambda due=due: len(found.outcomes) >= due, 120)
            if len(found.outcomes) < items:
                fault()
                found.faults[fault.__name__] += 1
        for finished in clients:
            finished.result()
        saboteur.stop_workers()
        found.keys = saboteur.redis.keys()
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--items", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        found = run(Path(folder), args.items, args.seed, rounds=max(1, args.items // 10_000))
    print(f"Faults: {dict(found.faults)}. Not judged: {dict(Counter(found.not_judged))}.")
    report, items = Report(), args.items
    once = sum(count == 1 for count in found.outcomes.values())
    report.add("Faults", "share with exactly one outcome", items, once / items, at_least=1)
    report.add("Faults", "share judged", items, 1 - len(found.not_judged) / items, at_least=0.999)
    report.add("Faults", "items with another's answer", items, len(found.wrong), at_most=0)
    report.add("Faults", "keys left over", items, len(found.keys), at_most=0)
    print(*found.keys, sep="\n")
    return int(report.missed > 0)


if __name__ == "__main__":
    sys.exit(main())
