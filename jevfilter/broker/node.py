"""Connections to one Redis server. It raises redis-py's errors, which store.py translates."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any

from hiredis import pack_command
from redis import asyncio as redis
from redis.exceptions import AskError, ClusterError, RedisError, ResponseError, TryAgainError

from jevfilter.broker.address import Address

ERRORS = (RedisError, OSError)

_SENTINEL_SECONDS = 0.5
_HEARTBEAT_SECONDS = 5
_CALLS_AT_ONCE = 64

Command = Sequence[bytes | str | int | float]
Changed = Callable[[Sequence[bytes] | None], None]

# redis-py's wrapper of this goes through the arguments in Python, twice.
_pack: Callable[[Any], bytes] = pack_command


class Node:
    """The server that an address names, or else the node of its cluster at `place`."""

    def __init__(
        self, address: Address, seconds: float, place: tuple[str, int] | None = None
    ) -> None:
        self._seconds = seconds
        self._pool, self._sentinel = _connections(address, place or address.hosts[0])
        self._turns = asyncio.Semaphore(_CALLS_AT_ONCE)
        self._timeouts = 0
        self._must_check_mode = not address.cluster

    async def call(self, command: Command, blocks: float = 0, *, asking: bool = False) -> Any:
        if blocks:  # It would keep its turn for long.
            return await self._call(command, blocks, asking)
        timeouts = self._timeouts
        async with self._turns:
            if self._timeouts != timeouts:  # An outage began while this call waited.
                raise TimeoutError
            return await self._call(command, 0, asking)

    async def masters(self) -> Sequence["Node"]:
        return [self]

    def stalled(self, key: str) -> float:
        """Only a cluster has other shards to turn to, so only it keeps count."""
        return 0

    async def scan(self, pattern: str) -> AsyncIterator[Sequence[bytes]]:
        cursor = None
        while cursor != b"0":
            cursor, keys = await self.call(("SCAN", cursor or 0, "MATCH", pattern, "COUNT", 2000))
            yield keys

    async def watch(self, prefix: str, changed: Changed, unused_key: str | None = None) -> None:
        async def invalidated(message: Sequence[Any]) -> None:
            changed(message[1])

        async def send(*command: str | int, blocks: float = 0) -> None:
            async with asyncio.timeout(self._seconds + blocks):
                await _send(connection, command)

        async with asyncio.timeout(self._seconds):
            connection = await self._pool.get_connection()
        try:
            connection._parser.set_invalidation_push_handler(invalidated)
            await send("HELLO", 3)
            await send("CLIENT", "TRACKING", "ON", "BCAST", "PREFIX", prefix)
            changed(None)
            # redis-py reads pushes only while it waits for a reply. No such stream exists.
            idle = ("BLOCK", _HEARTBEAT_SECONDS * 1000, "STREAMS", unused_key or prefix, "$")
            while True:
                await send("XREAD", *idle, blocks=_HEARTBEAT_SECONDS)
        finally:
            await connection.disconnect(nowait=True)
            await self._pool.release(connection)

    async def aclose(self) -> None:
        with contextlib.suppress(*ERRORS):
            await self._pool.disconnect()
            if self._sentinel:
                await self._sentinel.aclose()

    async def _call(self, command: Command, blocks: float, asking: bool) -> Any:
        try:
            async with asyncio.timeout(self._seconds + blocks):
                connection = await self._pool.get_connection()
                try:
                    if self._must_check_mode:
                        await self._check_mode(connection)
                    if asking:
                        await _send(connection, ("ASKING",))
                    await connection.send_packed_command(_pack(command))
                    return await connection.read_response()
                except (AskError, TryAgainError):
                    raise
                except ERRORS:
                    await connection.disconnect(nowait=True)  # It may lead to a former master.
                    raise
                finally:
                    await self._pool.release(connection)
        except TimeoutError:
            self._timeouts += 1
            raise

    async def _check_mode(self, connection: Any) -> None:
        """A cluster's node would accept the keys that happen to be its own, and nobody read them.

        Unlike INFO, HELLO is open to every user. A proxy may not know it.
        """
        with contextlib.suppress(ResponseError):
            facts = await _send(connection, ("HELLO", 2))
            if (b"mode", b"cluster") in zip(facts[::2], facts[1::2], strict=False):
                raise ClusterError
        self._must_check_mode = False


async def _send(connection: Any, command: Command) -> Any:
    await connection.send_packed_command(_pack(command))
    return await connection.read_response()


def _connections(address: Address, place: tuple[str, int]) -> tuple[Any, Any]:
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
        host, port = place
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
