"""The judge that sends its questions to shared workers."""

import asyncio
import functools
import time
from typing import Self

from pydantic import Field

from jevfilter._util.loops import PerLoop
from jevfilter._util.model import Model
from jevfilter.broker import messages, tracing
from jevfilter.broker.address import CLIENT_OPTIONS, DEFAULT_URL, Address, parse
from jevfilter.core import serialization
from jevfilter.core.answers import JudgeInfo, NotJudged, Response
from jevfilter.core.errors import ConfigError, NotJudgedError, not_judged, require_extra
from jevfilter.core.names import validated
from jevfilter.core.questions import Lane, Request
from jevfilter.judges.base import Judge
from jevfilter.judges.redis.client import Item, QueueClient
from jevfilter.judges.redis.discovery import Discovery
from jevfilter.judges.redis.replies import decode_reply

_OUTAGE_WAIT_SECONDS = {"interactive": 2.0, "bulk": 15.0}
_BULK_WAIT_SECONDS = 3600
_LONGEST_SECONDS = 30 * 24 * 3600
_FRESH_SECONDS = 2 * messages.BEAT_SECONDS
_RECHECK_SECONDS = 0.1


class _Options(Model):
    tenant: str | None = Field(default=None, max_length=messages.MAX_TENANT_CHARACTERS)
    lane: Lane | None = None
    patience: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    fingerprint: str | None = None


class RedisJudge(Judge):
    """Asks the workers on a Redis. It needs no model library, and connects on first use.

    Each argument can also be an option of the URL.

    Args:
        url: `redis://`, `rediss://` for TLS, `redis+sentinel://` or `redis+cluster://`.
        model: Which workers to ask, where a Redis has several kinds.
        tenant: The tenant of requests that name none.
        lane: Send everything in this lane, whatever the requests say.
        patience: Seconds from the start of an outage for which items wait for it to end. After
            that they fail at once. By default 2 in the interactive lane, and 15 in bulk.
        fingerprint: Ask only workers that have this one.
    """

    def __init__(
        self,
        url: str = DEFAULT_URL,
        *,
        model: str | None = None,
        tenant: str | None = None,
        lane: Lane | None = None,
        patience: float | None = None,
        fingerprint: str | None = None,
    ) -> None:
        require_extra("The Redis judge", "redis", "hiredis", "redis")
        self._address, options = parse(
            url,
            CLIENT_OPTIONS,
            model=model,
            tenant=tenant,
            lane=lane,
            patience=patience,
            fingerprint=fingerprint,
        )
        self._options = validated(_Options, **options)

    @classmethod
    def _from_name(cls, name: str) -> Self:
        return cls(name)

    @property
    def name(self) -> str:
        return self._address.name(**self._options.model_dump(exclude_none=True))

    async def adescribe(self) -> JudgeInfo:
        discovery, clients = self._shared
        view = discovery.view
        if time.monotonic() - view.seen > (_FRESH_SECONDS if view.pool else _RECHECK_SECONDS):
            await clients.get().refresh()
            view = discovery.view
        if isinstance(view.error, ConfigError):
            raise ConfigError(*view.error.args)
        return view.info

    def default_timeout(self, request: Request) -> float:
        is_bulk = (self._options.lane or request.lane) == "bulk"
        return super().default_timeout(request) + (_BULK_WAIT_SECONDS if is_bulk else 0)

    async def answer(self, request: Request) -> Response:
        options = self._options
        lane = options.lane or request.lane
        tenant = (
            options.tenant if options.tenant and request.tenant == "default" else request.tenant
        )
        body = serialization.encode_request(request)
        if len(body) > messages.MAX_BODY_BYTES:
            limit = messages.MAX_BODY_BYTES
            raise not_judged(
                "too_long", f"the request is over the queue's limit of {limit:,} bytes"
            )
        if len(tenant) > messages.MAX_TENANT_CHARACTERS:
            limit = messages.MAX_TENANT_CHARACTERS
            raise not_judged("bad_input", f"the tenant's name is over {limit} characters")
        seconds = min(request.timeout or self.default_timeout(request), _LONGEST_SECONDS)
        item = Item(
            body=body,
            lane=lane,
            tenant=tenant,
            deadline=time.monotonic() + seconds,
            timeout=request.timeout,
            outage_wait=_OUTAGE_WAIT_SECONDS[lane]
            if options.patience is None
            else options.patience,
            trace=tracing.current(),
            reply=asyncio.get_running_loop().create_future(),
        )
        reply = await self._shared[1].get().ask(item)
        if response := decode_reply(request, reply):
            return response
        if refusal := serialization.decode(NotJudged, reply):
            raise NotJudgedError(refusal)
        raise not_judged("bad_answer", "the worker's reply is malformed")

    @functools.cached_property
    def _shared(self) -> tuple[Discovery, PerLoop[QueueClient]]:
        return _shared(self._address, self._options.fingerprint)

    def __getstate__(self) -> dict[str, object]:
        return {"_address": self._address, "_options": self._options}


@functools.cache
def _shared(address: Address, fingerprint: str | None) -> tuple[Discovery, PerLoop[QueueClient]]:
    """Judges with one address share their connections, and what they know of an outage."""
    discovery = Discovery(address, fingerprint)
    return discovery, PerLoop(functools.partial(QueueClient, discovery), QueueClient.close)
