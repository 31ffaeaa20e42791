"""The queue's speed, fairness and memory, each beside its peer in the same run.

    python benchmarks/queueing.py [--only NAME ...]

It starts its own Redis and workers, with the default settings. Every text is new, so the cache
is paid for and never helps.
"""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import itertools
import random
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from common import Report
from jevfilter import Judge, LocalJudge, Policy, RedisJudge, Request
from jevfilter.broker import messages
from jevfilter.broker.address import parse
from jevfilter.broker.store import Store
from jevfilter.core import serialization
from support.processes import ROOT, running, wait_for
from support.redis_server import RedisServer
from support.timed_worker import timed_worker

PEERS = Path(__file__).parent / "peers"
PASSAGES = 20
LATENCY, CAPACITY = 0.1, 32
"""Of the judge that stands for a GPU."""

_WORDS = (ROOT / "examples" / "data" / "handbook.md").read_text().split()
_RULE = Policy.load("relevance").for_filter().rules["relevance"]
_QUESTIONS = {"relevance": _RULE.to_question("How do I get a refund for a bicycle?")}
_numbers = itertools.count()


def passages(count: int | None = None, **fields: Any) -> Iterator[Request]:
    """Requests as the relevance filter makes them, about texts of 100 words."""
    for number in itertools.islice(_numbers, count):
        start = number % (len(_WORDS) - 100)
        text = f"{number} {' '.join(_WORDS[start : start + 100])}"
        yield Request(text=text, questions=_QUESTIONS, **fields)


class Rig(contextlib.ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.redis = self.enter_context(RedisServer(self.folder))

    def workers(self, count: int = 1, model: str = "default", **options: Any) -> RedisJudge:
        url = f"{self.redis.url}?model={model}"
        self.processes = [
            self.enter_context(timed_worker(url, self.folder, **options)) for _ in range(count)
        ]
        judge = RedisJudge(url)
        wait_for(lambda: judge.describe().details.get("workers") == str(count))
        return judge


class Load:
    """Callers that each ask again as soon as they have an answer."""

    def __init__(self, judge: Judge, callers: int, **fields: Any) -> None:
        self.answered = 0
        self._tasks = [asyncio.create_task(self._call(judge, fields)) for _ in range(callers)]

    async def _call(self, judge: Judge, fields: dict[str, Any]) -> None:
        for request in passages(**fields):
            response = await judge.aask(request)
            assert response.answers["relevance"].judged, response
            self.answered += 1

    async def rate(self, seconds: float) -> float:
        before, started = self.answered, time.perf_counter()
        await asyncio.sleep(seconds)
        for task in self._tasks:
            if task.done():
                task.result()
        return (self.answered - before) / (time.perf_counter() - started)


async def seconds_for(judge: Judge, requests: list[Request]) -> float:
    started = time.perf_counter()
    responses = await judge.aask_many(requests)
    seconds = time.perf_counter() - started
    assert all(response.answers["relevance"].judged for response in responses)
    return seconds


def rate_of(judge: Judge, count: int) -> float:
    return count / asyncio.run(seconds_for(judge, list(passages(count))))


def real_model(rig: Rig, report: Report) -> None:
    command = [sys.executable, "-m", "jevfilter", "worker", "--judge", "local"]
    command += ["--redis", rig.redis.url, "--warm", "relevance"]
    rig.enter_context(running(command, rig.folder / "log"))
    direct, queued = LocalJudge(), RedisJudge(rig.redis.url)
    wait_for(lambda: not queued.describe().problem, 300)
    ratios = [rate_of(queued, 500) / rate_of(direct, 500) for _ in range(16)][1:]
    measure = f"times its direct rate (range {min(ratios):.2f} to {max(ratios):.2f})"
    report.add("The local reranker", measure, 7500, statistics.median(ratios), at_least=0.95)


def emptying_rate(rig: Rig, count: int) -> float:
    """As arq is measured: the queue is filled first, and only the worker and Redis are timed."""
    address = parse(rig.redis.url)[0]
    stream = messages.stream_key(messages.pool_key(address.key, "timed"), "interactive", "default")

    async def fill() -> None:
        async with contextlib.aclosing(Store(address)) as store:
            for first in range(0, count, 200):
                bodies = (serialization.encode_request(request) for request in passages(200))
                items = (
                    (stream, 2**30, n, 600_000, "", "", b) for n, b in enumerate(bodies, first)
                )
                await store.run("submit", "nobody", 2**30, *itertools.chain(*items))

    rig.processes[0].send_signal(signal.SIGSTOP)
    asyncio.run(fill())
    assert rig.redis.client.xlen(stream) == count
    started = time.perf_counter()
    rig.processes[0].send_signal(signal.SIGCONT)
    wait_for(lambda: not rig.redis.client.exists(stream))
    seconds = time.perf_counter() - started
    replies = rig.redis.client.xrange(f"{address.key}:replies:nobody")
    assert sum(b"probabilities" in r for _, fields in replies for r in fields.values()) == count
    rig.redis.client.delete(f"{address.key}:replies:nobody")
    return count / seconds


def against_arq(rig: Rig, report: Report) -> None:
    python = ROOT / "build" / "arq" / "bin" / "python"
    if not python.with_name("arq").exists():
        subprocess.run([sys.executable, "-m", "venv", python.parent.parent], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "arq==0.28.0"], check=True)
    body = serialization.encode_request(next(passages(1))).decode()
    command = [python, PEERS / "arq_worker.py", f"{rig.redis.url}/1", body]
    judge = rig.workers(capacity=256)
    count = 20_000
    rounds = [
        (emptying_rate(rig, count), rate_of(judge, count), float(subprocess.check_output(command)))
        for _ in range(3)
    ]
    alone, with_client, theirs = map(statistics.median, zip(*rounds, strict=True))
    for work, ours, target in (
        ("An instant judge, emptying a full queue", alone, 5),
        ("The same, with our client running too", with_client, None),
    ):
        measure = f"times arq's worker ({ours:,.0f} and {theirs:,.0f} a second)"
        report.add(work, measure, 3 * count, ours / theirs, at_least=target)


