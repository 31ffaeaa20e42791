"""Checks on arguments that several public classes take."""

import math
from collections.abc import Iterable
from typing import TypeVar

from jevfilter.core.errors import ConfigError

T = TypeVar("T")


def listed(items: Iterable[T], name: str) -> list[T]:
    """Make a list, refusing a lone string, which would be read letter by letter."""
    if isinstance(items, str):
        raise TypeError(f"`{name}` takes a list, not a single string")
    return list(items)


def checked_timeout(timeout: float | None) -> float | None:
    if timeout is not None and not 0 < timeout < math.inf:
        raise ConfigError(f"timeout: must be a positive number of seconds, not {timeout}.")
    return timeout
