"""The server's Prometheus metrics."""

import functools

from prometheus_client import Histogram
from prometheus_client.core import GaugeMetricFamily

from jevfilter.services.runtime.metrics import BUCKETS, BaseMetrics


class Metrics(BaseMetrics):
    def __init__(self) -> None:
        super().__init__()
        name, meaning = "jevfilter_http_seconds", "Requests. Status 499 means the client left."
        seconds = Histogram(
            name, meaning, ["route", "status"], buckets=BUCKETS, registry=self.registry
        )
        self._seconds = functools.cache(seconds.labels)

    def served(self, route: str, status: int, seconds: float) -> None:
        self._seconds(route, status).observe(seconds)

    def render(self, texts: int) -> bytes:
        return self.text(GaugeMetricFamily("jevfilter_http_pending_texts", "Being judged.", texts))
