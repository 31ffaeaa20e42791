"""Rewrites pydantic's complaints as messages that name the place and the fix."""

import difflib
from collections.abc import Callable, Iterable, Sequence
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

Place = tuple[str, ...]


def suggestion(word: str, known: Iterable[str]) -> str:
    """Offer the nearest known word, or else all of them."""
    choices = list(known)
    close = difflib.get_close_matches(word.lower(), choices, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Use one of: {', '.join(choices)}."


def describe(
    error: ValidationError, model: type[BaseModel], where: Callable[[Place], str] = ".".join
) -> str:
    """Give one line for each problem."""
    lines = []
    for problem in sorted(error.errors(), key=lambda p: p["type"] != "extra_forbidden"):
        place = tuple(map(str, problem["loc"]))
        if problem["type"] == "extra_forbidden":
            message = f"unknown key. {suggestion(place[-1], _keys_at(model, place[:-1]))}"
        elif problem["type"] == "missing":
            message = f"missing. Add a line that sets `{place[-1]}`."
        elif problem["type"] == "tuple_type":
            message = 'must be a list, such as ["a", "b"].'
        elif problem["type"] in {"dict_type", "model_type"}:
            message = f"must be a table, such as [{'.'.join(place)}]."
        else:
            message = problem["msg"].removeprefix("Value error, ").replace("Input should", "must")
            message += "."
        lines.append(f"{where(place)}: {message}".removeprefix(": "))
    return "\n".join(lines)


def _keys_at(model: type[BaseModel], place: Sequence[str]) -> list[str]:
    for key in place:
        if field := model.model_fields.get(key):  # Any other key is an entry's name.
            model = _model_in(field.annotation) or model
    return list(model.model_fields)


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)
