"""Sends each command to the master of its key's slot, and follows failovers and reshardings.

redis-py's `RedisCluster` follows ASK for scripts too. Ours use keys that they do not declare, so
on the node that imports a slot they would see only the keys that have arrived, and write beside
those that have not. Here a script waits until its slot has moved. It never starts on the node that
gives the slot away either: its one declared key does not exist, for which that node answers ASK.
Only announce.lua declares a real key, and it uses no other.
"""

import asyncio
import contextlib
import itertools
import random
import time
from collections.abc import Sequence
from typing import Any

from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot
from redis.exceptions import (
    AskError,
    AuthenticationError,
    ClusterDownError,
    MovedError,
    ResponseError,
    TryAgainError,
)

from jevfilter._util.backoff import backoff
from jevfilter.broker.address import Address
from jevfilter.broker.node import ERRORS, Changed, Command, Node

_SCRIPTS = ("EVALSHA", "EVAL")
_REDIRECT_SECONDS = (0.005, 0.1)
_REFRESH_SECONDS = 0.1
"""The least time between two readings of the slots."""

_NEXT_NODE_SECONDS = 0.25
_WATCH_SECONDS = 0.5
_TRUST_SECONDS = 5
"""After this long without a reading, the slots are read again before the next call."""

_Place = tuple[str, int]


class _Member(Node):
    def __init__(self, address: Address, seconds: float, place: _Place) -> None:
        super().__init__(address, seconds, place)
        self.host = place[0]
        self.users = 0
        self.silent_since: float | None = None
        """When the first call was sent that no reply has followed."""

    async def call(self, command: Command, blocks: float = 0, *, asking: bool = False) -> Any:
        if not blocks:
            self.silent_since = self.silent_since or time.monotonic()
        self.users += 1
        try:
            reply = await super().call(command, blocks, asking=asking)
        except ResponseError:
            self.silent_since = None
            raise
        finally:
            self.users -= 1
        self.silent_since = None
        return reply


