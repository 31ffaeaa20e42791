"""Turns LangChain's messages, blocks and states into text, leaving nothing out."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.documents import Document
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.prompt_values import PromptValue
from pydantic import BaseModel

MAX_DEPTH = 50

_MEDIA = {"image", "image_url", "input_image", "audio", "input_audio", "video", "file", "media"}
_MEDIA_SOURCES = {"url", "base64", "data", "file_id", "source", "file_uri", "mime_type", *_MEDIA}
_DATA_KEYS = {"args", "arguments", "input", "json"}  # Of the blocks for tool calls and results.


class Content:
    """The text of a value, and whether it also holds media, which no judge here can read.

    With `roles`, each message is introduced by its speaker.
    """

    def __init__(self, value: Any, *, roles: bool = False) -> None:
        self.has_media = False
        self._roles = roles
        self.text = self._read(value, 0)

    def _read(self, value: Any, depth: int, is_data: bool = False) -> str:
        """Data, such as a tool call's arguments, is never a content block, whatever its `type`."""
        if depth > MAX_DEPTH:
            raise ValueError(f"the content is nested more than {MAX_DEPTH} levels deep")
        if isinstance(value, str):
            return value
        if isinstance(value, Document):
            return value.page_content
        if isinstance(value, PromptValue):
            return self._read(value.to_messages(), depth + 1)
        if isinstance(value, BaseMessage):
            calls: list[Any] = []
            if isinstance(value, AIMessage):
                calls = [*value.tool_calls, *value.invalid_tool_calls]
            parts = [self._read(value.content, depth + 1, is_data)]
            parts += [self._read({call["name"]: call["args"]}, depth + 1, True) for call in calls]
            return (f"{value.type}: " if self._roles else "") + "\n".join(filter(None, parts))
        if isinstance(value, BaseModel):
            return self._read(value.model_dump(mode="json"), depth + 1, is_data)
        if isinstance(value, Mapping):
            return self._read_mapping(value, depth + 1, is_data)
        if isinstance(value, Sequence) and not isinstance(value, bytes):
            return "\n".join(filter(None, (self._read(item, depth + 1, is_data) for item in value)))
        if value is None or isinstance(value, int | float):
            return json.dumps(value)
        raise TypeError(f"cannot read a {type(value).__name__} as text")

    def _read_mapping(self, value: Mapping[Any, Any], depth: int, is_data: bool) -> str:
        kind = None if is_data else value.get("type")
        if kind == "text" and "text" in value and value.keys() <= {"type", "text", "id", "index"}:
            return self._read(value["text"], depth)
        is_media = isinstance(kind, str) and kind in _MEDIA and _MEDIA_SOURCES & value.keys()
        if is_media or (kind == "text-plain" and "text" not in value):
            self.has_media = True
            return ""
        data = _DATA_KEYS if isinstance(kind, str) else ()
        lines = ((k, self._read(item, depth, is_data or k in data)) for k, item in value.items())
        return "\n".join(f"{key}: {text}" for key, text in lines)


def text_only(value: Any) -> str:
    """Read a state or an instruction, refusing media."""
    content = Content(value, roles=True)
    if content.has_media:
        raise ValueError("jevfilter reads only text, and this holds an image, a sound or a file")
    return content.text
