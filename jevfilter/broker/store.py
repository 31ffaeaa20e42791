"""Connections to Redis, and its scripts. redis-py's errors become ours here, and nowhere else."""

import asyncio
import contextlib
import functools
import hashlib
import re
from collections.abc import Callable, Sequence
from importlib.resources import files
from typing import Any

from jevfilter.broker import messages
from jevfilter.broker.address import Address
from jevfilter.core.answers import NotJudged
from jevfilter.core.errors import ConfigError, JevFilterError, NotJudgedError, not_judged

CALL_SECONDS = 2.0
_SENTINEL_SECONDS = 0.5
_HEARTBEAT_SECONDS = 5
_CALLS_AT_ONCE = 64
_REFUSED = re.compile("ACL failure|user executing the script")
_TOO_OLD = re.compile("compiling script|unknown command")

Argument = bytes | str | int | float
Entry = tuple[bytes, list[bytes]]


class Store:
    """One event loop's connections to one Redis.

    A call raises `NotJudgedError` for an outage and `ConfigError` for a wrong set-up. It is never
    repeated here: it may have taken effect, and only the caller knows what follows from that.
    """

    def __init__(self, address: Address, seconds: float = CALL_SECONDS) -> None:
        from hiredis import pack_command
        from redis.exceptions import RedisError

        self.address = address
        self._seconds = seconds
        self._key = address.key
        # redis-py's wrapper of this goes through the arguments in Python, twice.
        self._pack: Callable[[Any], bytes] = pack_command
        self._errors = (RedisError, OSError)
        self._pool, self._sentinel = _connections(address)
        self._turns = asyncio.Semaphore(_CALLS_AT_ONCE)
        self._outage: NotJudged | None = None

    async def call(self, *command: Argument, blocks: float = 0) -> Any:
        """Run a command, and give its reply as the protocol has it."""
        if blocks:  # It would keep its turn for long.
            return await self._call(command, blocks)
        outage = self._outage
        async with self._turns:
            if self._outage and self._outage is not outage:  # It began while this call waited.
                raise NotJudgedError(self._outage)
            return await self._call(command, 0)

    async def watch(self, prefix: str, changed: Callable[[Sequence[bytes] | None], None]) -> None:
        """Report the keys under a prefix as they are written, until the connection fails.

        `None` stands for any key: at the start, and after a flush. This is Redis's client
        tracking, which unlike keyspace events needs nothing of the server's configuration.
        """

        async def invalidated(message: Sequence[Any]) -> None:
            changed(message[1])

        try:
            async with asyncio.timeout(self._seconds):
                connection = await self._pool.get_connection()
            try:
                connection._parser.set_invalidation_push_handler(invalidated)
                await self._send(connection, ("HELLO", 3))
                await self._send(
                    connection, ("CLIENT", "TRACKING", "ON", "BCAST", "PREFIX", prefix)
                )
                changed(None)
                # redis-py reads pushes only while it waits for a reply. No such stream exists.
                idle = ("XREAD", "BLOCK", _HEARTBEAT_SECONDS * 1000, "STREAMS", prefix, "$")
                while True:
                    await self._send(connection, idle, _HEARTBEAT_SECONDS)
            finally:
                await connection.disconnect(nowait=True)
                await self._pool.release(connection)
        except self._errors as error:
            raise _translated(error, self.address) from None

    async def _call(self, command: Sequence[Argument], blocks: float) -> Any:
        try:
            async with asyncio.timeout(self._seconds + blocks):
                connection = await self._pool.get_connection()
                try:
                    await connection.send_packed_command(self._pack(command))
                    return await connection.read_response()
                except self._errors:
                    await connection.disconnect(nowait=True)  # It may lead to a former master.
                    raise
                finally:
                    await self._pool.release(connection)
        except self._errors as error:
            ours = _translated(error, self.address)
            if isinstance(error, TimeoutError) and isinstance(ours, NotJudgedError):
                self._outage = ours.outcome
            raise ours from None

    async def _send(self, connection: Any, command: Sequence[Argument], blocks: float = 0) -> None:
        async with asyncio.timeout(self._seconds + blocks):
            await connection.send_packed_command(self._pack(command))
            await connection.read_response()

    async def run(
        self, script: str, *arguments: Argument, key: str | None = None, package: str | None = None
    ) -> Any:
        """Run a package's `lua/<script>.lua`: by default this one's, on this model's keys."""
        source, digest = _script(package or __package__, script)
        try:
            return await self.call("EVALSHA", digest, 1, key or self._key, *arguments)
        except _UnknownScriptError:
            return await self.call("EVAL", source, 1, key or self._key, *arguments)

    async def read(self, stream: str, after: bytes, seconds: float) -> Sequence[Entry]:
        """Give a stream's entries after a position, waiting that long for the first."""
        block = ("BLOCK", max(1, round(seconds * 1000))) if seconds else ()
        found = await self.call("XREAD", *block, "STREAMS", stream, after, blocks=seconds)
        return found[0][1] if found else ()

    async def models(self) -> list[str]:
        """The models that workers have served lately."""
        names = await self.call("ZRANGE", self.address.models_key, 0, -1)
        return [name.decode(errors="replace") for name in names]

    async def facts(self, section: str) -> dict[str, str]:
        """A section of INFO, or nothing: a user may not be allowed it."""
        with contextlib.suppress(JevFilterError):
            lines = (await self.call("INFO", section)).decode().splitlines()
            return dict(line.split(":", 1) for line in lines if ":" in line)
        return {}

    async def aclose(self) -> None:
        with contextlib.suppress(*self._errors):
            await self._pool.disconnect()
            if self._sentinel:
                await self._sentinel.aclose()


