"""The HTTP server: its rate beside a bare FastAPI route, and its conduct under overload.

    python benchmarks/serving.py [--only speed,overload]

It exits with 1 if a target is missed.
"""

from __future__ import annotations

import asyncio
import contextlib
import json
import re
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from common import Report, chosen
from support.processes import free_port, running, wait_for
from support.queues import get

HERE = Path(__file__).parent
PASSAGE = "The battery of model {} lasts about eighty kilometres, and charges in four hours. " * 6
DOCUMENTS = [PASSAGE.replace("{}", str(number)) for number in range(20)]
BODY = json.dumps({"model": "any", "query": "How far can I ride?", "documents": DOCUMENTS})
REQUEST = (
    "POST /v2/rerank HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    f"Content-Length: {len(BODY)}\r\n\r\n{BODY}"
).encode()


@contextlib.contextmanager
def server(*command: object) -> Iterator[int]:
    port = free_port()
    filled = [sys.executable, *(port if word == "PORT" else word for word in command)]
    with tempfile.TemporaryDirectory() as folder, running(filled, Path(folder, "log"), cwd=folder):
        wait_for(lambda: get(port, "/healthz")[0])
        yield port


def ours(latency: float, capacity: int) -> contextlib.AbstractContextManager[int]:
    return server(HERE / "instant.py", latency, capacity, "serve", "--port", "PORT")


async def post(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> int:
    """On a bare socket, so that the client is not what is measured."""
    writer.write(REQUEST)
    head = await reader.readuntil(b"\r\n\r\n")
    await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
    return int(head[9:12])


async def rate(port: int, seconds: float = 2) -> float:
    async def caller() -> int:
        connection, count = await asyncio.open_connection("127.0.0.1", port), 0
        while time.perf_counter() < end:
            assert await post(*connection) == 200
            count += 1
        connection[1].close()
        return count

    end = time.perf_counter() + seconds
    return sum(await asyncio.gather(*(caller() for _ in range(16)))) / seconds


def speed(report: Report) -> None:
    bare = (HERE / "peers" / "bare_route.py", "PORT")
    with ours(0, 0) as own, server(*bare) as parses, server(*bare, "reply") as replies:
        rounds = [[asyncio.run(rate(port)) for port in (own, parses, replies)] for _ in range(5)]
    found, *peers = map(statistics.median, zip(*rounds, strict=True))
    for does, theirs in zip(("only parses", "also returns 20 results"), peers, strict=True):
        measure = f"times a bare route that {does} ({found:,.0f} and {theirs:,.0f} a second)"
        report.add(
            "A rerank of 20 documents", measure, round(10 * found), found / theirs, at_least=0.6
        )


async def offered(
    port: int, per_second: float, seconds: float
) -> tuple[Counter[int], float, float]:
    """Send at a steady rate, whatever comes back. Give the statuses, and two times."""

    async def one(delay: float) -> tuple[int, float]:
        await asyncio.sleep(delay)
        start, connection = time.perf_counter(), await asyncio.open_connection("127.0.0.1", port)
        status = await post(*connection)
        connection[1].close()
        return status, time.perf_counter() - start

    start = time.perf_counter()
    replies = await asyncio.gather(*(one(n / per_second) for n in range(int(per_second * seconds))))
    slowest = max(taken for status, taken in replies if status == 200)
    return Counter(status for status, _ in replies), time.perf_counter() - start, slowest


def overload(report: Report) -> None:
    capacity = 16  # Requests a second: 32 texts at once, for 100 ms each.
    with ours(0.1, 32) as port:
        *_, before = asyncio.run(offered(port, capacity / 2, 3))
        statuses, seconds, slowest = asyncio.run(offered(port, 10 * capacity, 20))
        after, _, since = asyncio.run(offered(port, capacity / 2, 3))
    work, total = "Ten times capacity, for 20 s", statuses.total()
    measure = f"share with a 200 or a 429 ({statuses[429]:,} shed; slowest 200 in {slowest:.1f} s)"
    report.add(work, measure, total, (statuses[200] + statuses[429]) / total, at_least=1)
    report.add(work, "share of capacity served", total, statuses[200] / seconds / capacity)
    measure = f"share with a 200 (slowest {1000 * since:.0f} ms, and {1000 * before:.0f} before)"
    report.add(
        "Half of capacity, afterwards",
        measure,
        after.total(),
        after[200] / after.total(),
        at_least=1,
    )


def main() -> int:
    parts, report = chosen(__doc__, speed, overload), Report()
    for part in parts:
        part(report)
    return int(report.missed > 0)


if __name__ == "__main__":
    sys.exit(main())
