"""The base of every pydantic model in the package."""

import functools
import weakref
from collections.abc import Callable
from typing import Annotated, TypeVar

from pydantic import BaseModel, ConfigDict, Field

M = TypeVar("M", bound=BaseModel)
T = TypeVar("T")

Probability = Annotated[float, Field(ge=0, le=1, allow_inf_nan=False)]


class Model(BaseModel):
    """Immutable, strict about unknown fields, and silent about users' text in errors."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", hide_input_in_errors=True, use_attribute_docstrings=True
    )


def per_model(compute: Callable[[M], T]) -> Callable[[M], T]:
    """Cache by the model's identity. `cached_property` would be copied into changed copies."""
    values: dict[int, T] = {}

    @functools.wraps(compute)
    def get(model: M) -> T:
        if id(model) not in values:
            values[id(model)] = compute(model)
            weakref.finalize(model, values.pop, id(model), None).atexit = False
        return values[id(model)]

    return get
