"""One tenant's latency on the real model, while another floods the service.

    python benchmarks/neighbours.py [--only http,queue]

The noisy tenant keeps posts of 100,000 characters in flight, half of them spaced out. Over HTTP it
also stalls uploads, and on the queue its webhook never answers. It exits with 1 on a missed target.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import random
import socket
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import httpx

from common import Report, chosen
from jevfilter import ModerationClient
from jevfilter.services.moderation.accounts import Accounts
from jevfilter.services.moderation.database import Database
from support.processes import free_port, running, wait_for
from support.queues import get
from support.receiver import SECRET, receiver
from support.redis_server import RedisServer

POSTS = 400
FLOOD = 8
SHORT = (
    "Thanks, that fixed it!",
    "Does anybody know a good route along the coast for a weekend? We are {} adults.",
    "Selling my old frame, {} cm, with a few scratches. Collection only.",
    "That is a terrible idea and you know it. Nobody would ride {} km on those tyres.",
    "The saddle arrived {} days early, and it is just as comfortable as the old one. I had my "
    "doubts after the reviews, but after a week of commuting I would buy it again.",
)
_PROSE = "We left at dawn, and the road climbed slowly through the pines towards the pass. "
LONG = [(text * 1300)[:100_000] for text in (_PROSE, " ".join(_PROSE))]


def latencies(ask: Callable[[str], object]) -> list[float]:
    chance, found = random.Random(0), []
    for number in range(POSTS):
        time.sleep(chance.uniform(0, 0.1))
        start = time.perf_counter()
        ask(SHORT[number % len(SHORT)].format(number))
        found.append(time.perf_counter() - start)
    return found


def compare(
    report: Report,
    work: str,
    ask: Callable[[str], object],
    flood: contextlib.AbstractContextManager[None],
) -> None:
    for text in SHORT:
        ask(text)
    quiet = latencies(ask)
    with flood:
        time.sleep(1)
        noisy = latencies(ask)
    before, during = (statistics.quantiles(own, n=20)[-1] for own in (quiet, noisy))
    measure = (
        f"95th percentile, times the quiet one ({1000 * during:.0f} and {1000 * before:.0f} ms)"
    )
    report.add(work, measure, POSTS, during / before, at_most=3)


@contextlib.contextmanager
def repeating(*steps: Callable[[], object]) -> Iterator[None]:
    """Run each step on a thread, again and again."""
    done = threading.Event()

    def repeat(step: Callable[[], object]) -> None:
        while not done.wait(0.05):
            with contextlib.suppress(httpx.HTTPError, OSError):
                step()

    for step in steps:
        threading.Thread(target=repeat, args=[step], daemon=True).start()
    yield
    done.set()


def http(report: Report, folder: Path) -> None:
    port, place = free_port(), folder / "http.sqlite"
    with contextlib.closing(Database(place)) as database:
        quiet, noisy = (f"Bearer {Accounts(database).add_key(n, n)}" for n in ("quiet", "noisy"))
    client = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=600)

    def post(text: str, key: str) -> None:
        reply = client.post("/v1/moderate", json={"text": text}, headers={"Authorization": key})
        assert reply.raise_for_status().json()["judged"]

    def stall(framing: str) -> None:
        with socket.create_connection(("127.0.0.1", port)) as connection:
            head = f"POST /v1/moderate HTTP/1.1\r\nHost: localhost\r\nAuthorization: {noisy}"
            connection.sendall(f"{head}\r\n{framing}\r\n\r\n".encode())
            connection.recv(1)

    steps = [lambda text=text: post(text, noisy) for text in LONG * (FLOOD // 2)]
    for framing in ["Content-Length: 8000000", "Transfer-Encoding: chunked"] * 20:
        steps.append(lambda framing=framing: stall(framing))
    command = [sys.executable, "-m", "jevfilter", "serve", "--port", port, "--database", place]
    with running(command, folder / "log"):
        wait_for(lambda: get(port, "/healthz")[0])
        compare(report, "Over HTTP", lambda text: post(text, quiet), repeating(*steps))


def queue(report: Report, folder: Path) -> None:
    os.environ["JEVFILTER_WEBHOOK_SECRET"] = SECRET
    with RedisServer(folder) as server, receiver() as (url, events):
        (tenants := folder / "t.toml").write_text(f'version = 1\ntenants.noisy.webhook = "{url}"')
        command = [sys.executable, "-m", "jevfilter", "moderation-worker", "--redis", server.url]
        command += ["--database", folder / "queue.sqlite", "--tenants", tenants]
        quiet, noisy = (ModerationClient(server.url, tenant=name) for name in ("quiet", "noisy"))
        ids = (f"hang {number}" for number in itertools.count())

        @contextlib.contextmanager
        def flood() -> Iterator[None]:
            for text in [*SHORT * 4, *LONG * 50]:
                noisy.submit(text, id=next(ids))
            wait_for(lambda: len(events) >= 16, 120)
            yield

        with running(command, folder / "log"):
            compare(report, "On the queue", lambda text: quiet.moderate(text, timeout=600), flood())


def main() -> int:
    parts, report = chosen(__doc__, http, queue), Report()
    with tempfile.TemporaryDirectory() as folder:
        for part in parts:
            part(report, Path(folder))
    return int(report.missed > 0)


if __name__ == "__main__":
    sys.exit(main())
