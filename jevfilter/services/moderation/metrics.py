"""A moderation worker's Prometheus metrics."""

import collections
from collections.abc import Iterable

from prometheus_client import Counter
from prometheus_client.core import GaugeMetricFamily as Gauge

from jevfilter.services.runtime.metrics import BaseMetrics

_OUTCOMES = ("allow", "review", "block", "repeat", "rejected", "retried", "report", "appeal")
_PREFIX = "jevfilter_moderation_"


class Metrics(BaseMetrics):
    def __init__(self) -> None:
        super().__init__()
        items = Counter(f"{_PREFIX}items", "By their outcome.", ["outcome"], registry=self.registry)
        self._items = {outcome: items.labels(outcome) for outcome in _OUTCOMES}
        self._posts = Counter(f"{_PREFIX}webhooks", "Posts.", ["outcome"], registry=self.registry)

    def count(self, outcomes: Iterable[str]) -> None:
        for outcome, count in collections.Counter(outcomes).items():
            self._items[outcome].inc(count)

    def webhooks(self, delivered: int, failed: int) -> None:
        self._posts.labels("delivered").inc(delivered)
        self._posts.labels("failed").inc(failed)

    def render(
        self, is_ready: bool, held: int, broken: int, backlog: int | None, oldest: float | None
    ) -> bytes:
        """What could not be measured is left out."""
        measured = {
            "backlog": ("Entries in all the input streams.", backlog),
            "reviews_oldest_seconds": ("The longest that an item has waited for review.", oldest),
        }
        return self.text(
            *(Gauge(_PREFIX + n, said, v) for n, (said, v) in measured.items() if v is not None),
            Gauge(f"{_PREFIX}ready", "1 while it reaches Redis, database and judge.", is_ready),
            Gauge(f"{_PREFIX}held", "Entries in flight.", held),
            Gauge(f"{_PREFIX}broken_settings", "Files whose latest edit was refused.", broken),
        )
