"""The base of every pydantic model in the package."""

import functools
import weakref
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field

M = TypeVar("M", bound=BaseModel)
T = TypeVar("T")

Probability = Annotated[float, Field(ge=0, le=1, allow_inf_nan=False)]


class Model(BaseModel):
    """Immutable, strict about unknown fields, and silent about users' text in errors."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", hide_input_in_errors=True, use_attribute_docstrings=True
    )


def is_none(value: object) -> bool:
    """For `exclude_if`: a field that older readers lack is written only where it is set."""
    return value is None


def is_empty(value: object) -> bool:
    return not value


def trusted(kind: type[M], fields: dict[str, Any]) -> M:
    """Make a model from all its fields, known to be valid. It is for what is made for each text.

    Validating these, or `model_construct`, costs the services over 5% (docs/benchmarks.md).
    """
    model = object.__new__(kind)
    _set_fields(model, fields)
    _set_given(model, _given.get(kind) or _given.setdefault(kind, set(fields)))
    _set_extra(model, None)
    _set_private(model, None)
    return model


_given: dict[type, set[str]] = {}
"""Instances share it: they are frozen, and a copy gets its own."""
_set_fields, _set_given, _set_extra, _set_private = (
    vars(BaseModel)[slot].__set__ for slot in BaseModel.__slots__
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
