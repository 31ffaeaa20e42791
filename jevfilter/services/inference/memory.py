"""Checks Redis's memory settings against what a worker will ask of it."""

from __future__ import annotations

import logging

from jevfilter.broker.messages import LANES
from jevfilter.broker.store import Store
from jevfilter.services.inference.settings import MB, Settings

logger = logging.getLogger("jevfilter")


async def check(queue: Store, cache: Store, settings: Settings) -> int:
    """Warn of settings that lose work, and give the bytes that the cache may have."""
    cache_bytes = round(settings.cache_mb * MB)
    limit, policy = await _limit(queue)
    if limit and policy != "noeviction":
        logger.warning(
            "Redis may evict waiting items, which callers must then send again. "
            "Set maxmemory-policy to noeviction",
            extra={"policy": policy},
        )
    if limit and cache.address.hosts == queue.address.hosts:
        cache_bytes = min(cache_bytes, limit // 4)
    if limit and limit < len(LANES) * settings.queue_mb * MB:
        logger.warning("Redis's maxmemory will refuse items before --queue-mb does")
    return cache_bytes


async def _limit(store: Store) -> tuple[int, str]:
    if facts := await store.facts("memory"):
        return int(facts.get("maxmemory", 0)), facts.get("maxmemory_policy", "noeviction")
    logger.info("Could not check Redis's eviction policy")
    return 0, ""
