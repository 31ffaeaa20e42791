"""A worker's Prometheus metrics."""

import functools
from collections.abc import Sequence

from prometheus_client import Counter, Histogram
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from jevfilter.broker.messages import LANES, WorkerInfo
from jevfilter.core.answers import JudgeInfo, Response
from jevfilter.core.questions import Lane, Request
from jevfilter.services.inference.drift import Watch
from jevfilter.services.inference.status import ModelStatus
from jevfilter.services.runtime.metrics import BUCKETS, BaseMetrics

_DRIFT = (
    ("drift_distance", "distance", "How far live scores are from the calibrated ones."),
    ("drift_limit", "limit", "The distance that chance would explain."),
    ("drifted", "has_drifted", "1 beyond that limit, or with another judge."),
)


class Metrics(BaseMetrics):
    def __init__(self, watches: Sequence[Watch]) -> None:
        self._watches = watches
        super().__init__()
        registry = self.registry

        def by_lane(name: str, meaning: str) -> dict[Lane, Histogram]:
            histogram = Histogram(name, meaning, ["lane"], buckets=BUCKETS, registry=registry)
            return {lane: histogram.labels(lane) for lane in LANES}

        self._wait = by_lane("jevfilter_wait_seconds", "From entering the queue to being taken.")
        self._judge = by_lane("jevfilter_judge_seconds", "In the judge.")
        items = Counter("jevfilter_items", "Items taken.", ["lane", "outcome"], registry=registry)
        self._items = functools.cache(items.labels)
        self._expired = Counter(
            "jevfilter_expired_waiting", "Items found too late, or unwanted.", registry=registry
        )
        for lane in LANES:
            self._items(lane, "judged")

    def waited(self, lane: Lane, seconds: float) -> None:
        self._wait[lane].observe(seconds)

    def judged(self, request: Request, response: Response, info: JudgeInfo, seconds: float) -> None:
        self._judge[request.lane].observe(seconds)
        for watch in self._watches:
            watch.see(request, response, info)

    def ended(self, lane: Lane, outcome: str) -> None:
        self._items(lane, outcome).inc()

    def expired_waiting(self, count: int) -> None:
        if count:
            self._expired.inc(count)

    def render(self, worker: WorkerInfo, is_ready: bool, status: ModelStatus | None) -> bytes:
        """The text for a scrape. Without Redis there is no status, and none is made up."""
        gauge, counter = GaugeMetricFamily, CounterMetricFamily
        info = gauge("jevfilter_worker_info", "What it serves.", labels=["fingerprint", "state"])
        info.add_metric([worker.info.fingerprint, worker.state], 1)
        current: list[Metric] = [
            info,
            gauge("jevfilter_worker_ready", "1 while it takes work.", is_ready),
            gauge("jevfilter_worker_running", "Items in flight.", worker.running),
            gauge("jevfilter_worker_capacity", "Items that keep it busy.", worker.info.capacity),
            counter("jevfilter_cache_hits", "Items found in the cache.", worker.cache_hits),
            counter("jevfilter_cache_misses", "Items not found there.", worker.cache_misses),
        ]
        for name, value, meaning in _DRIFT:
            family = gauge(f"jevfilter_{name}", meaning, labels=["policy", "rule"])
            for watch in self._watches:
                if (number := getattr(watch, value)) is not None:
                    family.add_metric([watch.policy, watch.name], number)
            current.append(family)
        if status:
            meaning = "Items refused on admission, for all this model's workers."
            current.append(counter("jevfilter_queue_refused", meaning, status.refused))
            for name in ("waiting", "bytes", "oldest_wait_seconds"):
                meaning = "For all this model's workers."
                family = gauge(f"jevfilter_queue_{name}", meaning, labels=["lane"])
                for lane, depth in status.lanes.items():
                    family.add_metric([lane], getattr(depth, name))
                current.append(family)
        return self.text(*current)
