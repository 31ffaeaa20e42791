"""What a process knows of a queue's workers: whom to ask, or why there is nobody and since when."""

import math
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from jevfilter.broker.address import Address
from jevfilter.broker.messages import WorkerInfo, pool_key
from jevfilter.core.answers import JudgeInfo, NotJudged
from jevfilter.core.errors import JevFilterError, NotJudgedError, not_judged
from jevfilter.judges.canvas import agreement

_MIN_CAPACITY = 32  # A query's passages then go in one call, however small the workers.
_MAX_CAPACITY = 4096


@dataclass(frozen=True)
class View:
    """One poll's findings. Threads share it, so it is replaced and never changed."""

    info: JudgeInfo
    seen: float = -math.inf

    pool: str = ""
    """Where new items go. Empty during an outage."""

    worker: WorkerInfo | None = None
    """The newest worker there, whose limits hold."""

    ready: frozenset[str] = frozenset()
    """Every pool that takes work."""

    error: JevFilterError | None = None
    down_since: float = -math.inf


class Discovery:
    def __init__(self, address: Address, fingerprint: str | None) -> None:
        self.address = address
        self._pin = fingerprint
        self.view = View(JudgeInfo(fingerprint="unknown"))

    def see(self, workers: Sequence[WorkerInfo], models: Sequence[str] = ()) -> None:
        """Choose the pool with the most capacity, so that all clients move together."""
        pools: dict[str, list[WorkerInfo]] = defaultdict(list)
        for worker in sorted(workers, key=lambda worker: worker.started):
            names = {None, worker.info.fingerprint, worker.roles.get(agreement.FORMER)}
            if worker.state == "ready" and self._pin in names:
                pools[pool_key(self.address.key, worker.info.fingerprint)].append(worker)
        if not pools:
            self.fail(not_judged("unavailable", self._why_none(workers, models)))
            return
        capacities = {key: sum(c.info.capacity for c in pool) for key, pool in pools.items()}
        chosen = max(pools, key=lambda key: (capacities[key], pools[key][-1].started))
        newest = pools[chosen][-1]
        if (probed := agreement.pooled([worker.roles for worker in pools[chosen]])) is None:
            message = "the workers' models give different numbers. Check vLLM's revision and flags"
            self.fail(not_judged("unavailable", message))
            return
        info = newest.info.model_copy(
            update={
                "capacity": min(max(2 * capacities[chosen], _MIN_CAPACITY), _MAX_CAPACITY),
                # During an upgrade, only what every worker of the pool can answer.
                "roles": {
                    r: f
                    for r, f in newest.roles.items()
                    if all(r in w.roles for w in pools[chosen])
                }
                | probed,
                "details": {"serves": newest.judge, "workers": str(len(pools[chosen]))}
                | dict(newest.info.details),
            }
        )
        self.view = View(info, time.monotonic(), chosen, newest, frozenset(pools))

    def fail(self, error: JevFilterError) -> None:
        view, now = self.view, time.monotonic()
        problem = NotJudged(cause="unavailable", message=str(error))
        if isinstance(error, NotJudgedError):
            problem = error.outcome
        info = view.info.model_copy(update={"fingerprint": "unknown", "problem": problem})
        down_since = now if view.pool else view.down_since
        self.view = View(info, now, error=error, down_since=down_since)

    def _why_none(self, workers: Sequence[WorkerInfo], models: Sequence[str]) -> str:
        address = self.address
        where = f"the model {address.model!r} on Redis at {address.place}"
        if not workers:
            others = ", ".join(model for model in models if model != address.model)
            hint = f"Add ?model= with one of: {others}" if others else "Start `jevfilter worker`"
            return f"no worker serves {where}. {hint}"
        if any(worker.state == "ready" for worker in workers):
            return f"no worker for {where} has the fingerprint {self._pin!r}"
        worker = workers[0]
        reason = f": {worker.info.problem.message}" if worker.info.problem else ""
        return f"no worker for {where} is ready. One is {worker.state}{reason}"
