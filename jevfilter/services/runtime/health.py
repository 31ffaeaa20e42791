"""Tells a failing judge from a failing item, and warns of a Redis that would lose work."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from typing import Any, NoReturn

from jevfilter.broker.store import Store
from jevfilter.core.errors import not_judged

logger = logging.getLogger("jevfilter")

OUTAGES = {"unavailable", "overloaded"}
ABOUT_THE_TEXT = {"too_long", "bad_input", "unreadable", "off_label", "abstained"}
"""Asking again would not help. The policy's `not_judged` says what follows."""


class Probes:
    """Callers at the same time share one trivial question, which shows if a judge answers."""

    def __init__(self) -> None:
        self._running: dict[str, asyncio.Task[bool]] = {}

    async def run(self, probe: Callable[[], Coroutine[Any, Any, bool]], key: str = "") -> bool:
        if key not in self._running:
            self._running[key] = task = asyncio.create_task(probe())
            task.add_done_callback(lambda _: self._running.pop(key))
        return await asyncio.shield(self._running[key])

    def cancel(self) -> None:
        for task in self._running.values():
            task.cancel()


def raise_cancelled() -> NoReturn:
    """Call it on `CancelledError` from a judge. Unless we cancelled, it is the judge's fault."""
    if (task := asyncio.current_task()) and task.cancelling():
        raise
    raise not_judged("error", "the judge cancelled its own work") from None


async def memory_limit(store: Store) -> int:
    """Give Redis's limit in bytes, or 0, and warn if it evicts keys there.

    A cluster's limit is its smallest shard's, since a model's slot may move to any.
    """
    if not (masters := await store.facts("memory")):
        logger.info("Could not check Redis's eviction policy")
    limited = [facts for facts in masters if int(facts.get("maxmemory", 0))]
    policies = {facts.get("maxmemory_policy", "noeviction") for facts in limited}
    for policy in sorted(policies - {"noeviction"}):
        event = "Redis may evict waiting items. Set maxmemory-policy to noeviction"
        logger.warning(event, extra={"policy": policy})
    return min((int(facts["maxmemory"]) for facts in limited), default=0)
