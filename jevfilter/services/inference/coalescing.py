"""Runs the items that a worker holds through its judge, asking identical questions once."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from jevfilter.broker import messages, tracing
from jevfilter.broker.messages import ALONE_AFTER_DEATHS
from jevfilter.core import serialization
from jevfilter.core.answers import Cause, NotJudged, Response
from jevfilter.core.errors import JevFilterError, NotJudgedError
from jevfilter.core.questions import Lane, Request
from jevfilter.judges.base import Judge, explain
from jevfilter.judges.redis.replies import encode_reply
from jevfilter.services.inference.cache import Cache, key_of
from jevfilter.services.inference.claims import Claim, Completion
from jevfilter.services.inference.limits import LONG_BYTES, ConcurrencyLimits
from jevfilter.services.inference.metrics import Metrics
from jevfilter.services.inference.monitor import JudgeMonitor
from jevfilter.services.runtime.health import OUTAGES, raise_cancelled

logger = logging.getLogger("jevfilter")

_VERSION = b"%d" % messages.VERSION


@dataclass(eq=False, slots=True)
class _Call:
    """One call to the judge, and the items that wait for it."""

    key: tuple[bytes, bytes]
    claims: list[Claim]
    task: asyncio.Task[None] = field(init=False)


class Coalescer:
    """Every claim ends up in `completions`, unless it is dropped as no longer ours."""

    def __init__(
        self,
        judge: Judge,
        model_key: str,
        *,
        monitor: JudgeMonitor,
        cache: Cache,
        limits: ConcurrencyLimits,
        metrics: Metrics,
        on_end: Callable[[Lane], None],
    ) -> None:
        self._judge = judge
        self._model_key = model_key
        self._monitor = monitor
        self._cache = cache
        self._limits = limits
        self._metrics = metrics
        self._on_end = on_end
        self._calls: dict[tuple[bytes, bytes], _Call] = {}
        self.held: dict[Claim, _Call | None] = {}
        self.completions: list[Completion] = []

        self.suspect: Claim | None = None
        """An item that may kill the worker. It runs alone, and nothing is taken until it ends."""

    async def admit(self, claims: Sequence[Claim]) -> None:
        self._limits.take(claim.lane for claim in claims)
        usual = []
        for claim in claims:
            self.held[claim] = None
            if len(claim.body) >= LONG_BYTES:
                self._limits.count_long(claim.lane, claim.tenant, +1)
            self._metrics.waited(claim.lane, claim.waited)
            if claim.version != _VERSION:
                self._refuse(claim, "unknown_version", "the worker is too old for this message")
            elif claim.deaths > ALONE_AFTER_DEATHS:
                message = f"{claim.deaths} workers died while they held this item"
                self._refuse(claim, "killed_workers", message, "error")
            elif claim.deaths == ALONE_AFTER_DEATHS:
                self.suspect = claim
            else:
                usual.append(claim)
        keys = [key_of(claim) for claim in usual]
        for claim, key, reply in zip(usual, keys, await self._cache.get(keys), strict=True):
            if reply:
                self._end(claim, "cached", reply)
            else:
                self._join(claim, key)
        # Its neighbours' answers must be in Redis before it runs.
        if self.suspect and self.held == {self.suspect: None} and not self.completions:
            self._join(self.suspect, key_of(self.suspect))

    def drop(self, claims: Iterable[Claim]) -> None:
        now = time.monotonic()
        for claim in claims:
            if claim in self.held:
                self._release(claim, "expired" if claim.expires <= now else "cancelled")

    def expire(self) -> None:
        now = time.monotonic()
        for claim in [claim for claim in self.held if claim.expires <= now]:
            self._end(claim, "expired")

    def return_all(self) -> None:
        for claim in list(self.held):
            self._end(claim, "returned", how="return")

    def _join(self, claim: Claim, cache_key: bytes) -> None:
        key = cache_key, claim.timeout
        if call := self._calls.get(key):
            call.claims.append(claim)
        elif request := _request(claim):
            call = self._calls[key] = _Call(key, [claim])
            call.task = asyncio.create_task(self._run(call, claim, request))
        else:
            self._refuse(claim, "malformed", "the worker cannot read this message")
            return
        self.held[claim] = call

    async def _run(self, call: _Call, first: Claim, request: Request) -> None:
        started = time.monotonic()
        attributes = {"jevfilter.lane": first.lane, "jevfilter.waited_seconds": first.waited}
        with tracing.span(first.trace, attributes):
            response, causes = await self._ask(request)
            # If the judge is down, the worker requeues all that it holds, which ends this task.
            if causes & OUTAGES and await self._monitor.probe():
                response, causes = await self._ask(request)
        is_own = messages.pool_key(self._model_key, response.fingerprint) == first.pool
        if not is_own:
            await self._monitor.describe()
        self._metrics.judged(request, response, self._monitor.info, time.monotonic() - started)
        if not call.claims:
            return
        del self._calls[call.key]
        outcome, how = self._disposition(first, causes, is_own)
        reply = b"" if how == "return" else encode_reply(request, response)
        if is_own and not causes:
            self._cache.put(call.key[0], reply)
        for claim in call.claims:
            self.held[claim] = None
            self._end(claim, outcome, reply, how)
            outcome = "coalesced" if outcome == "judged" else outcome

    def _disposition(self, claim: Claim, causes: set[Cause], is_own: bool) -> tuple[str, str]:
        """Give the outcome to count, and what is done with the entry beside replying."""
        pool = messages.pool_key(self._model_key, self._monitor.info.fingerprint)
        if (causes & OUTAGES and not self._monitor.is_up) or (not is_own and pool != claim.pool):
            return "returned", "return"
        if "error" in causes:
            return "set_aside", "judge_error"
        return "not_judged" if causes else "judged", ""

    async def _ask(self, request: Request) -> tuple[Response, set[Cause]]:
        """Give the response, and the causes of whatever in it was not judged."""
        self._monitor.asked()
        try:
            try:
                response = await self._judge.aask(request)
            except asyncio.CancelledError:
                raise_cancelled()
        except Exception as error:
            failure = explain(error)
            if isinstance(error, JevFilterError) and not isinstance(error, NotJudgedError):
                logger.error("The judge is wrongly set up", extra={"reason": str(error)})
                failure = NotJudged(cause="unavailable", message=f"on the worker, {error}")
            answers = dict.fromkeys(request.questions, failure)
            response = Response(answers=answers, fingerprint=self._monitor.info.fingerprint)
        causes = {a.cause for a in response.answers.values() if isinstance(a, NotJudged)}
        if "timeout" not in causes:
            self._monitor.answered()
        return response, causes

    def _refuse(self, claim: Claim, reason: str, message: str, cause: Cause = "bad_input") -> None:
        # With no request to name questions, the reply is the bare outcome.
        reply = serialization.encode(NotJudged(cause=cause, message=message))
        self._end(claim, "set_aside", reply, reason)

    def _end(self, claim: Claim, outcome: str, reply: bytes = b"", how: str = "") -> None:
        if outcome == "set_aside":
            logger.warning("Set an item aside", extra={"reason": how, "tenant": claim.tenant})
        self._release(claim, outcome)
        self.completions.append(Completion(claim, reply, how))
        self._on_end(claim.lane)

    def _release(self, claim: Claim, outcome: str) -> None:
        if call := self.held.pop(claim):
            call.claims.remove(claim)
            if not call.claims:
                del self._calls[call.key]
                call.task.cancel()
        if claim is self.suspect:
            self.suspect = None
        self._limits.release(claim.lane)
        if len(claim.body) >= LONG_BYTES:
            self._limits.count_long(claim.lane, claim.tenant, -1)
        self._metrics.ended(claim.lane, outcome)


def _request(claim: Claim) -> Request | None:
    try:
        timeout = float(claim.timeout) if claim.timeout else None
    except ValueError:
        return None
    if len(claim.body) > messages.MAX_BODY_BYTES or not (timeout is None or 0 < timeout < math.inf):
        return None
    request = serialization.decode(Request, claim.body)
    # The stream, and not the message, says whose it is.
    own = {"tenant": claim.tenant, "lane": claim.lane, "timeout": timeout}
    return request and request.model_copy(update=own)
