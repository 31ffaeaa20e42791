"""The moderation service: faults, speed, idle tenants, memory, and the console.

    python benchmarks/moderation.py [--only faults,speed,idle,costs,memory,page]

It needs the servers of scripts/install-servers, and exits with 1 if a target is missed.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import httpx
import psutil

from common import Report, chosen
from jevfilter import Moderator, Policy
from jevfilter.services.moderation import search
from jevfilter.services.moderation.accounts import Accounts
from jevfilter.services.moderation.audit import Audit
from jevfilter.services.moderation.database import Database
from jevfilter.services.moderation.details import Details
from jevfilter.services.moderation.items import Item, Revision
from jevfilter.services.moderation.outbox import Outbox
from jevfilter.services.moderation.records import Record
from jevfilter.testing import ScriptedJudge
from support import chaos
from support.moderation import PASSWORD, served
from support.postgresql import Postgresql
from support.processes import free_port, program, running
from support.receiver import SECRET
from support.redis_server import RedisServer

HERE = Path(__file__).parent
DURABLE = ("appendonly yes", "appendfsync always")
TEXT = "The saddle arrived a day early, and it is just as comfortable as the old one. Order {}."
ROUNDS, IDLE_ROUNDS = 3, 10


def word(rank: int) -> str:
    return f"w{rank}".translate(str.maketrans("0123456789", "aeioubcdfg"))


SEARCHES = {
    "search by id": {"by": "id", "query": "000000500"},
    "search by author": {"by": "author", "query": "user 7"},
    "search for a common word": {"query": word(1)},
    "search for a word in 1 post of 300": {"query": word(300)},
    "search for a rare word": {"query": word(40_000)},
    "search for two words": {"query": f"{word(2)} {word(30)}"},
    "search for a word in no post": {"query": f"{word(1)} absent"},
}

NewDatabase = Callable[[], str]


def fill(server: RedisServer, numbers: range) -> None:
    for start in range(0, len(numbers), 5000):
        pipeline = server.client.pipeline(transaction=False)
        for number in numbers[start : start + 5000]:
            pipeline.xadd(chaos.IN, {"id": f"{number:09}", "text": TEXT.format(number)})
        pipeline.execute()


def worker(server: RedisServer, place: str, *flags: object) -> list[object]:
    own = ["moderation-worker", "--redis", server.url, "--database", place, *flags]
    return [HERE / "instant.py", 0, 0, *own]


def drained(server: RedisServer, left: int) -> tuple[float, int]:
    while (count := server.client.xlen(chaos.IN)) > left:
        time.sleep(0.02)
    return time.perf_counter(), count


def rate(folder: Path, count: int, command: Callable[[RedisServer], list[object]]) -> float:
    """Items a second, from a full stream, once the first tenth has gone."""
    with RedisServer(folder, *DURABLE) as server:
        fill(server, range(count))
        with running([sys.executable, *command(server)], folder / "log"):
            (start, left), (end, _) = drained(server, count * 9 // 10), drained(server, 0)
    return left / (end - start)


def speed(report: Report, folder: Path, kind: str, new: NewDatabase) -> None:
    def bare(batch: int) -> float:
        peer = HERE / "peers" / "bare_loop.py"
        return rate(folder, count, lambda server: [peer, server.url, new(), batch])

    def ours(policy: str) -> float:
        return rate(folder, count, lambda server: worker(server, new(), "--policy", policy))

    count = 20_000
    rounds = [(max(bare(100), bare(500)), ours("spam"), ours("safety")) for _ in range(ROUNDS)]
    theirs, *own = map(statistics.median, zip(*rounds, strict=True))
    for rules, found in zip(("one rule", "six rules"), own, strict=True):
        measure = f"times a bare loop's rate ({found:,.0f} and {theirs:,.0f} a second)"
        report.add(f"{kind}, {rules}", measure, count, found / theirs, at_least=0.4)


def idle(report: Report, folder: Path, kind: str, new: NewDatabase) -> None:
    """Each idle tenant has a webhook, an empty stream and a record."""
    count, names = 40_000, [f"tenant{number}" for number in range(10_000)]
    url = f"http://127.0.0.1:{free_port()}"
    lines = (f'tenants.{name}.webhook = "{url}/{name}"\n' for name in names)
    (tenants := folder / "tenants.toml").write_text("version = 1\n" + "".join(lines))
    os.environ["JEVFILTER_WEBHOOK_SECRET"] = SECRET

    def crowded(server: RedisServer) -> list[object]:
        with server.client.pipeline() as pipeline:
            for name in names:
                pipeline.xgroup_create(f"jevfilter:moderation:{name}:in", "moderators", 0, True)
            pipeline.execute()
        with contextlib.closing(Database(place := new())) as database:
            revisions = [Revision(name, "a", "allow", "0-0", "{}") for name in names]
            Audit(database).write([Record(r, b"", None, None, None) for r in revisions], 0, 0)
            Outbox(database).sent(revisions)
        return worker(server, place, "--tenants", tenants)

    commands = (lambda server: worker(server, new()), crowded)
    ratios = []
    for number in range(IDLE_ROUNDS):  # Each goes first in turn, since the machine's speed drifts.
        rates = {c: rate(folder, count, c) for c in (commands[::-1] if number % 2 else commands)}
        ratios.append(rates[crowded] / rates[commands[0]])
    work = f"{kind}, 10,000 idle tenants with webhooks"
    measure = f"times the rate with none (range {min(ratios):.2f} to {max(ratios):.2f})"
    report.add(work, measure, count, statistics.median(ratios), at_least=0.9)
    with (
        RedisServer(folder) as server,
        running([sys.executable, *crowded(server)], folder / "log") as process,
    ):
        fill(server, range(1))
        drained(server, 0)
        time.sleep(2)
        share = psutil.Process(process.pid).cpu_percent(5) / 100
    report.add(work, "share of a core that an idle worker takes", 0, share)


def posts(length: int) -> Iterator[str]:
    """Of so many words, drawn by Zipf's law from 50,000. Each word is its rank, in letters."""
    chance, words = random.Random(0), [word(rank) for rank in range(1, 50_001)]
    weights = list(itertools.accumulate(1 / rank for rank in range(1, 50_001)))
    while True:
        yield " ".join(chance.choices(words, cum_weights=weights, k=length))


