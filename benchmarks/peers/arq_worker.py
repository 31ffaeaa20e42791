"""Prints the jobs a second at which one arq worker empties a full queue, with its best settings.

arq needs an older redis-py than ours, so this runs in an environment of its own.
"""

import asyncio
import sys
import time

from arq import create_pool
from arq.connections import RedisSettings
from arq.worker import Worker

JOBS = 3000
TUNINGS = [(50, 0.0), (200, 0.001), (1000, 0.01)]


async def judge(_: object, body: str) -> dict[str, float]:
    return {"yes": 0.25, "no": 0.75}


async def rate(url: str, body: str, max_jobs: int, poll_delay: float) -> float:
    pool = await create_pool(RedisSettings.from_dsn(url))
    for _ in range(JOBS):
        await pool.enqueue_job("judge", body)
    worker = Worker(
        [judge],
        redis_pool=pool,
        burst=True,
        max_jobs=max_jobs,
        poll_delay=poll_delay,
        queue_read_limit=max_jobs,
        log_results=False,
        handle_signals=False,
    )
    started = time.perf_counter()
    await worker.main()
    seconds = time.perf_counter() - started
    assert worker.jobs_complete == JOBS
    await pool.flushdb()
    await pool.aclose()
    return JOBS / seconds


print(max(asyncio.run(rate(*sys.argv[1:3], *tuning)) for tuning in TUNINGS))
