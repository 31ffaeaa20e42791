"""Closes connections that hold a socket and do nothing with it."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

IDLE_SECONDS = 10.0


class Connection(HttpToolsProtocol):
    """uvicorn times only the silence after a reply, and one byte ends that for good.

    This also ends a client that sends nothing, drips its headers, or does not read its reply.
    """

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._seen = self._progress()
        self._timer = self.loop.call_later(IDLE_SECONDS, self._check)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def _progress(self) -> tuple[object, bool, int]:
        is_served = bool(self.cycle) and not self.cycle.response_complete
        return self.cycle, is_served, self.transport.get_write_buffer_size()

    def _check(self) -> None:
        before, self._seen = self._seen, self._progress()
        _, is_served, unsent = self._seen
        if before == self._seen and (unsent or not is_served):
            self.transport.abort()
        else:
            self._timer = self.loop.call_later(IDLE_SECONDS, self._check)