class Cluster:
    """It repeats a command only if a node has said that it did not run it."""

    def __init__(self, address: Address, seconds: float) -> None:
        self._address = address
        self._seconds = seconds
        self._nodes: dict[_Place, _Member] = {}
        self._known = set(address.hosts)
        self._owners: list[_Member | None] = [None] * REDIS_CLUSTER_HASH_SLOTS
        self._masters: list[_Member] = []
        self._moving_since: dict[int, float] = {}
        self._refreshing: asyncio.Task[None] | None = None
        self._refreshed = -float(_TRUST_SECONDS)

    async def call(self, command: Command, blocks: float = 0) -> Any:
        if (key := _key_of(command)) is None:
            await self._refresh()
            return await self._by_health(self._masters)[0].call(command, blocks)
        slot, is_script = _slot_of(key), command[0] in _SCRIPTS
        if time.monotonic() - self._refreshed > _TRUST_SECONDS or not self._owners[slot]:
            await self._refresh()
        deadline, importer = time.monotonic() + self._seconds, None
        for tries in itertools.count():
            if not (node := importer or self._owners[slot]):
                raise ClusterDownError("no node serves the slot")
            is_asking, importer = importer is not None, None
            try:
                reply = await node.call(command, blocks, asking=is_asking)
            except MovedError as moved:
                self._moving_since.pop(slot, None)
                self._owners[slot] = self._node((moved.host or node.host, moved.port))
                self._start_refresh()
            except AskError as ask:
                if is_script:
                    self._moving_since.setdefault(slot, time.monotonic())
                else:
                    importer = self._node((ask.host or node.host, ask.port))
            except TryAgainError:
                pass
            except ERRORS as error:
                if isinstance(error, ClusterDownError) or not isinstance(error, ResponseError):
                    self._start_refresh()
                raise
            else:
                if is_script:
                    self._moving_since.pop(slot, None)
                return reply
            if time.monotonic() > deadline:
                break
            if tries and not importer:
                await asyncio.sleep(backoff(tries, *_REDIRECT_SECONDS))
        raise TryAgainError(f"slot {slot} is still being moved")

    async def masters(self) -> Sequence[Node]:
        await self._refresh()
        return self._masters

    def stalled(self, key: str) -> float:
        slot, now = _slot_of(key), time.monotonic()
        node = self._owners[slot]
        return now - min((node and node.silent_since) or now, self._moving_since.get(slot, now))

    async def watch(self, prefix: str, changed: Changed) -> None:
        """Watch every master, as they come and go. It fails only if one refuses."""
        watches: dict[_Member, asyncio.Task[None]] = {}
        await self._refresh()
        try:
            while True:
                for node, task in list(watches.items()):
                    if task.done():
                        watches.pop(node).result()
                    elif node not in self._masters:
                        task.cancel()
                        await asyncio.wait([watches.pop(node)])
                for node in set(self._masters).difference(watches):
                    watches[node] = asyncio.create_task(self._watch(node, prefix, changed))
                await asyncio.sleep(_WATCH_SECONDS)
                with contextlib.suppress(*ERRORS):
                    await self._refresh()
        finally:
            await _cancel(list(watches.values()))

    async def aclose(self) -> None:
        await _cancel([self._refreshing] if self._refreshing else [])
        self._refreshing = None
        for node in list(self._nodes.values()):
            await node.aclose()

    async def _watch(self, node: _Member, prefix: str, changed: Changed) -> None:
        tags = (f"{prefix}{{{n}}}" for n in range(16 * REDIS_CLUSTER_HASH_SLOTS))
        own_key = next((key for key in tags if self._owners[_slot_of(key)] is node), None)
        node.users += 1
        try:
            await node.watch(prefix, changed, own_key)
        except ERRORS as error:
            if _is_refusal(error) and not str(error).startswith("UNBLOCKED"):
                raise
            changed(None)
        finally:
            node.users -= 1

    def _node(self, place: _Place) -> _Member:
        if place not in self._nodes:
            self._nodes[place] = _Member(self._address, self._seconds, place)
        return self._nodes[place]

    @staticmethod
    def _by_health(nodes: Sequence[_Member]) -> list[_Member]:
        """Shuffled, so that one node with a stale view is not asked for ever."""
        return sorted(nodes, key=lambda node: (node.silent_since is not None, random.random()))

    async def _refresh(self) -> None:
        await asyncio.shield(self._start_refresh())

    def _start_refresh(self) -> asyncio.Task[None]:
        """Callers share one reading, and its result for a moment."""
        task = self._refreshing
        if not task or (task.done() and time.monotonic() - self._refreshed > _REFRESH_SECONDS):
            self._refreshing = task = asyncio.create_task(self._read_slots())
            task.add_done_callback(lambda done: done.cancelled() or done.exception())
        return task

    async def _read_slots(self) -> None:
        try:
            host, ranges = await self._first_answer()
        finally:
            self._refreshed = time.monotonic()
        owners: list[_Member | None] = [None] * REDIS_CLUSTER_HASH_SLOTS
        known, masters = set(self._address.hosts), set()
        for first, last, *members in ranges:
            # A node that does not know its own address leaves it empty.
            places = [((name or b"").decode() or host, port) for name, port, *_ in members]
            known.update(places)
            masters.add(master := self._node(places[0]))
            owners[first : last + 1] = [master] * (last + 1 - first)
        self._owners, self._masters, self._known = owners, list(masters), known
        gone = [p for p, node in self._nodes.items() if p not in known and not node.users]
        for node in [self._nodes.pop(place) for place in gone]:
            await node.aclose()

    async def _first_answer(self) -> tuple[str, Sequence[Any]]:
        """Ask one node after another, without waiting long for any."""

        async def ask(node: _Member) -> tuple[str, Sequence[Any]]:
            if not (ranges := await node.call(("CLUSTER", "SLOTS"))):
                raise ClusterDownError("no node serves any slot")
            return node.host, ranges

        nodes = self._by_health([self._node(place) for place in self._known])
        tasks: list[asyncio.Task[tuple[str, Sequence[Any]]]] = []
        errors: list[BaseException] = []
        pending: set[asyncio.Task[tuple[str, Sequence[Any]]]] = set()
        try:
            while nodes or pending:
                if nodes:
                    tasks.append(asyncio.create_task(ask(nodes.pop(0))))
                    pending.add(tasks[-1])
                done, pending = await asyncio.wait(
                    pending, timeout=_NEXT_NODE_SECONDS, return_when=asyncio.FIRST_COMPLETED
                )
                for task in done:
                    if not (error := task.exception()):
                        return task.result()
                    errors.append(error)
        finally:
            await _cancel(tasks)
        # A wrong login or certificate says more than that some node is down.
        raise max(errors, key=lambda error: _is_refusal(error) or "CERTIFICATE" in str(error))


async def _cancel(tasks: Sequence[asyncio.Task[Any]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


def _is_refusal(error: BaseException) -> bool:
    """Of the user or the command, as opposed to an outage or a change in the cluster."""
    if isinstance(error, AskError | TryAgainError | ClusterDownError):
        return False
    return isinstance(error, ResponseError | AuthenticationError)


def _key_of(command: Command) -> object:
    match command[0]:
        case "EVALSHA" | "EVAL":
            return command[3]
        case "XREAD":
            return command[command.index("STREAMS") + 1]
        case "PING":
            return None
    return command[1]


def _slot_of(key: object) -> int:
    return key_slot(key if isinstance(key, bytes) else str(key).encode())
