"""JSON over HTTP with bounded retries. aiohttp's errors become ours here, and nowhere else."""

from __future__ import annotations

import asyncio
import hashlib
import hmac
import urllib.request
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from pydantic_core import from_json, to_json

from jevfilter._util.backoff import backoff
from jevfilter._util.loops import PerLoop
from jevfilter.core.errors import ConfigError, NotJudgedError, not_judged
from jevfilter.core.names import without_password
from jevfilter.judges.startup import StaleError

if TYPE_CHECKING:
    import aiohttp

PRIORITY = {"interactive": 0, "bulk": 1}
"""The lower goes first, on a vLLM with `--scheduling-policy priority`."""
CONNECT_SECONDS = 3
START_SECONDS = 60
"""For each call that checks a server. The first read may have to compile kernels."""

MAX_REPLY_BYTES = 16 * 2**20
_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 10
_LOOPBACK = {"localhost", "127.0.0.1", "::1"}


def _open_session() -> aiohttp.ClientSession:
    import aiohttp

    return aiohttp.ClientSession(
        # uvicorn drops a connection after 5 idle seconds, so give it up sooner.
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=4),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS),
    )


sessions = PerLoop(_open_session, lambda session: session.close())


def proxy_for(url: str) -> str | None:
    parts = urlsplit(url)
    host = parts.hostname or ""
    is_direct = host in _LOOPBACK or urllib.request.proxy_bypass(host)
    return None if is_direct else urllib.request.getproxies().get(parts.scheme)


@dataclass(frozen=True)
class Reply:
    status: int

    body: Any
    """The parsed JSON, or `None` if it was not JSON."""

    def __repr__(self) -> str:
        return f"Reply({self.status})"

    @property
    def complaint(self) -> str:
        """An error's text. It may quote the request, so show it only if that was our own."""
        body = self.body if isinstance(self.body, dict) else {}
        error = body.get("error") or body.get("detail") or body
        parts = (
            [error.get("error_type"), error.get("message")] if isinstance(error, dict) else [error]
        )
        return " ".join(": ".join(map(str, filter(None, parts))).split())[:300]


class Server:
    """One server's address and key. Connections are shared by the whole process."""

    def __init__(self, url: str, *, api_key: str | None, key_variable: str, retries: int) -> None:
        url = url.rstrip("/").removesuffix("/systemone").removesuffix("/v1")
        self.name = without_password(url)
        parts = urlsplit(url)
        self._url = url
        self._key = (api_key or "").strip()
        if parts.scheme not in {"http", "https"}:
            raise ConfigError("the URL must start with http:// or https://.")
        if not (self._key.isascii() and self._key.isprintable()):
            raise ConfigError("the API key holds characters that a header cannot.")
        if self._key and parts.username:
            raise ConfigError(f"give either {key_variable} or a password in the URL, not both.")
        self._key_variable = key_variable
        self._retries = retries
        self._proxy = proxy_for(url)

    def salt(self, tenant: str) -> str:
        """Keeps one tenant from timing its way into another's share of vLLM's prefix cache."""
        name = tenant.encode(errors="backslashreplace")
        return hmac.new(self._key.encode(), name, hashlib.sha256).hexdigest()

    async def call(self, path: str, body: object = None) -> Reply:
        """GET, or POST a body. Only what trying again cannot change comes back as a `Reply`."""
        import aiohttp

        data = None if body is None else to_json(body)
        failure: NotJudgedError | StaleError
        for attempt in range(self._retries + 1):
            pause = backoff(attempt + 1, _FIRST_PAUSE_SECONDS)
            try:
                reply, retry_after = await self._send(path, data)
            except aiohttp.ClientConnectorCertificateError:
                raise ConfigError(
                    f"the certificate of {self.name} is not trusted. Set SSL_CERT_FILE to its "
                    "authority's."
                ) from None
            except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError):
                # Whatever comes back at this address may be another model.
                failure = StaleError(not_judged("unavailable", f"cannot connect to {self.name}"))
            except (aiohttp.ClientError, OSError):
                failure = not_judged("unavailable", f"{self.name} dropped the connection")
            else:
                if reply.status in {401, 403}:
                    raise ConfigError(
                        f"{self.name} refused the API key ({reply.status}). "
                        f"Set {self._key_variable}."
                    )
                if reply.status in {429, 529}:
                    failure = not_judged("overloaded", f"{self.name} is busy ({reply.status})")
                elif reply.status == 408 or (reply.status >= 500 and reply.status != 501):
                    failure = not_judged("unavailable", f"{self.name} failed ({reply.status})")
                else:
                    return reply
                pause = max(pause, retry_after)
            if attempt == self._retries or pause > _LONGEST_PAUSE_SECONDS:
                break
            await asyncio.sleep(pause)
        raise failure

    async def probe(self, path: str, body: object = None) -> Reply:
        """A call that no request's deadline covers."""
        try:
            async with asyncio.timeout(START_SECONDS):
                return await self.call(path, body)
        except TimeoutError:
            message = f"{self.name} did not answer within {START_SECONDS} seconds"
            raise not_judged("unavailable", message) from None

    async def _send(self, path: str, data: bytes | None) -> tuple[Reply, float]:
        headers = {"Content-Type": "application/json"}
        if self._key:
            headers["Authorization"] = f"Bearer {self._key}"
        async with sessions.get().request(
            "GET" if data is None else "POST",
            self._url + path,
            data=data,
            headers=headers,
            proxy=self._proxy,
            allow_redirects=False,
        ) as response:
            content = bytearray()
            async for chunk in response.content.iter_any():
                content += chunk
                if len(content) > MAX_REPLY_BYTES:
                    raise not_judged("bad_answer", f"the reply is over {MAX_REPLY_BYTES:,} bytes")
        try:
            body = from_json(content)
        except ValueError:
            body = None
        retry_after = response.headers.get("Retry-After", "")
        return Reply(response.status, body), float(retry_after) if retry_after.isdecimal() else 0
