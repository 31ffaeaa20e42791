"""The entries that a worker has in flight, and their order. It does no I/O."""

from __future__ import annotations

import asyncio
import bisect
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field

from jevfilter.core.errors import RejectedError
from jevfilter.services.moderation.audit import Known
from jevfilter.services.moderation.details import Complaint
from jevfilter.services.moderation.items import Item, digest_of
from jevfilter.services.moderation.records import Record
from jevfilter.services.moderation.streams import LONG_BYTES, Entry

MAX_ENTRIES = 2048
MAX_DELAYED = 256
MAX_BYTES = 64 * 2**20


@dataclass(slots=True, eq=False)
class Job:
    entry: Entry
    item: Item = field(repr=False)
    content: str = field(repr=False)
    digest: bytes

    result: Record | Known | Complaint | RejectedError | None = None
    """A new verdict, an old one, a complaint that was registered, or why there will be none."""

    complaint: Complaint | None = None
    is_edit: bool = False
    channel: str | None = None
    """That of the item's latest version, for an edit that names none."""

    attempts: int = 0
    delays: int = 0

    follows_outage: bool = True
    """Its latest try may have begun in an outage, and ended just after it."""

    length: int = 0
    """0 for a short one, 1 for a long one, and 2 for a very long one."""

    @classmethod
    def of(cls, entry: Entry) -> Job:
        try:
            found: Item | Complaint | RejectedError = entry.item()
        except RejectedError as error:
            found = error
        item = found if isinstance(found, Item) else Item(f"\0{entry.position}", "")
        content = item.content
        job = cls(entry, item, content, digest_of(content))
        if isinstance(found, Item):
            job.length = bisect.bisect(LONG_BYTES, entry.size)
        elif isinstance(found, RejectedError):
            job.result = found
        else:
            job.complaint = found
        return job


class Turns(asyncio.Queue[Job]):
    """A queue in which tenants take turns."""

    def _init(self, maxsize: int) -> None:
        self.by_tenant: dict[str, deque[Job]] = {}
        self._count = 0

    def _put(self, job: Job) -> None:
        if (own := self.by_tenant.get(job.entry.tenant)) is None:
            own = self.by_tenant[job.entry.tenant] = deque()
        own.append(job)
        self._count += 1

    def _get(self) -> Job:
        own = self.by_tenant.pop(tenant := next(iter(self.by_tenant)))
        if len(own) > 1:
            self.by_tenant[tenant] = own
        self._count -= 1
        return own.popleft()

    def qsize(self) -> int:
        return self._count

    def empty(self) -> bool:
        return not self._count


class InFlight:
    def __init__(self) -> None:
        self.jobs: dict[tuple[str, str], Job] = {}
        """By tenant and position."""

        self.fresh: list[Job] = []
        """To be looked up in the database."""

        self.ready = Turns()
        """Short jobs. A long one is taken only when it can start."""

        self.long: Counter[tuple[str, int]] = Counter()
        """By tenant and length."""

        self.done: list[Job] = []

        self.stalled: Counter[str] = Counter()
        """How many of each tenant's jobs wait for an outage to end."""

        self._delayed: Counter[str] = Counter()
        """Those, and the jobs that wait for another try."""

        self._bytes = 0
        self._by_id: dict[tuple[str, str], deque[Job] | None] = {}

    @property
    def room(self) -> int:
        return 0 if self._bytes >= MAX_BYTES else MAX_ENTRIES - len(self.jobs)

    @property
    def active(self) -> int:
        """The jobs that do not wait for another try."""
        return max(0, len(self.jobs) - self._delayed.total())

    def has_room_for(self, tenant: str) -> bool:
        """One tenant's failing items must not fill the worker."""
        return not self.stalled[tenant] and self._delayed[tenant] < MAX_DELAYED

    def delay(
        self, job: Job, seconds: float, start: Callable[[Job], None], *, is_outage: bool
    ) -> None:
        def count(change: int) -> None:
            self._delayed[job.entry.tenant] += change
            if is_outage:
                self.stalled[job.entry.tenant] += change

        def again() -> None:
            count(-1)
            start(job)

        count(+1)
        asyncio.get_running_loop().call_later(seconds, again)

    def holds(self, job: Job) -> bool:
        return self.jobs.get((job.entry.tenant, job.entry.position)) is job

    def may_bring(self, tenant: str, item_id: str) -> bool:
        """Whether that item is here, or may be parked behind its tenant's long ones."""
        is_parking = self.long[tenant, 1] or self.long[tenant, 2]
        return bool(is_parking) or (tenant, item_id) in self._by_id

    def add(self, entry: Entry) -> None:
        """Entries with one id go one at a time, so the first to be submitted gets the verdict."""
        if (entry.tenant, entry.position) in self.jobs:
            return
        self.jobs[entry.tenant, entry.position] = job = Job.of(entry)
        self._bytes += entry.size
        if job.length:
            self.long[entry.tenant, job.length] += 1
        key = entry.tenant, job.item.id
        if key in self._by_id:
            self._by_id[key] = behind = self._by_id[key] or deque()
            behind.append(job)
        else:
            self._by_id[key] = None
            self.fresh.append(job)

    def remove(self, job: Job) -> None:
        if not self.holds(job):
            return
        del self.jobs[job.entry.tenant, job.entry.position]
        self._bytes -= job.entry.size
        if job.length:
            self.long -= Counter([(job.entry.tenant, job.length)])
        key = job.entry.tenant, job.item.id
        behind = self._by_id[key]
        if not behind:
            del self._by_id[key]
        elif job in behind:
            behind.remove(job)
        else:
            self.fresh.append(behind.popleft())
