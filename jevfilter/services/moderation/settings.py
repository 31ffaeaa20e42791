"""A moderation worker's settings, once checked. `ModerationWorker` documents them."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from pydantic import Field, field_validator

from jevfilter._util.model import Model
from jevfilter.policy import Policy


class Settings(Model):
    """What each tenant may have its own of."""

    policy: str | Path | Policy = "safety"
    shadow: str | Path | Policy | None = None
    webhook: str | None = Field(default=None, repr=False)
    webhook_secret_variable: str = "JEVFILTER_WEBHOOK_SECRET"
    store_text: bool = Field(default=True, strict=True)
    retention_days: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    sample: float = Field(default=0.01, ge=0, le=1)

    @field_validator("policy", "shadow", mode="before")
    @classmethod
    def _check_source(cls, source: Any) -> Any:
        if source is not None and not isinstance(source, str | os.PathLike | Policy):
            raise ValueError("must be a built-in policy's name, or a file's path, in quotes")
        return source


class Limits(Model):
    """What is the same for all tenants."""

    concurrency: int | None = Field(ge=1, le=1024)
    attempts: int = Field(ge=1, le=100)
    timeout: float | None = Field(gt=0, allow_inf_nan=False)
    lease: float = Field(ge=1, le=3600)
    drain: float = Field(ge=0, allow_inf_nan=False)
    output_hours: float = Field(gt=0, le=24 * 3650)
    metrics_host: str
    metrics_port: int | None = Field(ge=1, le=65535)
