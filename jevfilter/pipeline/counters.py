"""Counts what the filters of this process did, and warns once of each outage."""

import logging
import threading
from collections import Counter
from collections.abc import Mapping

from jevfilter.core.answers import NotJudged

logger = logging.getLogger("jevfilter")

_counts = Counter({"queries": 0, "kept": 0, "dropped": 0, "not_judged": 0})
_failing: set[str] = set()
_lock = threading.Lock()
_ABOUT_THE_JUDGE = {"timeout", "unavailable", "overloaded", "bad_answer", "error"}


def counters() -> dict[str, int]:
    """This process's filtered `queries`, and its passages `kept`, `dropped` and `not_judged`."""
    with _lock:
        return dict(_counts)


def record(judge: str, counts: Mapping[str, int], failure: NotJudged | None) -> None:
    is_failing = failure is not None and failure.cause in _ABOUT_THE_JUDGE
    with _lock:
        _counts.update(counts, queries=1)
        was_failing = judge in _failing
        if is_failing:
            _failing.add(judge)
        elif not failure:
            _failing.discard(judge)
    if failure and is_failing and not was_failing:
        logger.warning("Passages are not being judged (%s): %s.", failure.cause, failure.message)
    elif was_failing and not failure:
        logger.info("Passages are being judged again.")
