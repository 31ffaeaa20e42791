"""A worker's settings, once checked. `Worker` documents them."""

from collections.abc import Mapping
from typing import Annotated

from pydantic import Field, InstanceOf

from jevfilter.broker.address import Address
from jevfilter.policy import Policy
from jevfilter.policy.rules import FilterRule, ModerationRule
from jevfilter.services.runtime.loop import RuntimeSettings

MB = 2**20

_Size = Annotated[float, Field(gt=0, le=2**20)]


class Settings(RuntimeSettings):
    address: Address
    cache_address: Address
    bulk_share: float = Field(ge=0, le=0.5)
    queue_mb: _Size
    quota_mb: _Size
    quotas: Mapping[str, _Size]
    cache_mb: float = Field(ge=0, le=2**20)
    cache_seconds: float = Field(ge=1, le=365 * 24 * 3600)
    lease: float = Field(ge=1.5, le=3600)
    warm_up: tuple[InstanceOf[FilterRule] | InstanceOf[ModerationRule], ...]
    watch: tuple[Policy, ...]
