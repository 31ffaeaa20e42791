"""Turns LangChain's messages, blocks and states into text, and notes what could not be read."""

import dataclasses
import json
from collections.abc import Iterable, Mapping, Sequence, Set
from enum import Enum
from typing import Any, NamedTuple

from langchain_core.documents import Document
from langchain_core.documents.base import Blob
from langchain_core.messages import BaseMessage, FunctionMessage, ToolMessage
from langchain_core.prompt_values import PromptValue
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from langchain_jevfilter._blocks import (
    ARGUMENT_KEYS,
    BODY_KEYS,
    TEXT_TYPES,
    Block,
    Mode,
    is_empty,
    is_token,
    snake_case,
)
from langchain_jevfilter._encoded import decoded, image_in, is_data_url, looks_like_base64

MAX_DEPTH = 50

_ATTACHMENT = "it holds an image, a sound or a file"
_OBJECT = "it holds an object that is not text"
_TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep"
_UNSENT_FIELDS = {
    "id",
    "tool_call_id",
    "artifact",
    "response_metadata",
    "usage_metadata",
    "chunk_position",
}
"""A message's fields that are for the application, and are no part of what is said."""


class _Read(NamedTuple):
    text: str
    value: Any
    """With the replacements made. The same object if there were none."""


class _Place(NamedTuple):
    mode: Mode
    key: str = ""
    block: Block | None = None


_DATA = _Place(Mode.DATA)


