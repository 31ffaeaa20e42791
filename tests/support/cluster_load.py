"""Calls both queues on a cluster without a pause, through reshardings and failovers."""

import asyncio
import contextlib
import itertools
import sys
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from jevfilter import ModerationClient, NotJudgedError, RedisJudge
from jevfilter._util import sync
from jevfilter.services.moderation.audit import Audit
from jevfilter.services.moderation.database import Database
from support.cluster import Cluster
from support.moderation import RULE
from support.processes import running, wait_for
from support.queues import is_right
from support.timed_worker import expected, request, timed_worker

MODEL = "default"


@dataclass
class Calls:
    made: int = 0
    outcomes: Counter = field(default_factory=Counter)
    """`right`, `wrong`, or the cause of "not judged"."""
    longest: float = 0

    async def make(self, call):
        self.made += 1
        started = time.monotonic()
        try:
            outcome = await call
        except NotJudgedError as error:
            outcome = error.outcome.cause
        self.outcomes[outcome] += 1
        self.longest = max(self.longest, time.monotonic() - started)
        return outcome


@dataclass
class Tally:
    questions: Calls = field(default_factory=Calls)
    posts: Calls = field(default_factory=Calls)
    """A post whose call ends without a verdict is submitted again, as the guide says."""
    ids: int = 0
    one_record: int = 0
    """The ids that have exactly one audit record, and the right action in it."""
    by_tenant: Counter = field(default_factory=Counter)
    moved: int = 0
    failovers: int = 0
    left: int = 0
    """Entries still in the tenants' input and dead letters."""


def action_of(id):
    return "block" if expected(f"Post {id}.") >= 0.5 else "allow"


class Callers:
    def __init__(self, url, tally, timeout):
        self._url, self._tally, self._timeout = url, tally, timeout
        self._numbers = itertools.count()
        self.is_over = False

    async def run(self, tenants, each):
        judge = RedisJudge(self._url, patience=60)
        asking = [self._ask(judge) for _ in range(4 * each)]
        await asyncio.gather(*asking, *(self._post(name) for name in tenants * each))

    async def _ask(self, judge):
        async def ask(text):
            response = await judge.aask(request(text, timeout=120))
            if not (answer := response.answers["q"]).judged:
                return answer.cause
            return "right" if is_right(response, text) else "wrong"

        while not self.is_over:
            await self._tally.questions.make(ask(f"Question {next(self._numbers)}."))

    async def _post(self, tenant):
        client, tally = ModerationClient(self._url, tenant=tenant), self._tally

        async def post(id):
            event = await client.amoderate(f"Post {id}.", id=id, timeout=self._timeout)
            return "right" if (event.id, event.action) == (id, action_of(id)) else "wrong"

        while not self.is_over:
            id = str(next(self._numbers))
            tally.ids += 1
            while await tally.posts.make(post(id)) not in {"right", "wrong"}:  # noqa: ASYNC110
                await asyncio.sleep(0.2)
            tally.by_tenant[tenant] += 1


def run(folder, kind, failovers, *, tenants, callers, workers, posts_between):
    """Before each failover, move the model's slot and a tenant's from each shard.

    A failover says whose master dies, the `model`'s or other `tenants`', and how.
    `tenants` is for each shard, `callers` for each tenant, and `workers` for each queue. Every
    tenant must get `posts_between` more verdicts before each fault and after the last.
    """
    tally, database = Tally(), folder / "audit.sqlite"
    (policy := folder / "policy.toml").write_text(f"version = 1\n{RULE}threshold = 0.5\n")
    with Cluster(folder, kind, replicas=1, timeout=1) as cluster:
        url, groups = cluster.url, cluster.tenants(tenants)
        names = list(itertools.chain(*groups))
        Database(database).close()
        command = [sys.executable, "-m", "jevfilter", "moderation-worker", "--redis", url]
        command += ["--judge", url, "--policy", policy, "--database", database]
        command += ["--lease", 2, "--concurrency", 32]
        for _ in range(workers):
            cluster.enter_context(timed_worker(url, folder, capacity=64))
            cluster.enter_context(running(command, folder / "moderators.log"))
        judge = RedisJudge(url)
        wait_for(lambda: not judge.describe().problem, 60, "a worker")
        load = Callers(url, tally, timeout=5)
        cluster.callback((calling := sync.submit(load.run(names, callers))).cancel)

        def go_on():
            goal = {name: tally.by_tenant[name] + posts_between for name in names}
            wait_for(
                lambda: calling.done() or all(tally.by_tenant[n] >= goal[n] for n in names),
                120,
                "verdicts for every tenant",
            )

        dead = None
        for number, (whose, how) in enumerate(failovers):
            go_on()
            if dead:
                dead.start()
                wait_for(lambda: dead.client.role()[0] == b"slave", what="its return")  # noqa: B023
                cluster.settle()
            for tag in (MODEL, *(group[number % tenants] for group in groups)):
                with cluster.moving(tag):
                    time.sleep(0.1)
                tally.moved += 1
            go_on()
            apart = (name for name in names if cluster.owner(name) is not cluster.owner(MODEL))
            dead = cluster.kill_master(MODEL if whose == "model" else next(apart), how)
            tally.failovers += 1
        go_on()
        load.is_over = True
        calling.result(120)

        def left():
            keys = [(n, f"jevfilter:moderation:{{{n}}}:{s}") for n in names for s in ("in", "dead")]
            return sum(cluster.owner(name).client.xlen(key) for name, key in keys)

        with contextlib.suppress(AssertionError):
            wait_for(lambda: not left())
        tally.left = left()

    actions = defaultdict(list)
    with contextlib.closing(Database(database)) as opened:
        for name in names:
            for own in Audit(opened).history(name):
                actions[own.row.id].append(own.row.action)
    tally.one_record = sum(found == [action_of(id)] for id, found in actions.items())
    return tally
