"""The worker that gives every submitted item a verdict."""

import asyncio
import contextlib
import logging
import os
from collections.abc import AsyncIterator
from pathlib import Path

from jevfilter.broker.address import parse_queue
from jevfilter.core.errors import require_extra
from jevfilter.core.names import validated
from jevfilter.judges.base import Judge
from jevfilter.judges.resolve import resolve_judge
from jevfilter.policy import PolicySources
from jevfilter.services.moderation.settings import Limits, Settings
from jevfilter.services.moderation.tenants import Tenants
from jevfilter.services.runtime.loop import WorkerLoop
from jevfilter.services.runtime.service import Service

logger = logging.getLogger("jevfilter")

EXTRA = ("aiohttp", "alembic", "hiredis", "prometheus_client", "py3langid", "redis", "sqlalchemy")


class ModerationWorker(Service):
    """Reads every tenant's input stream, records a verdict for each item, and publishes it.

    The arguments from `policy` to `sample` are for tenants that `tenants` does not give their own.
    Policy files and the tenants file are read again when they change.

    Args:
        judge: A judge or its name. A `redis://` judge is asked in its bulk lane.
        redis: The URL of the streams. By default as for `Worker`.
        database: A SQLite file or a PostgreSQL URL. By default `$JEVFILTER_DATABASE`, or else
            `jevfilter.sqlite`.
        tenants: A TOML file of settings for each tenant.
        policy: A policy, a built-in policy's name, or the path of a policy file.
        shadow: A candidate policy, whose verdicts are recorded and not acted on.
        webhook: A URL to post each event to, signed with `$JEVFILTER_WEBHOOK_SECRET`.
        store_text: Keep each item's text in the database.
        retention_days: Delete records after this long. By default they are kept.
        sample: The share of allowed and blocked items that is reviewed too.
        concurrency: Short items at once. By default, what the judge says keeps it busy.
        attempts: Retries, while the judge answers others, before an item becomes a dead letter.
        timeout: Seconds to wait for each request to the judge.
        lease: Seconds of silence after which other workers take over this one's items.
        drain: Seconds to finish the items in flight when asked to stop. The rest go back.
        output_hours: How long events stay in the output stream.
        metrics_port: Serve `/metrics`, `/healthz` and `/readyz` on this port.
        metrics_host: And on this address.
        output_mb: The most that a tenant's output stream holds. Older events are in the database.
    """

    def __init__(
        self,
        judge: Judge | str | None = None,
        redis: str | None = None,
        *,
        database: str | os.PathLike[str] | None = None,
        tenants: str | os.PathLike[str] | None = None,
        policy: PolicySources = "safety",
        shadow: PolicySources | None = None,
        webhook: str | None = None,
        store_text: bool = True,
        retention_days: float | None = None,
        sample: float = 0.01,
        concurrency: int | None = None,
        attempts: int = 5,
        timeout: float | None = None,
        lease: float = 10,
        drain: float = 25,
        output_hours: float = 72,
        metrics_port: int | None = None,
        metrics_host: str = "127.0.0.1",
        output_mb: float = 64,
    ) -> None:
        require_extra("The moderation worker", "moderation", *EXTRA)
        self._address = parse_queue(redis, None)
        self._database = database
        self._limits = validated(Limits, locals())
        defaults = validated(Settings, locals())
        self._tenants = Tenants(defaults, Path(tenants) if tenants else None)
        self.judge = resolve_judge(judge)

    @contextlib.asynccontextmanager
    async def _open(self) -> AsyncIterator[WorkerLoop]:
        from jevfilter.services.moderation.database import Database
        from jevfilter.services.moderation.loop import ModerationLoop

        with contextlib.closing(await asyncio.to_thread(Database, self._database)) as database:
            logger.info("Opened the database", extra={"database": database.name})
            yield ModerationLoop(self.judge, self._address, database, self._tenants, self._limits)
