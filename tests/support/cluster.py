"""A real Redis Cluster of our own, which can be resharded and failed over."""

import contextlib
import itertools
import signal
import time

import redis
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from support.processes import free_port, wait_for
from support.queues import installed
from support.redis_server import RedisServer


def slot_of(tag):
    """Of a model's or a tenant's keys."""
    return key_slot(tag.encode())


def ask(node, *words):
    """Give the reply as the protocol has it."""
    return node.client.execute_command("CLUSTER", *words)


class Cluster(contextlib.ExitStack):
    def __init__(
        self, folder, kind, *settings, shards=3, replicas=0, spares=0, timeout=60, client=None
    ):
        """Spares are masters with no slot. A node counts as failed after `timeout` seconds."""
        super().__init__()
        path = installed(kind, "redis-server")
        settings += ("cluster-enabled yes", f"cluster-node-timeout {round(timeout * 1000)}")
        settings += ("repl-diskless-sync-delay 0", "cluster-allow-replica-migration no")
        with contextlib.ExitStack() as stack:
            self.nodes = []
            for _ in range(shards * (1 + replicas) + spares):
                bus = free_port()
                node = RedisServer(folder, *settings, f"cluster-port {bus}", path=path)
                node.bus = bus
                if client:
                    node.client = redis.Redis("127.0.0.1", node.port, protocol=2, **client)
                self.nodes.append(stack.enter_context(node))
                node.id = ask(node, "MYID").decode()
            self._join(self.nodes[:shards], self.nodes[shards : shards * (1 + replicas)])
            self.push(stack.pop_all())
        self.url = "redis+cluster://" + ",".join(f"127.0.0.1:{n.port}" for n in self.nodes[:shards])

    def _join(self, masters, replicas):
        edges = [REDIS_CLUSTER_HASH_SLOTS * n // len(masters) for n in range(len(masters) + 1)]
        for number, node in enumerate(self.nodes):
            ask(node, "SET-CONFIG-EPOCH", number + 1)
        for node, (first, end) in zip(masters, itertools.pairwise(edges), strict=True):
            ask(node, "ADDSLOTSRANGE", first, end - 1)
        for node, other in itertools.combinations(self.nodes, 2):
            ask(node, "MEET", "127.0.0.1", other.port, other.bus)
        ids = [node.id.encode() for node in self.nodes]
        wait_for(lambda: all(id in ask(node, "NODES") for node in self.nodes for id in ids))
        for replica, master in zip(replicas, itertools.cycle(masters)):
            ask(replica, "REPLICATE", master.id)
        self.settle()

    @property
    def alive(self):
        return [node for node in self.nodes if node.process.poll() is None]

    @property
    def masters(self):
        return [node for node in self.alive if node.client.role()[0] == b"master"]

    def settle(self):
        """Wait until every node serves, every replica has its data, and all know of it."""

        def is_settled():
            replicas = [role for node in self.alive if (role := node.client.role())[0] == b"slave"]
            return all(role[3] == b"connected" for role in replicas) and all(
                b"cluster_state:ok" in ask(node, "INFO")
                and ask(node, "NODES").count(b"slave") == len(replicas)
                for node in self.alive
            )

        wait_for(is_settled, 60, "the cluster")

    def owner(self, tag, witness=None):
        slot, ranges = slot_of(tag), ask(witness or self.alive[0], "SLOTS")
        port = next(master[1] for first, last, master, *_ in ranges if first <= slot <= last)
        return next(node for node in self.nodes if node.port == port)

    def tenants(self, each):
        """So many names for each shard, shard by shard."""
        names = [f"tenant-{n}" for n in range(30 * each)]
        owners = [self.owner(name) for name in names]
        return [
            [name for name, owner in zip(names, owners, strict=True) if owner is master][:each]
            for master in self.masters
        ]

    @contextlib.contextmanager
    def moving(self, tag, target=None):
        """Move a slot as redis-cli does. The block runs when about half of its keys have gone."""
        slot, source = slot_of(tag), self.owner(tag)
        masters = self.masters
        target = target or masters[masters.index(source) - 1]

        def move(count):
            if keys := ask(source, "GETKEYSINSLOT", slot, count):
                source.client.migrate("127.0.0.1", target.port, keys, 0, 10_000)
            return keys

        ask(target, "SETSLOT", slot, "IMPORTING", source.id)
        ask(source, "SETSLOT", slot, "MIGRATING", target.id)
        move(ask(source, "COUNTKEYSINSLOT", slot) // 2)
        yield source, target
        while move(1):
            pass
        for node in dict.fromkeys([target, source, *masters]):
            ask(node, "SETSLOT", slot, "NODE", target.id)
        wait_for(lambda: self.owner(tag) is target, what="the slot's new owner")

    def kill_master(self, tag, how):
        """Wait for its replica to take over, and give the dead one.

        A `silent` one keeps its connections open until then, as when a machine is cut off. One
        that is `ahead` of its replica takes its last half second of writes with it.
        """
        dead = self.owner(tag)
        others = [node for node in self.alive if node is not dead]
        if how == "ahead":
            (replica,) = [node for node in others if node.client.role()[2] == dead.port]
            replica.client.config_set("masterauth", "so that it cannot reconnect")
            dead.client.client_kill_filter(_type="replica")
            time.sleep(0.5)
        dead.process.send_signal(signal.SIGSTOP if how == "silent" else signal.SIGKILL)
        wait_for(lambda: self.owner(tag, others[0]) is not dead, 60, "a failover")
        dead.kill()
        for node in others:
            node.client.config_set("masterauth", "")
        self.settle()
        return dead
