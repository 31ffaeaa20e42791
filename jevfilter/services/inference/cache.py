"""The answers that workers share. Whatever goes wrong with it, work goes on without it."""

import hashlib
import logging
import time
from collections.abc import Sequence

from jevfilter.broker.messages import VERSION
from jevfilter.broker.store import Store
from jevfilter.core.errors import JevFilterError
from jevfilter.services.inference.claims import Claim

logger = logging.getLogger("jevfilter")

CALL_SECONDS = 0.5
_REST_SECONDS = 5


def key_of(claim: Claim) -> bytes:
    """Stands for the fingerprint, the tenant, the text, its context and the questions."""
    origin = f"{VERSION} {claim.pool} {claim.tenant!a} ".encode()
    return hashlib.sha256(origin + claim.body).digest()


class Cache:
    def __init__(self, store: Store, max_bytes: int, seconds: float) -> None:
        self.store = store
        self.max_bytes = max_bytes
        self._ms = round(seconds * 1000)
        self._unsaved: dict[bytes, bytes] = {}
        self._rests_until = 0.0
        self.hits = self.misses = 0

    def put(self, key: bytes, reply: bytes) -> None:
        """Keep a reply. It reaches Redis with the next `get`."""
        if self._is_on():
            self._unsaved[key] = reply

    async def get(self, keys: Sequence[bytes]) -> list[bytes | None]:
        found: list[bytes | None] = [None] * len(keys)
        if not self._is_on() or not (keys or self._unsaved):
            return found
        unsaved, self._unsaved = self._unsaved, {}
        pairs = (part for pair in unsaved.items() for part in pair)
        try:
            found = await self.store.run(
                "cache", self.max_bytes, self._ms, len(unsaved), *pairs, *keys
            )
        except JevFilterError as error:
            self._rests_until = time.monotonic() + _REST_SECONDS
            self._unsaved.clear()
            logger.warning("Working without the cache for now", extra={"reason": str(error)})
        # More may have been answered during that call.
        found = [reply or self._unsaved.get(key) for key, reply in zip(keys, found, strict=True)]
        misses = found.count(None)
        self.hits += len(found) - misses
        self.misses += misses
        return found

    def _is_on(self) -> bool:
        return self.max_bytes > 0 and time.monotonic() >= self._rests_until
