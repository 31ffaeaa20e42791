"""Measures both queues on a Redis Cluster: through faults, and how tenants spread.

python benchmarks/cluster.py [--only faults,spread]
"""

from __future__ import annotations

import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

from common import Report, chosen
from support import cluster_load
from support.cluster import Cluster
from support.moderation import RULE
from support.processes import running
from support.queues import installed
from support.redis_server import KINDS, RedisServer

HERE = Path(__file__).parent
TENANTS, POSTS = 60, 500
FAILOVERS = [("model", "ahead"), ("tenants", "ahead"), ("model", "silent"), ("tenants", "silent")]


def faults(report: Report, folder: Path) -> None:
    """Three shards with a replica each, 12 tenants, 64 callers and two workers for each queue."""
    for kind in KINDS:
        (own := folder / kind).mkdir()
        tally = cluster_load.run(
            own, kind, FAILOVERS, tenants=4, callers=4, workers=2, posts_between=50
        )
        work = f"{kind}, {tally.moved} slots moved, {tally.failovers} failovers"
        asked, posts, ids = tally.questions, tally.posts, tally.ids
        right, ended = asked.outcomes["right"] / asked.made, posts.outcomes.total() / posts.made
        verdicts = posts.outcomes["right"]
        report.add(work, "Questions with the right answer", asked.made, right, at_least=1)
        report.add(work, "Longest question, s", asked.made, asked.longest)
        report.add(work, "`moderate` calls with one outcome", posts.made, ended, at_least=1)
        for cause in sorted(set(posts.outcomes) - {"right"}):
            report.add(
                work, f"Of those, `{cause}` and made again", posts.made, posts.outcomes[cause]
            )
        report.add(work, "Posts whose caller got the verdict", ids, verdicts / ids, at_least=1)
        report.add(work, "Posts with one right record", ids, tally.one_record / ids, at_least=1)
        report.add(work, "Entries left, and dead letters", ids, tally.left, at_most=0)


def spread(report: Report, folder: Path) -> None:
    """One worker with an instant judge empties the full streams of many tenants."""
    names, count = [f"tenant-{number}" for number in range(TENANTS)], TENANTS * POSTS
    with RedisServer(folder, path=installed("redis-8", "redis-server")) as server:
        inputs = {f"jevfilter:moderation:{name}:in": server for name in names}
        report.add("One server", "Posts a second", count, rate(folder / "one", server.url, inputs))
    with Cluster(folder, "redis-8") as cluster:
        inputs = {f"jevfilter:moderation:{{{name}}}:in": cluster.owner(name) for name in names}
        speed = rate(folder / "three", cluster.url, inputs)
        report.add("Three shards", "Posts a second", count, speed)
        events = [sum(map(node.client.xlen, node.keys("*:out"))) for node in cluster.nodes]
        report.add("Three shards", "Events for each post", count, sum(events) / count, at_least=1)
        for number, own in enumerate(events, 1):
            report.add("Three shards", f"Share on shard {number}", count, own / count, at_least=0.2)


def rate(folder: Path, url: str, inputs: Mapping[str, RedisServer]) -> float:
    """Posts a second, once the first tenth has gone."""

    def drained(goal: int) -> tuple[float, int]:
        while (left := sum(node.client.xlen(key) for key, node in inputs.items())) > goal:
            time.sleep(0.1)
        return time.perf_counter(), left

    for key, node in inputs.items():
        pipeline = node.client.pipeline(transaction=False)
        for number in range(POSTS):
            pipeline.xadd(key, {"id": number, "text": f"Comment number {number}."})
        pipeline.execute()
    folder.mkdir()
    (policy := folder / "policy.toml").write_text(f"version = 1\n{RULE}threshold = 0.5\n")
    flags = ["--redis", url, "--policy", policy, "--database", folder / "audit.sqlite"]
    command = [sys.executable, HERE / "instant.py", 0, 0, "moderation-worker", *flags]
    with running(command, folder / "log"):
        (start, left), (end, _) = drained(len(inputs) * POSTS * 9 // 10), drained(0)
    return left / (end - start)


def main() -> int:
    parts, report = chosen(__doc__, faults, spread), Report()
    for part in parts:
        with tempfile.TemporaryDirectory() as folder:
            part(report, Path(folder))
    return int(report.missed > 0)


if __name__ == "__main__":
    sys.exit(main())