def against_an_echo(rig: Rig, report: Report) -> None:
    client, judge, position = rig.redis.client, rig.workers(capacity=CAPACITY), b"0"
    client.xgroup_create("echo:in", "echo", mkstream=True)
    rig.enter_context(running([sys.executable, PEERS / "echo.py", rig.redis.url], rig.folder / "e"))

    def echo(bodies: list[bytes]) -> float:
        nonlocal position
        started, left = time.perf_counter(), len(bodies)
        with client.pipeline(transaction=False) as batch:
            for body in bodies:
                batch.xadd("echo:in", {"body": body})
            batch.execute()
        while left:
            ((_, entries),) = client.xread({"echo:out": position}, block=4000)
            position, left = entries[-1][0], left - len(entries)
        return time.perf_counter() - started

    async def take_turns() -> list[tuple[float, float]]:
        times = []
        for _ in range(1000):
            query = list(passages(PASSAGES))
            bodies = [serialization.encode_request(r) for r in query]
            ours = await seconds_for(judge, query)
            await asyncio.sleep(0.002)  # Neither is charged for the other's clearing up.
            times.append((ours, echo(bodies)))
            await asyncio.sleep(0.002)
        return times

    ours, theirs = map(statistics.median, zip(*asyncio.run(take_turns()), strict=True))
    measure = f"median time, times a bare echo's ({ours * 1000:.2f} and {theirs * 1000:.2f} ms)"
    report.add("A query of 20 passages", measure, 1000, ours / theirs, at_most=3)


def behind_a_backlog(rig: Rig, report: Report) -> None:
    judge, queries, rng = rig.workers(latency=LATENCY, capacity=CAPACITY), 100, random.Random(0)

    async def p95() -> float:
        times = []
        for _ in range(queries):
            await asyncio.sleep(rng.uniform(0, 2 * LATENCY))
            times.append(await seconds_for(judge, list(passages(PASSAGES))))
        return statistics.quantiles(times, n=20)[-1]

    async def measure() -> tuple[float, float, float]:
        idle = await p95()
        backlog = Load(judge, 10_000, lane="bulk")
        await backlog.rate(3)
        before, started = backlog.answered, time.perf_counter()
        loaded = await p95()
        items = backlog.answered - before + queries * PASSAGES
        return idle, loaded, items * LATENCY / CAPACITY / (time.perf_counter() - started)

    idle, loaded, busy = asyncio.run(measure())
    work = "Behind 10,000 bulk items"
    measure_name = (
        f"a query's p95, times its idle p95 ({loaded * 1000:.0f} and {idle * 1000:.0f} ms)"
    )
    report.add(work, measure_name, queries, loaded / idle, at_most=2)
    report.add(work, "share of the time that the judge is busy", queries, busy, at_least=0.85)


def beside_a_flood(rig: Rig, report: Report) -> None:
    judge = rig.workers(latency=LATENCY, capacity=CAPACITY)

    async def measure() -> list[float]:
        loads = Load(judge, 2 * CAPACITY, tenant="modest"), Load(judge, 3000, tenant="flood")
        await asyncio.sleep(2)
        return await asyncio.gather(*(load.rate(10) for load in loads))

    modest, flood = asyncio.run(measure())
    work, rows = "64 callers beside a tenant with 3,000", round(10 * (modest + flood))
    report.add(work, "their share of the throughput", rows, modest / (modest + flood), at_least=0.4)


def eight_workers(rig: Rig, report: Report) -> None:
    async def measure(judge: Judge) -> float:
        load = Load(judge, (await judge.adescribe()).capacity)
        await load.rate(2)
        return await load.rate(10)

    one, eight = (
        asyncio.run(measure(rig.workers(count, str(count), latency=LATENCY, capacity=CAPACITY)))
        for count in (1, 8)
    )
    measure_name = f"times one worker's rate ({eight:,.0f} and {one:,.0f} a second)"
    report.add("8 workers", measure_name, round(10 * (one + eight)), eight / one, at_least=7)


def memory(rig: Rig, report: Report) -> None:
    judge = rig.workers(capacity=256)

    async def after(count: int) -> list[int]:
        async for _, response in judge.astream(passages(count)):
            assert response.answers["relevance"].judged
        return [_resident_kb(process) for process in (rig.processes[0].pid, "self")]

    async def measure() -> list[list[int]]:
        return [await after(100_000), await after(900_000)]

    for who, first, last in zip(("worker", "client"), *asyncio.run(measure()), strict=True):
        measure_name = f"times that after 100,000 ({last // 1024} and {first // 1024} MB)"
        report.add(f"The {who}'s memory", measure_name, 1_000_000, last / first, at_most=1.05)


def _resident_kb(process: int | str) -> int:
    return int(re.findall(r"VmRSS:\s+(\d+)", Path(f"/proc/{process}/status").read_text())[0])


BENCHMARKS: dict[str, Callable[[Rig, Report], None]] = {
    benchmark.__name__: benchmark
    for benchmark in (
        *(memory, against_arq, against_an_echo, behind_a_backlog, beside_a_flood),
        *(eight_workers, real_model),
    )
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS))
    names, report = parser.parse_args().only, Report()
    for name in names:
        with Rig() as rig:
            BENCHMARKS[name](rig, report)
    return int(report.missed > 0)


if __name__ == "__main__":
    sys.exit(main())
