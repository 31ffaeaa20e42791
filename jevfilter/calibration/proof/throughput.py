"""Times a judge and its peer on the same requests, in turns."""

import functools
import logging
import re
import secrets
import statistics
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from jevfilter.calibration.metrics import Figure
from jevfilter.calibration.proof.checks import Check, skipped
from jevfilter.core.answers import NotJudged
from jevfilter.core.errors import NotJudgedError
from jevfilter.core.questions import Request
from jevfilter.judges.base import Judge

logger = logging.getLogger("jevfilter")

SUBJECT = "Throughput"
RATIO = "Throughput against a bare client"
ROUNDS = 3

_OVER_HTTP = re.compile(r"[\w-]+:https?://|jev($|\?)")

Pass = Callable[[], Awaitable[float]]
"""Sends everything once, and gives the seconds that it took."""


@dataclass(frozen=True)
class Throughput:
    checks: Sequence[Check]

    ratio: Figure | None = None
    """The median of the rounds, with the lowest and the highest."""


def is_over_http(judge: Judge) -> bool:
    """A judge around one is not: it does work of its own that no replay would."""
    return bool(_OVER_HTTP.match(judge.name))


async def measure(
    judge: Judge, behind: Judge | None, requests: Sequence[Request], origin: str
) -> Throughput:
    """`behind` is the model that the judge passes its requests to. Any failure is raised."""
    logger.info("Timing %s requests, in %d rounds.", f"{len(requests):,}", ROUNDS)
    ours = functools.partial(_timed, judge, requests)
    peer = await _peer(behind, requests) if behind else await _bare_client(judge, requests)
    if behind or not peer:
        await ours()  # To warm up. Recording has done that for a judge over HTTP.
    passes: list[Pass] = [ours, peer[0]] if peer else [ours]
    seconds: dict[Pass, list[float]] = {one: [] for one in passes}
    for _ in range(ROUNDS):
        for one in passes:
            seconds[one].append(await one())
        passes.reverse()

    def rate(one: Pass) -> str:
        return f"{len(requests) / statistics.median(seconds[one]):,.1f} requests a second"

    own = Check("measured", SUBJECT, f"{rate(ours)}, on {len(requests):,} {origin}")
    if not peer:
        why = "this judge makes no HTTP calls of its own to replay, so it has no bare client"
        advice = "For a queue, name the workers' own judge in --behind."
        is_queue = judge.name.startswith("redis")
        return Throughput([own, skipped(RATIO, why, advice if is_queue else "")])
    theirs, meaning = peer
    ratios = [other / one for one, other in zip(seconds[ours], seconds[theirs], strict=True)]
    ratio = Figure(value=statistics.median(ratios), low=min(ratios), high=max(ratios))
    found = (
        f"{ratio.value:.2f} times the peer's {rate(theirs)}, "
        f"and from {ratio.low:.2f} to {ratio.high:.2f} in {ROUNDS} rounds"
    )
    return Throughput([own, Check("measured", RATIO, found, meaning)], ratio)


async def _peer(behind: Judge, requests: Sequence[Request]) -> tuple[Pass, str]:
    if found := await _bare_client(behind, requests):
        return found
    direct = functools.partial(_timed, behind, requests)
    await direct()
    caches = "Every pass is a new tenant, so a worker's cache holds none of it."
    return direct, f"The peer is {behind.name}, asked from this process. {caches}"


async def _bare_client(judge: Judge, requests: Sequence[Request]) -> tuple[Pass, str] | None:
    if not is_over_http(judge):
        return None
    from jevfilter.calibration.proof.bare_client import BareClient  # It needs aiohttp.

    client = BareClient()
    with client.recording():
        await _timed(judge, requests)
    if not client.calls:
        return None
    caches = (
        "Every pass has a new cache salt, so none gains from an earlier one."
        if client.is_salted
        else "The server has seen them all before, so any cache of its own helps both sides."
    )
    return client.replay, (
        f"The peer is a plain aiohttp loop that sends the {len(client.calls):,} bodies of "
        f"{judge.name}, {client.concurrency} at once. {caches}"
    )


async def _timed(judge: Judge, requests: Sequence[Request]) -> float:
    """Caches are kept by tenant, on a worker and in vLLM, so each pass is a new one."""
    update = {"tenant": f"prove-{secrets.token_hex(8)}", "lane": "bulk"}
    own = [request.model_copy(update=update) for request in requests]
    started = time.perf_counter()
    responses = await judge.aask_many(own)
    seconds = time.perf_counter() - started
    for response in responses:
        for outcome in response.answers.values():
            if isinstance(outcome, NotJudged):  # A failure may be quick, and would flatter.
                raise NotJudgedError(outcome)
    return seconds
