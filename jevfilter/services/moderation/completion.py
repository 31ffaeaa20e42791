"""Completes jobs: commit, then publish, then acknowledge. A crash in between loses nothing."""

import asyncio
import dataclasses
import logging
import time
from collections.abc import Iterable, Sequence

from jevfilter.core.errors import NotJudgedError, RejectedError
from jevfilter.services.moderation.audit import Audit, Known, Record
from jevfilter.services.moderation.database import DuplicateError
from jevfilter.services.moderation.in_flight import Job
from jevfilter.services.moderation.items import timestamp
from jevfilter.services.moderation.metrics import Metrics
from jevfilter.services.moderation.relay import Relay
from jevfilter.services.moderation.streams import Streams
from jevfilter.services.runtime.retry import Retry

logger = logging.getLogger("jevfilter")


def by_tenant(jobs: Iterable[Job]) -> dict[str, list[Job]]:
    groups: dict[str, list[Job]] = {}
    for job in jobs:
        groups.setdefault(job.entry.tenant, []).append(job)
    return groups


@dataclasses.dataclass
class Committer:
    audit: Audit
    streams: Streams
    relay: Relay
    retry: Retry
    metrics: Metrics
    lease: float

    async def look_up(self, jobs: Sequence[Job]) -> None:
        """Give a result to each job whose id is in the database."""
        await self.retry.database(self._look_up, jobs)

    async def complete(self, jobs: Sequence[Job]) -> None:
        await self.retry.database(self._commit, jobs)
        await asyncio.gather(*(self._announce(*group) for group in by_tenant(jobs).items()))

    def _look_up(self, jobs: Sequence[Job]) -> None:
        for tenant, own in by_tenant(jobs).items():
            known = self.audit.known(tenant, [job.item.id for job in own])
            for job in own if known else ():
                if found := known.get(job.item.id):
                    job.result = found.rejection(job.digest) or found

    def _commit(self, jobs: Sequence[Job]) -> None:
        while records := [job.result for job in jobs if isinstance(job.result, Record)]:
            now = time.time()
            at = timestamp(now)
            for record in records:
                record.revision.at = at
            try:
                self.audit.write(records, now, due=now + self.lease)
                break
            except DuplicateError:  # Another worker's, an erasure, or ours whose reply got lost.
                self._look_up([job for job in jobs if isinstance(job.result, Record)])

    async def _announce(self, tenant: str, jobs: Sequence[Job]) -> None:
        new, old = [], []
        try:
            for job in jobs:
                result = job.result
                if isinstance(result, Record):
                    new.append(result.revision)
                elif isinstance(result, Known) and result.revision:
                    old.append(dataclasses.replace(result.revision, entry=job.entry.position))
                elif isinstance(result, RejectedError):
                    await self._reject(job, result)
            if new:
                self.metrics.count(revision.action for revision in new)
                await self.relay.publish(tenant, new, True)
            if old:
                self.metrics.count(["repeat"] * len(old))
                await self.retry.redis(lambda: self.streams.repeat(tenant, old))
        except NotJudgedError as error:  # Such as a key of the wrong type. The entries stay.
            logger.error("Cannot publish", extra={"tenant": tenant, "reason": str(error)})

    async def _reject(self, job: Job, why: RejectedError) -> None:
        await self.retry.redis(lambda: self.streams.reject(job.entry, why))
        self.metrics.count(["rejected"])
        facts = {"tenant": job.entry.tenant, "cause": why.cause, "reason": why.message}
        logger.warning("Rejected an item", extra=facts)
