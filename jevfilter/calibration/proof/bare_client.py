"""Records the HTTP calls that a judge makes, and sends them again from a plain aiohttp loop."""

import asyncio
import contextlib
import json
import secrets
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import SimpleNamespace

import aiohttp

from jevfilter.core.errors import not_judged
from jevfilter.judges.http import proxy_for, sessions

_HEADERS = ("Content-Type", "Authorization")
_SALT = "cache_salt"


@dataclass(repr=False)
class _Call:
    url: str
    headers: dict[str, str]
    body: bytes = b""


@dataclass(repr=False)
class BareClient:
    calls: list[_Call] = field(default_factory=list)
    """Those that got a 200, so that a retry counts once."""

    concurrency: int = 0
    """The most calls that the judge had open at once."""

    _open: int = 0

    @property
    def is_salted(self) -> bool:
        """Whether the server can be told to share no cache between passes."""
        return all(_SALT in json.loads(call.body) for call in self.calls)

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        """Watch the session that this loop's judges share."""
        trace = aiohttp.TraceConfig()
        trace.on_request_start.append(self._on_start)
        trace.on_request_headers_sent.append(self._on_headers)
        trace.on_request_chunk_sent.append(self._on_chunk)
        trace.on_request_end.append(self._on_end)
        trace.on_request_exception.append(self._on_end)
        trace.freeze()
        traces = sessions.get().trace_configs
        traces.append(trace)
        try:
            yield
        finally:
            traces.remove(trace)

    async def replay(self) -> float:
        """Give the seconds that all the calls took. Replies are read, and not parsed."""
        salt = secrets.token_hex(32)
        waiting = iter([(c, _salted(c.body, salt), proxy_for(c.url)) for c in self.calls])
        failures = []

        async def work(session: aiohttp.ClientSession) -> None:
            for call, body, proxy in waiting:
                try:
                    async with session.post(
                        call.url,
                        data=body,
                        headers=call.headers,
                        proxy=proxy,
                        allow_redirects=False,
                    ) as response:
                        await response.read()
                    if response.status != 200:
                        failures.append(f"the status {response.status}")
                except (aiohttp.ClientError, OSError) as error:  # Its message may hold the URL.
                    failures.append(type(error).__name__)
                if failures:
                    return

        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
            started = time.perf_counter()
            await asyncio.gather(*(work(session) for _ in range(self.concurrency)))
            seconds = time.perf_counter() - started
        if failures:
            raise not_judged("unavailable", f"the bare client got {failures[0]}")
        return seconds

    async def _on_start(self, _: object, __: SimpleNamespace, ___: object) -> None:
        self._open += 1
        self.concurrency = max(self.concurrency, self._open)

    async def _on_headers(
        self, _: object, context: SimpleNamespace, sent: aiohttp.TraceRequestHeadersSentParams
    ) -> None:
        headers = {name: sent.headers[name] for name in _HEADERS if name in sent.headers}
        context.call = _Call(str(sent.url.with_user(None)), headers)

    async def _on_chunk(
        self, _: object, context: SimpleNamespace, sent: aiohttp.TraceRequestChunkSentParams
    ) -> None:
        context.call.body += sent.chunk

    async def _on_end(self, _: object, context: SimpleNamespace, end: object) -> None:
        self._open -= 1
        is_answered = isinstance(end, aiohttp.TraceRequestEndParams) and end.response.status == 200
        if is_answered and context.call.body:
            self.calls.append(context.call)


def _salted(body: bytes, salt: str) -> bytes:
    """The same bytes but for the salt, so that vLLM's prefix cache holds none of them."""
    old = json.loads(body).get(_SALT)
    return body.replace(old.encode(), salt.encode()) if old else body
