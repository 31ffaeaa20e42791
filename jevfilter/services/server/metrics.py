"""The server's Prometheus metrics. Tenants are not labels, since there may be any number."""

from __future__ import annotations

import functools

from prometheus_client import (
    CollectorRegistry,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)

from jevfilter.services.inference.metrics import BUCKETS


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        seconds = Histogram(
            "jevfilter_http_seconds",
            "Requests. The status is 499 where the client left.",
            ["route", "status"],
            buckets=BUCKETS,
            registry=registry,
        )
        self._seconds = functools.cache(seconds.labels)
        self._pending = Gauge("jevfilter_http_pending_texts", "Being judged.", registry=registry)

    def served(self, route: str, status: int, seconds: float) -> None:
        self._seconds(route, status).observe(seconds)

    def render(self, pending: int) -> bytes:
        self._pending.set(pending)
        return generate_latest(self._registry)
