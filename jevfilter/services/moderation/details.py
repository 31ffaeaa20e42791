"""What an application says of an item beside its text: its details, and users' complaints."""

import contextlib
import json
from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar

from pydantic import Field, JsonValue, ValidationError, field_validator

from jevfilter._util.model import Model, is_none
from jevfilter.core.errors import RejectedError

MAX_METADATA_BYTES = 10_000
MAX_NOTE_CHARACTERS = 2000

Name = Annotated[str, Field(pattern=r"^[^\x00-\x1f\x7f]{1,200}$", strict=True)]


class Details(Model):
    """They come back in the item's events."""

    author: Name | None = Field(default=None, exclude_if=is_none)
    """Your id for whoever wrote it."""

    channel: Name | None = Field(default=None, exclude_if=is_none)
    """Where it was posted. A channel may have a policy of its own."""

    link: str | None = Field(default=None, max_length=2000, strict=True, exclude_if=is_none)
    """Where a reviewer can see it in place."""

    metadata: dict[str, JsonValue] | None = Field(default=None, repr=False, exclude_if=is_none)
    """Any JSON object, of up to 10,000 bytes. No judge sees it."""

    language: Name | None = Field(default=None, exclude_if=is_none)
    """For the reviewers' filter, such as `de`. By default it is detected."""

    version: int | None = Field(default=None, ge=1, lt=2**53, strict=True, exclude_if=is_none)
    """Raise it for each edit. An item without one is version 1."""

    @field_validator("author", "channel", "link", "language", mode="before")
    @classmethod
    def _empty_is_none(cls, value: object) -> object:
        return None if value == "" else value

    @field_validator("metadata")
    @classmethod
    def _check_size(cls, metadata: object) -> object:
        if (
            len(json.dumps(metadata, ensure_ascii=False, allow_nan=False).encode())
            > MAX_METADATA_BYTES
        ):
            raise ValueError(f"must be at most {MAX_METADATA_BYTES:,} bytes of JSON")
        return metadata

    def _as_fields(self) -> dict[str, str]:
        """For a stream's entry."""
        values = self.model_dump(include=set(Details.model_fields)).items()
        return {
            k: v if isinstance(v, str) else json.dumps(v, ensure_ascii=False) for k, v in values
        }


M = TypeVar("M", bound=Model)

_NAMES = {name.encode(): name for name in Details.model_fields}


def checked(kind: type[M], values: Mapping[str, Any]) -> M:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
    is_name = problem["type"] == "string_pattern_mismatch"
    said = "must be 1 to 200 characters, with no control characters" if is_name else problem["msg"]
    raise RejectedError("malformed", f"`{problem['loc'][0]}`: {said.removeprefix('Value error, ')}")


def details_in(arguments: Mapping[str, Any]) -> Details | None:
    given = {name: arguments[name] for name in Details.model_fields if arguments[name] is not None}
    return checked(Details, given) if given else None


def from_fields(fields: Mapping[str, str]) -> dict[str, Any]:
    """The inverse of `_as_fields`."""
    own = {name: fields[name] for name in Details.model_fields if name in fields}
    return own | {name: json.loads(own[name]) for name in own.keys() & {"metadata", "version"}}


def read_details(fields: Mapping[bytes, bytes]) -> Details | None:
    """A value that does not fit is left aside: producers were once free to use these names."""
    found: dict[str, Any] = {}
    for key in _NAMES.keys() & fields.keys():
        with contextlib.suppress(ValueError, RecursionError):
            one = from_fields({_NAMES[key]: fields[key].decode()})
            found |= Details.model_validate(one).model_dump()
    return Details.model_validate(found) if found else None


class Complaint(Model):
    """A user's report of an item, or its author's appeal."""

    kind: Literal["report", "appeal"]
    id: Name
    reporter: Name | None = None
    reason: Name | None = None
    note: str = Field(default="", max_length=MAX_NOTE_CHARACTERS, strict=True, repr=False)

    @field_validator("note")
    @classmethod
    def _storable(cls, note: str) -> str:
        return storable(note)

    @classmethod
    def of(cls, **values: Any) -> "Complaint":
        if values["kind"] == "report" and not values.get("reporter"):
            raise RejectedError("malformed", "a report needs a `reporter`")
        return checked(
            cls, {name: value for name, value in values.items() if value not in ("", None)}
        )

    def fields(self) -> list[bytes]:
        given = self.model_dump(exclude_defaults=True)
        return [part.encode() for pair in given.items() for part in pair]


def storable(text: str) -> str:
    """PostgreSQL refuses NUL."""
    return text.replace("\0", "\ufffd")
