"""A worker's settings, once checked. `Worker` documents them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated

from pydantic import Field

from jevfilter._util.model import Model
from jevfilter.broker.address import Address
from jevfilter.core.questions import Request
from jevfilter.policy import Policy

MB = 2**20

_Size = Annotated[float, Field(gt=0, le=2**20)]


class Settings(Model):
    address: Address
    cache_address: Address
    concurrency: int | None = Field(ge=1, le=4096)
    bulk_share: float = Field(ge=0, le=0.5)
    queue_mb: _Size
    quota_mb: _Size
    quotas: Mapping[str, _Size]
    cache_mb: float = Field(ge=0, le=2**20)
    cache_seconds: float = Field(ge=1, le=365 * 24 * 3600)
    lease: float = Field(ge=1.5, le=3600)
    drain: float = Field(ge=0, allow_inf_nan=False)
    warm_up: tuple[Request, ...]
    watch: tuple[Policy, ...]
    metrics_host: str
    metrics_port: int | None = Field(ge=1, le=65535)
