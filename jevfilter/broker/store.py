"""Connections to Redis, and its scripts. redis-py's errors become ours here, and nowhere else."""

import asyncio
import contextlib
import functools
import hashlib
import re
from collections.abc import Callable, Coroutine, Mapping, Sequence
from importlib.resources import files
from typing import TYPE_CHECKING, Any, TypeVar

from jevfilter.broker import messages
from jevfilter.broker.address import Address
from jevfilter.core.errors import ConfigError, JevFilterError, not_judged

if TYPE_CHECKING:
    from jevfilter.broker.node import Node

CALL_SECONDS = 2.0
_REFUSED = re.compile("ACL failure|user executing the script")
_TOO_OLD = re.compile("compiling script|unknown command")

T = TypeVar("T")
Argument = bytes | str | int | float
Entry = tuple[bytes, list[bytes]]


class Store:
    """One event loop's connections to one Redis, or to one cluster.

    A call raises `NotJudgedError` for an outage and `ConfigError` for a wrong set-up. It is never
    repeated here: it may have taken effect, and only the caller knows what follows from that.
    """

    def __init__(self, address: Address, seconds: float = CALL_SECONDS) -> None:
        from jevfilter.broker.cluster import Cluster
        from jevfilter.broker.node import ERRORS, Node

        self.address = address
        self._key = address.key
        self._errors = ERRORS
        self._spawned: set[asyncio.Task[Any]] = set()
        self._servers = Cluster(address, seconds) if address.cluster else Node(address, seconds)

    async def call(self, *command: Argument, blocks: float = 0) -> Any:
        """Run a command, and give its reply as the protocol has it."""
        try:
            return await self._servers.call(command, blocks)
        except self._errors as error:
            raise _translated(error, self.address) from None

    async def watch(self, prefix: str, changed: Callable[[Sequence[bytes] | None], None]) -> None:
        """Report the keys under a prefix as they are written, until the connection fails.

        `None` stands for any key: at the start, and after a flush. This is Redis's client
        tracking, which unlike keyspace events needs nothing of the server's configuration.
        """
        try:
            await self._servers.watch(prefix, changed)
        except self._errors as error:
            raise _translated(error, self.address) from None

    async def scan(self, pattern: str, found: Callable[[Sequence[bytes]], None]) -> None:
        """Report keys a page at a time. Each master is searched to its end, even if one fails."""

        async def search(master: "Node") -> None:
            async for keys in master.scan(pattern):
                found(keys)

        try:
            searches = map(search, await self._servers.masters())
            for error in await asyncio.gather(*searches, return_exceptions=True):
                if error:
                    raise error
        except self._errors as error:
            raise _translated(error, self.address) from None

    def stalled(self, key: str) -> float:
        """For how many seconds a cluster's shard has not answered, or the key's slot has moved."""
        return self._servers.stalled(key)

    def spawn(self, call: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Start a call that goes on if its caller stops waiting, until the store is closed."""
        self._spawned.add(task := asyncio.create_task(call))
        task.add_done_callback(self._spawned.discard)
        task.add_done_callback(lambda done: done.cancelled() or done.exception())
        return task

    async def wait(self, calls: Mapping[str, asyncio.Task[T]], seconds: float) -> None:
        """Wait for calls, each given by its key, but not for a shard that is stalled that long."""
        left = {call: seconds - self.stalled(key) for key, call in calls.items()}
        if hopeful := [call for call, own in left.items() if own > 0]:
            await asyncio.wait(hopeful, timeout=max(left.values()))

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

    async def facts(self, section: str) -> list[dict[str, str]]:
        """A section of INFO from each master that gives it: a user may not be allowed it."""

        async def ask(master: "Node") -> dict[str, str]:
            lines = (await master.call(("INFO", section))).decode().splitlines()
            return dict(line.split(":", 1) for line in lines if ":" in line)

        with contextlib.suppress(*self._errors):
            asked = map(ask, await self._servers.masters())
            replies = await asyncio.gather(*asked, return_exceptions=True)
            return [reply for reply in replies if isinstance(reply, dict)]
        return []

    async def aclose(self) -> None:
        for task in self._spawned:
            task.cancel()
        await asyncio.gather(*self._spawned, return_exceptions=True)
        await self._servers.aclose()


class _UnknownScriptError(Exception):
    pass


@functools.cache
def _script(package: str, name: str) -> tuple[str, str]:
    folder = files(package) / "lua"
    flags, _, body = (folder / f"{name}.lua").read_text("utf-8").partition("\n")
    constants = f"local VERSION, ALONE = '{messages.VERSION}', {messages.ALONE_AFTER_DEATHS}"
    source = "\n".join([flags, constants, (folder / "common.lua").read_text("utf-8"), body])
    return source, hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest()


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
    is_from_cluster = "in cluster mode" in said or isinstance(
        error, exceptions.AskError | exceptions.ClusterError | exceptions.ClusterCrossSlotError
    )
    if is_from_cluster and not address.cluster:
        fixed = address.model_copy(update={"cluster": True, "service": None, "db": 0})
        return ConfigError(f"{server} is part of a cluster. Write its URL as {fixed.name()}")
    if "cluster support disabled" in said:
        return ConfigError(f"{server} is not a cluster. Leave +cluster out of its URL.")
    if isinstance(error, exceptions.TryAgainError | exceptions.ClusterDownError):
        return not_judged("unavailable", f"the cluster at {address.place} is not ready: {said}")
    if not isinstance(error, exceptions.ResponseError):
        return not_judged("unavailable", f"cannot reach {server}")
    if isinstance(error, exceptions.NoPermissionError) or _REFUSED.search(said):
        return ConfigError(f"{server} does not allow this user a command or a key: {said}")
    if _TOO_OLD.search(said):
        return ConfigError(f"{server} must be Redis 7.0 or later, or Valkey. It said: {said}")
    if "DB index" in said:
        return ConfigError(f"{server} has no database {address.db}.")
    is_lasting = re.search("WRONGTYPE|user_script", said)
    return not_judged("error" if is_lasting else "unavailable", f"{server} said: {said}")
