"""Logs how far a long job has come."""

import logging
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

logger = logging.getLogger("jevfilter")

T = TypeVar("T")
R = TypeVar("R")

_SECONDS = 10


def counted(
    step: Callable[[T], Awaitable[R]], verb: str, total: int, noun: str = "rows"
) -> Callable[[T], Awaitable[R]]:
    done, reported = 0, time.monotonic()

    async def run(item: T) -> R:
        nonlocal done, reported
        result = await step(item)
        done += 1
        if time.monotonic() - reported >= _SECONDS:
            reported = time.monotonic()
            logger.info("%s %s of %s %s.", verb, f"{done:,}", f"{total:,}", noun)
        return result

    return run
