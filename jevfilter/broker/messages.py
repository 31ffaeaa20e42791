"""What clients and workers write to Redis. docs/architecture.md describes the keys."""

import contextlib
import functools
from collections.abc import Iterable, Mapping
from typing import Literal
from urllib.parse import quote, unquote

from pydantic import ConfigDict, Field, ValidationError

from jevfilter._util.model import Model
from jevfilter.core.answers import JudgeInfo
from jevfilter.core.questions import Lane

VERSION = 1
"""Of entries, their bodies, replies and workers' metadata."""

LANES: tuple[Lane, ...] = ("interactive", "bulk")
MAX_BODY_BYTES = 8 * 2**20
MAX_TENANT_CHARACTERS = 200

ALONE_AFTER_DEATHS = 2
"""An item that this many workers died holding is next run with nothing beside it."""

BEAT_SECONDS = 0.5
"""How often a worker renews its claims, and a waiting client checks on its items."""


class WorkerInfo(Model):
    """What a worker says of itself."""

    model_config = ConfigDict(extra="ignore")

    version: int = VERSION
    name: str
    state: Literal["starting", "ready", "down", "draining"]
    judge: str

    started: float
    """In seconds since 1970."""

    info: JudgeInfo
    roles: Mapping[str, str] = Field(default_factory=dict)
    """Those of `info`, where older clients would refuse them."""
    queue_bytes: int
    quota_bytes: int
    quotas: Mapping[str, int] = Field(default_factory=dict)
    running: int = 0
    cache_hits: int = 0
    cache_misses: int = 0


def read_workers(texts: Iterable[bytes]) -> list[WorkerInfo]:
    """Leave out what cannot be read, so that a later version's workers are merely not chosen."""
    workers = []
    for text in texts:
        with contextlib.suppress(ValidationError):
            workers.append(WorkerInfo.model_validate_json(text))
    return [worker for worker in workers if worker.version == VERSION]


@functools.lru_cache(64)
def pool_key(model_key: str, fingerprint: str) -> str:
    """A pool is the workers that share a fingerprint. Each has streams of its own."""
    return f"{model_key}:pool:{_escaped(fingerprint)}"


@functools.lru_cache(1024)
def stream_key(pool: str, lane: Lane, tenant: str) -> str:
    return f"{pool}:{lane}:in:{_escaped(tenant)}"


@functools.lru_cache(1024)
def read_stream_key(key: bytes) -> tuple[str, Lane, str]:
    """Give the pool's key, the lane and the tenant."""
    pool, lane, _, tenant = key.decode(errors="replace").rsplit(":", 3)
    try:
        tenant = unquote(tenant, errors="surrogatepass")
    except UnicodeDecodeError:  # No client of ours wrote this.
        tenant = unquote(tenant)
    return pool, "bulk" if lane == "bulk" else "interactive", tenant


def _escaped(name: str) -> str:
    return quote(name, safe="", errors="surrogatepass")
