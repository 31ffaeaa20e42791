"""The base of every pydantic model in the package."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field

M = TypeVar("M", bound=BaseModel)

Probability = Annotated[float, Field(ge=0, le=1, allow_inf_nan=False)]


class Model(BaseModel):
    """Immutable, strict about unknown fields, and silent about users' text in errors."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", hide_input_in_errors=True, use_attribute_docstrings=True
    )


def trusted(kind: type[M], fields: dict[str, Any]) -> M:
    """Make a model from all its fields, known to be valid, for what is made once for each text.

    It takes a third of the time of validating, which `model_construct` does not.
    """
    model = object.__new__(kind)
    _set_fields(model, fields)
    _set_given(model, set(fields))
    _set_extra(model, None)
    _set_private(model, None)
    return model


_set_fields, _set_given, _set_extra, _set_private = (
    vars(BaseModel)[slot].__set__
    for slot in (
        "__dict__",
        "__pydantic_fields_set__",
        "__pydantic_extra__",
        "__pydantic_private__",
    )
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