class _UnknownScriptError(Exception):
    pass


@functools.cache
def _script(package: str, name: str) -> tuple[str, str]:
    folder = files(package) / "lua"
    flags, _, body = (folder / f"{name}.lua").read_text("utf-8").partition("\n")
    constants = f"local VERSION, ALONE = '{messages.VERSION}', {messages.ALONE_AFTER_DEATHS}"
    source = "\n".join([flags, constants, (folder / "common.lua").read_text("utf-8"), body])
    return source, hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest()


def _connections(address: Address) -> tuple[Any, Any]:
    from redis import asyncio as redis

    tls = {
        name: str(path)
        for name in ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
        if (path := getattr(address, name))
    }
    options: dict[str, Any] = tls | {
        "db": address.db,
        "username": address.username,
        "password": address.password,
        "max_connections": 2**31,  # At its limit the pool raises, where `call` waits.
        "protocol": 2,  # Its replies have one shape on every server.
        "socket_timeout": None,  # `call` has the timer, which allows for blocking reads.
    }
    if not address.service:
        ((host, port),) = address.hosts
        kind = redis.SSLConnection if address.tls else redis.Connection
        return redis.ConnectionPool(connection_class=kind, host=host, port=port, **options), None
    sentinel = redis.Sentinel(
        address.hosts,
        sentinel_kwargs={
            "username": address.sentinel_username,
            "password": address.sentinel_password,
            "socket_timeout": _SENTINEL_SECONDS,
            "socket_connect_timeout": _SENTINEL_SECONDS,
            "ssl": address.tls,
            **tls,
        },
    )
    master = sentinel.master_for(address.service, ssl=address.tls, **options)
    return master.connection_pool, sentinel


def _translated(error: Exception, address: Address) -> JevFilterError | _UnknownScriptError:
    from redis import exceptions

    if isinstance(error, exceptions.NoScriptError):
        return _UnknownScriptError()
    # Only this far: after it Redis quotes arguments, which may be a password or a user's text.
    said = str(error).partition(", with args")[0][:1000]
    server = f"Redis at {address.place}"
    if isinstance(error, exceptions.AuthenticationError):
        return ConfigError(
            f"{server} refused the login. Check the user and the password, in the URL or in "
            "JEVFILTER_REDIS_PASSWORD."
        )
    # What went wrong with a sentinel comes only as text.
    if "AuthenticationError" in str(error):
        return ConfigError(f"the sentinel at {address.place} refused `sentinel_password`.")
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        return ConfigError(f"the certificate of {server} is not trusted. Add ssl_ca_certs=FILE.")
    if isinstance(error, exceptions.OutOfMemoryError):
        return not_judged("overloaded", f"{server} is out of memory")
    if said.startswith("No master found"):
        return not_judged(
            "unavailable", f"no sentinel at {address.place} names {address.service!r}"
        )
    if not isinstance(error, exceptions.ResponseError):
        return not_judged("unavailable", f"cannot reach {server}")
    if isinstance(error, exceptions.NoPermissionError) or _REFUSED.search(said):
        return ConfigError(f"{server} does not allow this user a command or a key: {said}")
    if isinstance(error, exceptions.AskError | exceptions.ClusterError) or _TOO_OLD.search(said):
        return ConfigError(f"{server} must be Redis 7.0 or Valkey, and no cluster. It said: {said}")
    if "DB index" in said:
        return ConfigError(f"{server} has no database {address.db}.")
    is_lasting = re.search("WRONGTYPE|user_script", said)
    return not_judged("error" if is_lasting else "unavailable", f"{server} said: {said}")
