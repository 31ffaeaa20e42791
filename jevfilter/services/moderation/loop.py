"""The moderation worker's loop. Taking, judging and completing each run beside the others."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Iterable

from jevfilter._util.backoff import backoff
from jevfilter._util.concurrency import in_order
from jevfilter._util.cores import if_long
from jevfilter._util.pools import DATABASE
from jevfilter.broker.address import Address
from jevfilter.core.errors import JevFilterError, NotJudgedError, RejectedError
from jevfilter.judges.base import Judge
from jevfilter.services.moderation.arrivals import Arrivals
from jevfilter.services.moderation.audit import Audit
from jevfilter.services.moderation.complaints import register
from jevfilter.services.moderation.completion import Committer
from jevfilter.services.moderation.database import Database
from jevfilter.services.moderation.delivery import Delivery
from jevfilter.services.moderation.details import Complaint
from jevfilter.services.moderation.in_flight import InFlight, Job
from jevfilter.services.moderation.intake import BATCH, SWEEP_SECONDS, Intake
from jevfilter.services.moderation.judging import Failure, Judging
from jevfilter.services.moderation.maintenance import Maintenance
from jevfilter.services.moderation.metrics import Metrics
from jevfilter.services.moderation.outbox import Outbox
from jevfilter.services.moderation.overview import longest_wait
from jevfilter.services.moderation.readiness import WriteProbe
from jevfilter.services.moderation.recording import record_of
from jevfilter.services.moderation.relay import Relay
from jevfilter.services.moderation.settings import Limits
from jevfilter.services.moderation.streams import Bounds, Streams
from jevfilter.services.moderation.tenants import Tenants
from jevfilter.services.runtime.loop import Task, WorkerLoop

logger = logging.getLogger("jevfilter")

MAX_DEATHS = 5

_RETRY_SECONDS = (1.0, 60.0)
_OUTAGE_SECONDS = (0.2, 5.0)


class ModerationLoop(WorkerLoop):
    def __init__(
        self, judge: Judge, address: Address, database: Database, tenants: Tenants, limits: Limits
    ) -> None:
        self._streams = streams = Streams(address)
        super().__init__(streams.store, limits)
        self._judge = judge
        self._tenants = tenants
        self._limits = limits
        self._database = database
        self._audit = audit = Audit(database)
        retry = self.retry
        self._metrics = metrics = Metrics()
        delivery = Delivery(Outbox(database), tenants, retry, metrics, self.spawn)
        bounds = Bounds(round(limits.output_hours * 3_600_000), round(limits.output_mb * 2**20))
        self._relay = relay = Relay(database, streams, delivery, retry, limits.lease, bounds)
        self._committer = Committer(audit, streams, relay, retry, metrics, limits.lease)
        self._maintenance = Maintenance(audit, streams, tenants, relay, retry)
        self._judging = Judging(judge, limits.timeout)
        self._probe = WriteProbe(database)
        self._in_flight = in_flight = InFlight()
        self._may_take, self._has_done = asyncio.Event(), asyncio.Event()
        self._arrivals = arrivals = Arrivals(streams, retry, self._may_take.set)
        self._intake = Intake(self.name, streams, arrivals, in_flight, tenants, retry, limits.lease)
        self._asking: dict[asyncio.Task[None], Job | None] = {}
        self._kept_policies: set[str] = set()
        self._has_started = False

    def tasks(self) -> Iterable[Task]:
        relay, arrivals, maintenance = self._relay, self._arrivals, self._maintenance
        return (
            *(self._take(), self._complete(), self._renew(), arrivals.watch(), arrivals.search()),
            *(relay.keep_clear(), relay.poll_outbox(), relay.resend()),
            *(maintenance.reload(), maintenance.expire()),
        )

    async def probed_readiness(self) -> str:
        is_stuck = self.readiness == "ready" and not await self._probe.passes()
        return "no database" if is_stuck else self.readiness

    def state(self) -> str:
        if self._in_flight.stalled.total():
            return "no judge"
        return "ready" if self._has_started else "starting"

    def unfinished(self) -> int:
        return self._in_flight.active

    async def scrape(self) -> bytes:
        is_ready = self.readiness == "ready"
        backlog = oldest = None
        with contextlib.suppress(JevFilterError, TimeoutError):
            async with asyncio.timeout(2):
                backlog = sum(await in_order(self._backlog, self._busy_tenants(), 32))
                oldest = await DATABASE.run(longest_wait, self._database)
        held, broken = len(self._in_flight.jobs), len(self._tenants.problems)
        return self._metrics.render(is_ready, held, broken, backlog, oldest)

    def _busy_tenants(self) -> set[str]:
        """One that is being looked at is not among the active, but nearly always has a job here."""
        return self._arrivals.active | {tenant for tenant, _ in self._in_flight.jobs}

    async def _backlog(self, tenant: str) -> int:
        with contextlib.suppress(NotJudgedError):  # Such as a key of the wrong type.
            return await self._streams.length(tenant, "in")
        return 0

    async def requeue(self) -> None:
        self._judging.probes.cancel()
        entries = [job.entry for job in self._in_flight.jobs.values()]
        await self._streams.renew(self.name, entries, release=True)
        await self._relay.clear()

    async def _take(self) -> None:
        intake, next_scaling = self._intake, 0.0
        await self._maintenance.check_redis()
        await self._scale_tasks()
        self._has_started = True
        logger.info("Ready", extra={"worker": self.name, "judge": self._judge.name})
        while True:
            self._may_take.clear()
            if time.monotonic() > next_scaling:
                next_scaling = time.monotonic() + SWEEP_SECONDS
                await self._scale_tasks()
            has_more = not self.is_draining and await intake.take()
            self._relay.ask(intake.requests)
            intake.requests.clear()
            if self._in_flight.fresh:
                await self._admit()
            elif not has_more:
                with contextlib.suppress(TimeoutError):
                    # No write announces that a lease has run out.
                    async with asyncio.timeout(SWEEP_SECONDS if self._arrivals.active else None):
                        await self._may_take.wait()

    async def _admit(self) -> None:
        in_flight = self._in_flight
        jobs, in_flight.fresh = in_flight.fresh, []
        await self._committer.look_up([job for job in jobs if not (job.result or job.complaint)])
        for job in jobs:
            if not job.result and job.entry.deaths >= MAX_DEATHS:
                job.result = RejectedError("crashes", f"{MAX_DEATHS} workers died holding it")
            if job.result:
                self._finish(job)
            else:
                self._start(job)

    def _start(self, job: Job) -> None:
        if not job.length:
            self._in_flight.ready.put_nowait(job)
        elif self._in_flight.holds(job):
            self._asking[task := self.spawn(self._try(job))] = job
            task.add_done_callback(self._asking.pop)

    async def _scale_tasks(self) -> None:
        """Keep enough tasks asking. A shared judge's capacity grows with its workers."""
        wanted = self._limits.concurrency
        try:
            wanted = wanted or min((await self._judge.adescribe()).capacity, BATCH)
        except Exception:
            if not self._has_started:
                raise
        while self._intake.capacity < (wanted or 1):
            self._intake.capacity += 1
            self._asking[self.spawn(self._ask())] = None

    async def _ask(self) -> None:
        task = asyncio.current_task()
        assert task
        while True:
            self._asking[task] = None
            self._asking[task] = job = await self._in_flight.ready.get()
            if self._in_flight.holds(job):
                await self._try(job)

    async def _try(self, job: Job) -> None:
        name = job.entry.tenant
        if job.complaint:
            return await self._register(job, job.complaint)
        if not (tenant := self._tenants.get(name)):
            return self._retry_later(job, Failure("outage", "its tenant's policy cannot be read"))
        live = tenant.policy_for(job.item.channel or job.channel)
        for policy in (live, tenant.shadow):
            if policy and policy.label not in self._kept_policies:
                await self.retry.database(self._audit.keep_policy, policy)
                self._kept_policies.add(policy.label)
        verdict = await self._judging.verdict(name, live, job.item)
        if isinstance(verdict, Failure):
            return self._retry_later(job, verdict)
        shadow = (
            await self._judging.shadow(name, live, tenant.shadow, job.item, verdict)
            if tenant.shadow
            else None
        )
        job.result = await if_long(
            len(job.item.text), record_of, job, tenant, live, verdict, shadow
        )
        return self._finish(job)

    async def _register(self, job: Job, complaint: Complaint) -> None:
        """A complaint may overtake its item, and then waits for it."""
        name, in_flight = job.entry.tenant, self._in_flight
        try:
            if await self.retry.database(register, self._database, name, complaint):
                job.result = complaint
            elif job.attempts >= self._limits.attempts:
                job.result = RejectedError("unknown_item", "its id has no verdict")
        except RejectedError as error:
            job.result = error
        if job.result:
            return self._finish(job)
        job.attempts += not in_flight.may_bring(name, complaint.id)
        pause = backoff(job.attempts, *_RETRY_SECONDS)
        return in_flight.delay(job, pause, self._start, is_outage=False)

    def _retry_later(self, job: Job, failure: Failure) -> None:
        in_flight, name, is_outage = self._in_flight, job.entry.tenant, failure.kind == "outage"
        if failure.kind == "attempt" and not job.follows_outage:
            job.attempts += 1
        job.follows_outage = failure.kind != "attempt"
        if failure.kind == "final" or job.attempts >= self._limits.attempts:
            job.result = RejectedError("not_judged", failure.message)
            return self._finish(job)
        if not in_flight.stalled[name]:
            event = "Waiting for the judge" if is_outage else "An item will be tried again"
            logger.warning(event, extra={"tenant": name, "reason": failure.message})
        self._metrics.count(["retried"])
        job.delays += 1
        failures = job.attempts + 1 if failure.kind == "attempt" else job.delays
        pause = backoff(failures, *(_OUTAGE_SECONDS if is_outage else _RETRY_SECONDS))
        return in_flight.delay(job, pause, self._start, is_outage=is_outage)

    def _finish(self, job: Job) -> None:
        self._in_flight.done.append(job)
        self._has_done.set()

    async def _complete(self) -> None:
        in_flight = self._in_flight
        while await self._has_done.wait():
            self._has_done.clear()
            jobs, in_flight.done = [job for job in in_flight.done if in_flight.holds(job)], []
            self._intake.completed(len(jobs))
            self._may_take.set()
            await self._committer.complete(jobs)
            for job in jobs:
                in_flight.remove(job)
            self._may_take.set()

    async def _renew(self) -> None:
        in_flight = self._in_flight
        while True:
            await asyncio.sleep(self._limits.lease / 4)
            if jobs := dict(in_flight.jobs):
                entries = [job.entry for job in jobs.values()]
                lost = await self.retry.redis(lambda: self._streams.renew(self.name, entries))  # noqa: B023
                self._drop({jobs[entry.tenant, entry.position] for entry in lost})

    def _drop(self, jobs: set[Job]) -> None:
        """They were erased, or another worker has them. Any question about them is withdrawn."""
        for job in jobs:
            if not job.result:
                self._in_flight.remove(job)
        for task, asked in list(self._asking.items()):
            if asked and asked in jobs:
                task.cancel()
                if not asked.length:
                    del self._asking[task]
                    self._asking[self.spawn(self._ask())] = None
        self._may_take.set()
