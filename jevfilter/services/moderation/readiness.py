"""Whether the database takes writes, for `/readyz`."""

import asyncio
import logging
import time

from jevfilter._util.pools import Pool
from jevfilter.core.errors import NotJudgedError
from jevfilter.services.moderation.database import Database

logger = logging.getLogger("jevfilter")

_WAIT_SECONDS = 2
_FRESH_SECONDS = 1.0
_probing = Pool("probe", 2)


class WriteProbe:
    """Anybody may ask, so callers share one write, and its result for a moment."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._latest: asyncio.Task[bool] | None = None
        self._started = 0.0

    async def passes(self) -> bool:
        now = time.monotonic()
        if not self._latest or (self._latest.done() and now - self._started > _FRESH_SECONDS):
            self._latest, self._started = asyncio.create_task(self._write()), now
        done, _ = await asyncio.wait([latest := self._latest], timeout=_WAIT_SECONDS)
        return bool(done) and latest.result()

    async def _write(self) -> bool:
        try:
            await _probing.run(self._database.check_writable, _WAIT_SECONDS)
        except (NotJudgedError, OSError) as error:
            logger.warning("Cannot write to the database", extra={"reason": str(error)})
            return False
        return True
