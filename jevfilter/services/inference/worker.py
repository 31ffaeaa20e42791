"""The worker that serves a judge to every client of a Redis."""

import contextlib
import os
from collections.abc import Iterable, Mapping

from jevfilter.broker.address import parse_queue
from jevfilter.core.arguments import listed
from jevfilter.core.errors import ConfigError, require_extra
from jevfilter.core.names import validated
from jevfilter.judges.base import Judge
from jevfilter.judges.redis.judge import RedisJudge
from jevfilter.judges.resolve import resolve_judge
from jevfilter.policy import Policy
from jevfilter.policy.rules import FilterRule, ModerationRule
from jevfilter.services.inference.settings import Settings
from jevfilter.services.runtime.loop import WorkerLoop
from jevfilter.services.runtime.service import Service


class Worker(Service):
    """Answers the questions that `RedisJudge`s send, with any judge.

    Args:
        judge: A judge or its name. By default `$JEVFILTER_JUDGE`, or else `local`.
        redis: The URL, as for `RedisJudge`. By default `$JEVFILTER_REDIS`, a queue in
            `$JEVFILTER_JUDGE`, or else localhost.
        model: The name that clients pick these workers by.
        concurrency: Items at once. By default, what the judge says keeps it busy.
        bulk_share: The share of items that bulk gets while both lanes have work.
        queue_mb: The most that may be waiting or running in each lane.
        quota_mb: The most of that for one tenant.
        quotas: Other quotas, by tenant.
        cache: The URL of another Redis for the answer cache.
        cache_mb: The cache's size. 0 turns it off.
        cache_seconds: The longest that an answer stays in the cache.
        lease: Seconds of silence after which this worker counts as dead.
        drain: Seconds to finish the items in flight when asked to stop. The rest go back.
        warm: Policies whose models to load before taking work.
        watch: Calibrated policies, to warn when live scores leave their distribution.
        metrics_port: Serve `/metrics`, `/healthz` and `/readyz` on this port.
        metrics_host: And on this address.
    """

    def __init__(
        self,
        judge: Judge | str | None = None,
        redis: str | None = None,
        *,
        model: str | None = None,
        concurrency: int | None = None,
        bulk_share: float = 0.1,
        queue_mb: float = 128,
        quota_mb: float = 32,
        quotas: Mapping[str, float] | None = None,
        cache: str | None = None,
        cache_mb: float = 64,
        cache_seconds: float = 3600,
        lease: float = 5,
        drain: float = 25,
        warm: Iterable[Policy | str | os.PathLike[str]] = (),
        watch: Iterable[Policy | str | os.PathLike[str]] = (),
        metrics_port: int | None = None,
        metrics_host: str = "127.0.0.1",
    ) -> None:
        require_extra("The worker", "worker", "aiohttp", "hiredis", "prometheus_client", "redis")
        address = parse_queue(redis, model)
        self._settings = validated(
            Settings,
            locals(),
            cache_address=parse_queue(cache, address.model) if cache else address,
            quotas=dict(quotas or {}),
            warm_up=[
                r for policy in listed(warm, "warm") for r in _rules_to_warm(Policy.load(policy))
            ],
            watch=[Policy.load(policy) for policy in listed(watch, "watch")],
        )
        self.judge = resolve_judge(judge)
        if isinstance(self.judge, RedisJudge):
            raise ConfigError(
                "a worker needs a judge that has a model, and this one is a queue. "
                "Name another, such as local, in place of any in JEVFILTER_JUDGE."
            )

    def _open(self) -> contextlib.AbstractAsyncContextManager[WorkerLoop]:
        from jevfilter.services.inference.loop import InferenceLoop

        return contextlib.aclosing(InferenceLoop(self.judge, self._settings))


def _rules_to_warm(policy: Policy) -> list[FilterRule | ModerationRule]:
    """All but those that need no judge, or that name one which is not a queue."""
    tables = (table for table in (policy.filter, policy.moderation) if table)
    rules = [
        r
        for t in tables
        for r in t.rules.values()
        if (r.judge or "redis").startswith("redis") and not r.detects
    ]
    if not rules:
        raise ConfigError(f"warm: no rule of the policy {policy.name!r} is for a worker.")
    return rules
