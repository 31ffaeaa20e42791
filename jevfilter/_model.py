"""The base of every pydantic model in the package."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

Probability = Annotated[float, Field(ge=0, le=1, allow_inf_nan=False)]


class Model(BaseModel):
    """Immutable, strict about unknown fields, and silent about users' text in errors."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", hide_input_in_errors=True, use_attribute_docstrings=True
    )


def _derived(compute: Callable[[Any], Any]) -> property:
    """A property that is worked out once. `cached_property` would be copied into changed copies."""
    values: dict[int, Any] = {}

    @functools.wraps(compute)
    def get(model: Any) -> Any:
        if id(model) not in values:
            values[id(model)] = compute(model)
            weakref.finalize(model, values.pop, id(model), None).atexit = False
        return values[id(model)]

    return property(get)


if TYPE_CHECKING:
    derived = property
else:
    derived = _derived
