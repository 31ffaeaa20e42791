"""A moderation worker's settings, once checked. `ModerationWorker` documents them."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from jevfilter._util.model import Model
from jevfilter.policy import Policy
from jevfilter.services.runtime.loop import RuntimeSettings


def _listed(source: Any) -> Any:
    sources = source if isinstance(source, list | tuple) else () if source is None else [source]
    if not all(isinstance(one, str | os.PathLike | Policy) for one in sources):
        raise ValueError("must be a built-in policy's name, or a file's path, in quotes")
    return sources


Sources = Annotated[tuple[str | Path | Policy, ...], BeforeValidator(_listed)]


class Settings(Model):
    """What each tenant may have its own of."""

    policy: Sources = ("safety",)
    shadow: Sources = ()
    webhook: str | None = Field(default=None, repr=False)
    webhook_secret_variable: str = "JEVFILTER_WEBHOOK_SECRET"
    store_text: bool = Field(default=True, strict=True)
    retention_days: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    sample: float = Field(default=0.01, ge=0, le=1)
    channels: Mapping[str, Sources] = Field(default_factory=dict)
    """Policies in place of `policy`."""


class Limits(RuntimeSettings):
    """What is the same for all tenants."""

    attempts: int = Field(ge=1, le=100)
    timeout: float | None = Field(gt=0, allow_inf_nan=False)
    output_hours: float = Field(gt=0, le=24 * 3650)
    output_mb: float = Field(gt=0, le=2**20)