def costs(report: Report, folder: Path, kind: str, new: NewDatabase) -> None:
    """What one post of 40 words takes of each part, under `safety`."""
    count, place = 30_000, new()

    def seconds(*processes: psutil.Process) -> float:
        return sum(sum(process.cpu_times()[:2]) for process in processes)

    def stored(database: Database) -> int:
        size = "page_count * page_size FROM pragma_page_count, pragma_page_size"
        size = size if database.is_sqlite else "pg_database_size(current_database())"
        with database.reading() as connection:
            return connection.exec_driver_sql(f"SELECT {size}").scalar()

    with RedisServer(folder, *DURABLE) as server, contextlib.closing(Database(place)) as database:
        with server.client.pipeline(transaction=False) as pipeline:
            for number, text in zip(range(count), posts(40), strict=False):
                pipeline.xadd(chaos.IN, {"id": number, "text": text, "author": number % 999})
            pipeline.execute()
        sizes = {"Redis, for a post that waits": server.client.memory_usage(chaos.IN, 0)}
        before = stored(database)
        with running([sys.executable, *worker(server, place)], folder / "log") as process:
            _, left = drained(server, count * 9 // 10)
            parts = {"the worker": [psutil.Process(process.pid)]}
            parts["Redis"] = [psutil.Process(server.process.pid)]
            if not database.is_sqlite:
                parts["the database"] = [
                    p for p in psutil.Process().children(True) if p.name() == "postgres"
                ]
            start = {name: seconds(*own) for name, own in parts.items()}
            drained(server, 0)
            for name, own in parts.items():
                spent = 1e6 * (seconds(*own) - start[name]) / left
                report.add(f"{kind}, a post", f"microseconds of CPU in {name}", left, spent)
        sizes["Redis, for its event"] = server.client.memory_usage(chaos.OUT, 0)
        sizes["the database"] = stored(database) - before
    for name, size in sizes.items():
        report.add(f"{kind}, a post", f"bytes in {name}", count, size / count)


def faults(report: Report, folder: Path, kind: str, new: NewDatabase) -> None:
    count, rounds = (1_000_000, 3) if kind == "PostgreSQL" else (100_000, 2)
    tally = chaos.run(folder, kind.lower(), count, rounds)
    work = f"{kind}, {tally.faults.total()} faults"
    events = f"{tally.from_database:,} events from the database, {tally.repeats:,} twice"
    for measure, count in (
        ("share with exactly one record, of the right verdict", tally.one_record),
        (f"share that reached a slow subscriber ({events})", tally.published),
    ):
        report.add(work, measure, tally.accepted, count / tally.accepted, at_least=1)


def memory(report: Report, folder: Path, kind: str, new: NewDatabase) -> None:
    step, sizes = 50_000, []
    with RedisServer(folder) as server:
        command = worker(server, new(), "--policy", "spam", "--output-mb", 1)
        with running([sys.executable, *command], folder / "log") as process:
            for start in range(0, 5 * step, step):
                fill(server, range(start, start + step))
                drained(server, 0)
                sizes.append(psutil.Process(process.pid).memory_info().rss / 1e6)
    measure = f"times that after {step:,} ({sizes[-1]:.0f} and {sizes[0]:.0f} MB)"
    report.add(f"{kind}, the worker's memory", measure, 5 * step, sizes[-1] / sizes[0], at_most=1.1)


def fill_database(place: str, count: int) -> None:
    """One post in ten waits for review."""
    verdict = Moderator(ScriptedJudge(default=0.9), policy="spam").moderate("a").model_dump_json()
    texts = posts(12)
    with contextlib.closing(Database(place)) as database:
        audit = Audit(database)
        audit.keep_policy(Policy.load("spam"))
        for start in range(0, count, step := min(count, 10_000)):
            records = []
            for number in range(start, start + step):
                text, name = next(texts), f"{number:09}"
                details = Details(author=f"user {number % (count // 25)}", channel=f"c{number % 7}")
                action = "allow" if number % 10 else "review"
                revision = Revision("default", name, action, "0-0", verdict, details=details)
                own = {"words": search.row("default", name, text), "wave": name, "rule": "spam"}
                records.append(Record(revision, b"", Item("", text).content, None, None, **own))
            audit.write(records, time.time(), 0)
            Outbox(database).sent(record.revision for record in records)
        Accounts(database).set_reviewer("lead", PASSWORD, ["default"], "lead")
        if not database.is_sqlite:
            with database.writing() as connection:  # As autovacuum would, a minute later.
                connection.exec_driver_sql("ANALYZE")


@contextlib.contextmanager
def console(place: str, count: int) -> Iterator[Callable[[], dict[str, float]]]:
    """Give a timer of each kind of call."""
    fill_database(place, count)
    with (
        served(ScriptedJudge(), "--database", place) as (url, _),
        httpx.Client(base_url=f"{url}/review", headers={"X-Jevfilter-Review": "1"}) as client,
    ):
        client.post("/login", json={"name": "lead", "password": PASSWORD})

        channels = itertools.cycle({"channel": f"c{number}"} for number in (0, 2, 4, 6, 1, 3, 5))

        def timed(path: str, **body: object) -> float:
            start = time.perf_counter()
            client.post(path, json=body).raise_for_status()
            return time.perf_counter() - start

        def seconds() -> dict[str, float]:
            item = client.post("/desk", json={"do": "look"}).json()["item"]
            found = {"the next item": timed("/desk", do="allow", id=item["id"])}
            found["the next item in a channel"] = timed("/desk", do="look", filters=next(channels))
            return found | {name: timed("/search", **body) for name, body in SEARCHES.items()}

        yield seconds


def page(report: Report, folder: Path, kind: str, new: NewDatabase) -> None:
    with console(new(), 1000) as small, console(new(), 1_000_000) as large:
        rounds = [(small(), large()) for _ in range(40)]
    for name in rounds[0][0]:
        few, many = (statistics.median(one[side][name] for one in rounds) for side in (0, 1))
        measure = f"times that with 1,000 ({1000 * many:.1f} and {1000 * few:.1f} ms)"
        report.add(f"{kind}, {name}", measure, 1_000_000, many / few, at_most=2)


def main() -> int:
    parts, report = chosen(__doc__, faults, speed, idle, costs, memory, page), Report()
    with (
        tempfile.TemporaryDirectory() as name,
        Postgresql(program("postgresql", "postgres").parent) as postgresql,
    ):
        folder = Path(name)
        kinds = {"SQLite": lambda: str(folder / f"{time.time_ns()}.sqlite")}
        for part in parts:
            for kind, new in (kinds | {"PostgreSQL": postgresql.new_database}).items():
                part(report, folder, kind, new)
    return int(report.missed > 0)


if __name__ == "__main__":
    sys.exit(main())