class Content:
    """All the text in a value, and whether it holds anything else. It never raises.

    With `roles`, each message is introduced by its speaker. Redaction makes the same walk with
    `replacements`, so it changes exactly the strings that are judged.

    Attributes:
        text: What to show the judge.
        unreadable: Why that is not all of it, or `None`.
        images: The pictures that came as bytes, which a judge may be able to see.
        beyond_images: Why the text and those together are not all of it, or `None`.
        strings: Each string that was read, decoded.
        value: The value, or a copy of it where a string had a replacement.
    """

    def __init__(
        self, value: Any, *, roles: bool = False, replacements: Mapping[str, str] | None = None
    ) -> None:
        self.unreadable: str | None = None
        self.images: list[bytes] = []
        self.beyond_images: str | None = None
        self.strings: list[str] = []
        self._roles, self._replacements = roles, replacements or {}
        self._ancestors: list[int] = []
        self._calls: set[str] = set()
        self._bodies = 0
        self.text, self.value = self._read(value, _Place(Mode.MIXED))

    def _read(self, value: Any, place: _Place) -> _Read:
        if len(self._ancestors) > MAX_DEPTH or id(value) in self._ancestors:
            return self._unread(value, _TOO_DEEP)
        self._ancestors.append(id(value))
        try:
            return self._by_type(value, place)
        except Exception:  # A caller's object can raise anything while it is looked into.
            return self._unread(value, _OBJECT)
        finally:
            self._ancestors.pop()

    def _by_type(self, value: Any, place: _Place) -> _Read:
        mode = place.mode
        if mode is Mode.PAYLOAD:
            return self._payload(value, place.block.media_types if place.block else ())
        if isinstance(value, Enum):
            return _Read(self._read(value.value, place).text, value)
        if isinstance(value, str):
            return self._string(value, place)
        if value is None or isinstance(value, int | float):
            is_data = mode in {Mode.DATA, Mode.MIXED, Mode.RESULT}
            return _Read(json.dumps(value) if is_data else "", value)
        if isinstance(value, bytes | bytearray | memoryview | Blob):
            return _Read("", value) if mode is Mode.METADATA else self._unread(value, _ATTACHMENT)
        if isinstance(value, Mapping):
            return self._mapping(value, place)
        if isinstance(value, Sequence | Set):
            items = [self._read(item, place) for item in value]
            is_same = all(item.value is old for item, old in zip(items, value, strict=True))
            return _Read(_lines(items), value if is_same else [item.value for item in items])
        return self._object(value, place)

    def _object(self, value: Any, place: _Place) -> _Read:
        if isinstance(value, PromptValue):
            return _Read(self._read(value.to_messages(), place).text, value)
        if isinstance(value, BaseMessage):
            return self._message(value)
        if isinstance(value, Document):
            text, page = self._string(value.page_content, _Place(Mode.CONTENT))
            return _Read(text, _updated(value, {"page_content": page}))
        if isinstance(value, BaseModel):
            text, fields = self._mapping(dict(value), place)
            return _Read(text, _updated(value, fields))
        if dataclasses.is_dataclass(value):
            plain: Any = {f.name: getattr(value, f.name) for f in dataclasses.fields(value)}
        elif isinstance(value, Iterable):  # Reading a stream would use it up.
            return self._unread(value, _OBJECT)
        else:
            plain = to_jsonable_python(value)  # Dates, ids, paths and the like. Others raise.
        text, changed = self._read(plain, place)
        return _Read(text, value if changed is plain else changed)

    def _message(self, message: BaseMessage) -> _Read:
        self._calls = set()
        is_result = isinstance(message, ToolMessage | FunctionMessage)
        content = self._read(message.content, _Place(Mode.RESULT if is_result else Mode.CONTENT))
        if "parsed" in message.additional_kwargs:  # OpenAI's copy of a structured reply.
            self._calls.add(self._arguments(_plain_text(message)).text)
        others = {k: v for k, v in message if k != "content" and k not in _UNSENT_FIELDS}
        rest = self._read(others, _Place(Mode.FIELD))
        text = (f"{message.type}: " if self._roles else "") + _lines([content, rest])
        return _Read(text, _updated(message, rest.value | {"content": content.value}))

    def _mapping(self, mapping: Mapping[Any, Any], place: _Place) -> _Read:
        mode = place.mode
        if mode in {Mode.DATA, Mode.METADATA}:
            return self._data(mapping, mode)
        block = Block(mapping, mode, place.key, place.block)
        if mode in {Mode.MIXED, Mode.RESULT} and not block.is_recognised:
            return self._data(mapping, mode if mode is Mode.MIXED else Mode.DATA)
        bodies, images, fields = self._bodies, len(self.images), {}
        for key, value in mapping.items():
            fields[key] = self._field(block, mapping, key, value)
        text = _lines(fields.values())
        has_no_body = block.is_attachment and self._bodies == bodies
        is_unread = has_no_body or block.is_never_text or (block.is_reference and not text)
        if is_unread and len(self.images) == images:
            self._unread(mapping, _ATTACHMENT)
        return _Read(text, _rebuilt(mapping, fields))

    def _field(self, block: Block, mapping: Mapping[Any, Any], key: Any, value: Any) -> _Read:
        name, label = snake_case(key), self._read(key, _Place(Mode.METADATA))
        if name in ARGUMENT_KEYS or name == "parsed":
            read = self._call(mapping, name, value)
        else:
            mode = block.mode_of(name, value)
            place = _Place(mode, name, block)
            read = _Read("", value) if is_empty(value) else self._read(value, place)
            is_body = name in BODY_KEYS or mode in {Mode.CONTENT, Mode.PAYLOAD}
            is_empty_text = mode is Mode.CONTENT and isinstance(value, str) and not value
            if (is_body and read.text) or is_empty_text:
                self._bodies += 1
        return _Read(_lines([label, read]), read.value)

    def _call(self, call: Mapping[Any, Any], key: str, arguments: Any) -> _Read:
        """Providers repeat a call in the content and in `additional_kwargs`. It is read once."""
        text, arguments = self._arguments(arguments)
        if not text and call.get("partial_json"):  # Anthropic streams there, beside an empty input.
            return _Read("", arguments)
        if key != "parsed" and isinstance(name := call.get("name"), str):
            text = f"{name}: {text}"
        is_repeat = text in self._calls
        self._calls.add(text)
        return _Read("" if is_repeat else text, arguments)

    def _arguments(self, arguments: Any) -> _Read:
        data = _from_json(arguments) if isinstance(arguments, str) else None
        if data is None:
            return _Read("", None) if arguments is None else self._read(arguments, _DATA)
        text, changed = self._read(data, _DATA)
        is_same = changed is data
        return _Read(text, arguments if is_same else json.dumps(changed, ensure_ascii=False))

    def _data(self, mapping: Mapping[Any, Any], mode: Mode) -> _Read:
        is_turn = mode is Mode.MIXED and mapping.get("role") in ("user", "assistant", "system")
        fields = {}
        for key, value in mapping.items():
            label = self._read(key, _Place(mode)).text
            own = Mode.CONTENT if is_turn and key == "content" else mode
            text, changed = self._read(value, _Place(own))
            fields[key] = _Read(f"{label}: {text}" if label else text, changed)
        return _Read(_lines(fields.values()), _rebuilt(mapping, fields))

    def _string(self, value: str, place: _Place) -> _Read:
        if is_data_url(value):
            return self._payload(value, ())
        if place.mode is Mode.METADATA and is_token(value):
            return _Read("", value)
        if place.mode is Mode.FIELD and looks_like_base64(value):
            return self._unread(value, _ATTACHMENT)
        self.strings.append(value)
        return _Read(value, self._replacements.get(value, value))

    def _payload(self, value: Any, media_types: Sequence[str]) -> _Read:
        if (found := decoded(value, media_types)) is None:
            if not (image := image_in(value)):
                return self._unread(value, _ATTACHMENT)
            self.images.append(image)
            self.unreadable = self.unreadable or _ATTACHMENT
            return _Read("", value)
        self.strings.append(found.text)
        new = self._replacements.get(found.text)
        return _Read(found.text, value if new is None else found.encode(new))

    def _unread(self, value: Any, why: str) -> _Read:
        self.unreadable, self.beyond_images = self.unreadable or why, self.beyond_images or why
        return _Read("", value)


