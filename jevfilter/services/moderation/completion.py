"""Completes jobs: commit, then publish, then acknowledge. A crash in between loses nothing."""

import asyncio
import dataclasses
import logging
import time
from collections.abc import Iterable, Sequence

from jevfilter.core.errors import NotJudgedError, RejectedError
from jevfilter.services.moderation.audit import Audit, Known
from jevfilter.services.moderation.database import DuplicateError
from jevfilter.services.moderation.details import Complaint
from jevfilter.services.moderation.in_flight import Job
from jevfilter.services.moderation.items import timestamp
from jevfilter.services.moderation.metrics import Metrics
from jevfilter.services.moderation.records import Record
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
        groups = by_tenant(jobs).items()
        await asyncio.gather(*(self._join_waves(*group) for group in groups))
        await self.retry.database(self._commit, jobs)
        await asyncio.gather(*(self._announce(*group) for group in groups))

    async def _join_waves(self, tenant: str, jobs: Sequence[Job]) -> None:
        results = (job.result for job in jobs)
        posts = [(r, r.sketch) for r in results if isinstance(r, Record) and r.sketch]
        if not posts:
            return
        asked = [(record.revision, sketch, record.burst) for record, sketch in posts]
        try:
            found = await self.retry.redis(lambda: self.streams.waves(tenant, asked))
        except NotJudgedError as error:  # Such as a key of the wrong type.
            logger.error("Cannot group posts", extra={"tenant": tenant, "reason": str(error)})
            return
        for (record, _), wave in zip(posts, found, strict=True):
            record.join(*wave)

    def _look_up(self, jobs: Sequence[Job]) -> None:
        for tenant, own in by_tenant(jobs).items():
            known = self.audit.known(tenant, [job.item.id for job in own])
            for job in own:
                job.is_edit = bool(found := known.get(job.item.id))
                if found and (answer := found.answer(job.item.details, job.digest)):
                    job.result = answer
                elif found and found.revision and (details := found.revision.details):
                    job.channel = details.channel

    def _commit(self, jobs: Sequence[Job]) -> None:
        while judged := [(job, job.result) for job in jobs if isinstance(job.result, Record)]:
            now = time.time()
            at = timestamp(now)
            for job, record in judged:
                record.revision.at, record.revision.number, record.is_edit = at, 0, job.is_edit
            try:
                late = self.audit.write([record for _, record in judged], now, now + self.lease)
            except DuplicateError:  # Another worker's, an erasure, or ours whose reply got lost.
                self._look_up([job for job, _ in judged])
                continue
            if late:  # Whoever waits for one gets the latest event.
                self._look_up([job for job, record in judged if record in late])
            return

    async def _announce(self, tenant: str, jobs: Sequence[Job]) -> None:
        new, old, registered = [], [], []
        try:
            for job in jobs:
                result = job.result
                if isinstance(result, Record):
                    new.append(result.revision)
                elif isinstance(result, Known) and result.revision:
                    old.append(dataclasses.replace(result.revision, entry=job.entry.position))
                elif isinstance(result, RejectedError):
                    await self._reject(job, result)
                elif isinstance(result, Complaint):
                    registered.append(job.entry.position)
                    self.metrics.count([result.kind])
            if registered:
                await self.retry.redis(lambda: self.streams.acknowledge(tenant, registered))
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
