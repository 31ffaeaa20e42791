"""A moderation worker's Prometheus metrics. Tenants are not labels: there may be any number."""

from __future__ import annotations

import collections
from collections.abc import Iterable

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector, generate_latest

_OUTCOMES = ("allow", "review", "block", "repeat", "rejected", "retried")
_GAUGES = {
    "ready": "1 while it can reach Redis, the database and the judge.",
    "held": "Entries in flight.",
    "broken_settings": "Policy or tenants files whose latest edit was refused.",
}


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        prefix = "jevfilter_moderation_"
        items = Counter(f"{prefix}items", "By what became of them.", ["outcome"], registry=registry)
        self._items = {outcome: items.labels(outcome) for outcome in _OUTCOMES}
        self._webhooks = Counter(f"{prefix}webhooks", "Posts.", ["outcome"], registry=registry)
        self._gauges = {
            n: Gauge(prefix + n, text, registry=registry) for n, text in _GAUGES.items()
        }

    def count(self, outcomes: Iterable[str]) -> None:
        for outcome, count in collections.Counter(outcomes).items():
            self._items[outcome].inc(count)

    def webhooks(self, delivered: int, failed: int) -> None:
        self._webhooks.labels("delivered").inc(delivered)
        self._webhooks.labels("failed").inc(failed)

    def render(self, **gauges: float) -> bytes:
        for name, value in gauges.items():
            self._gauges[name].set(value)
        return generate_latest(self._registry)