def _lines(parts: Iterable[_Read]) -> str:
    return "\n".join(part.text for part in parts if part.text)


def _rebuilt(mapping: Mapping[Any, Any], fields: Mapping[Any, _Read]) -> Mapping[Any, Any]:
    is_same = all(read.value is mapping[key] for key, read in fields.items())
    return mapping if is_same else {key: read.value for key, read in fields.items()}


def _updated(model: BaseModel, fields: Mapping[str, Any]) -> BaseModel:
    old = dict(model)
    changed = {name: value for name, value in fields.items() if value is not old[name]}
    return model.model_copy(update=changed) if changed else model


def _from_json(text: str) -> dict[str, Any] | None:
    """`None` unless it is an object, with no repeated key that would hide a value."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            raise ValueError("a key is repeated")
        return found

    try:
        data = json.loads(text, object_pairs_hook=unique)
    except (ValueError, RecursionError):
        return None
    return data if isinstance(data, dict) else None


def _plain_text(message: BaseMessage) -> str:
    parts = []
    for block in [message.content] if isinstance(message.content, str) else message.content:
        if isinstance(block, dict) and block.get("type") == "non_standard":
            block = block.get("value", "")
        if isinstance(block, dict) and block.get("type") in (None, *TEXT_TYPES):
            block = block.get("text", "")
        if isinstance(block, str):
            parts.append(block)
    return "".join(parts)


def main_text(value: Any) -> str:
    """A question or an answer, without reasoning and attachments unless there is nothing else."""
    return (_plain_text(value) if isinstance(value, BaseMessage) else "") or Content(value).text


def text_only(value: Any) -> str:
    """Read a state or an instruction, refusing what is not text."""
    content = Content(value, roles=True)
    if content.unreadable:
        raise ValueError(f"jevfilter reads only text, and {content.unreadable}")
    return content.text
