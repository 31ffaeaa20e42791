"""What the routes share: the judge, the policies, the database and the limits."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import logging
from dataclasses import dataclass, field

from fastapi import Request

from jevfilter._util.pools import SETTINGS
from jevfilter.core.errors import NotJudgedError
from jevfilter.judges.base import Judge
from jevfilter.pipeline.filter import RelevanceFilter
from jevfilter.pipeline.moderator import Moderator
from jevfilter.services.moderation.database import Database
from jevfilter.services.moderation.readiness import WriteProbe
from jevfilter.services.moderation.tenants import Tenant, Tenants
from jevfilter.services.server.access import Access
from jevfilter.services.server.errors import ApiError
from jevfilter.services.server.limits import Load, Rates, Reservation
from jevfilter.services.server.metrics import Metrics

logger = logging.getLogger("jevfilter")

MAX_TEXTS = 2000
"""In one request."""

_REFRESH_SECONDS = 1.0


@dataclass
class Backend:
    judge: Judge
    relevance: RelevanceFilter
    tenants: Tenants
    database: Database
    access: Access
    load: Load
    redis: str | None = field(repr=False)
    max_body_bytes: int
    timeout: float | None
    metrics: Metrics = field(default_factory=Metrics)
    logins: Rates = field(default_factory=Rates)

    @functools.cached_property
    def write_probe(self) -> WriteProbe:
        return WriteProbe(self.database)

    async def keep_fresh(self) -> None:
        """Follow changes to keys and policies. While the database is away, the last keys hold."""
        while True:
            await asyncio.sleep(_REFRESH_SECONDS)
            with contextlib.suppress(NotJudgedError):
                await SETTINGS.run(self.access.refresh)
            await SETTINGS.run(self.tenants.refresh)


@dataclass(slots=True)
class Call:
    """A request that was let in."""

    backend: Backend
    tenant: str
    reservation: Reservation

    @staticmethod
    def of(request: Request) -> Call:
        call: Call = request.scope["jevfilter.call"]
        return call

    async def reserve(self, texts: int) -> None:
        """Say how many texts it brings, before they are judged."""
        load = self.backend.load
        load.reserve(self.reservation, max(texts, 1))
        load.capacity = (await self.backend.judge.adescribe()).capacity

    @property
    def settings(self) -> Tenant:
        if not (tenant := self.backend.tenants.get(self.tenant)):
            raise ApiError(503, "misconfigured", "this tenant's policy cannot be read")
        return tenant

    def moderator(self, channel: str | None = None) -> Moderator:
        policy = self.settings.policy_for(channel)
        return Moderator(self.backend.judge, policy=policy, timeout=self.backend.timeout)
