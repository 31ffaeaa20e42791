"""What the parts of a content block are for, across the providers' formats.

A key that is not named here is read as text. An attachment is unreadable unless its text is found.
So a format that is new to this module is judged or stopped, and is not skipped.
"""

import re
from collections.abc import Mapping
from enum import Enum, auto
from typing import Any


class Mode(Enum):
    """How a value is read."""

    DATA = auto()
    """Keys and values are all text. Nothing in it is a block, whatever its `type`."""
    MIXED = auto()
    """A chain's input: data, in which blocks may occur at any depth."""
    RESULT = auto()
    """A tool's result: blocks, or else data."""
    CONTENT = auto()
    """Text, or blocks of any type."""
    FIELD = auto()
    """Any other part of a block, or of `additional_kwargs`."""
    CITATION = auto()
    """Its URLs and file ids say where a quotation is from, and attach nothing."""
    METADATA = auto()
    """Ids, signatures and settings. Only what is more than one ASCII token is read."""
    PAYLOAD = auto()
    """Encoded content, or the address of content."""


_MEDIA = "image|audio|video|screenshot|file|document|media|pdf|resource|attachment"
_MEDIA_NAME = re.compile(
    rf"(\w+_)?({_MEDIA})(s|_url|_uri|_data|_link|_generation_call)?|inline_data"
)
_NEVER_TEXT = re.compile("image|audio|video|screenshot")
_PAYLOAD_KEY = re.compile(
    rf"base64|bytes|blob|b64_json|file_ids?|s3_?location|({_MEDIA})_(url|uri|data)"
)
_METADATA_KEY = re.compile(
    r"(\w+_)?(ids?|index|type|signatures?)|encrypted_\w+|redacted_content|__\w+__"
    r"|((tool|toolset|model)_)?name|role|status|format|detail|phase|language|namespace|execution"
    r"|cache_control|cache_point|prompt_cache_breakpoint|caller|server_label"
    r"|usage|(finish|stop)_reason|lc_source"
)
_TOOL_TYPE = re.compile(
    r"\w*(tool|search|fetch|execution|function)\w*_(result|output|use|call)|\w+_call_output"
)
_CITATION_TYPE = re.compile(r"\w*(citation|result_location|search_result|fetch_result)")
_MAY_BE_EMPTY = re.compile("text|reasoning|thinking|refusal|compaction|tool|call|result|mcp")
_LONGEST_NAME = 100  # No real key or type is longer, and the patterns above would be slow on one.
_TOKEN = re.compile(r"[!-~]*")
_CAPITAL = re.compile(r"(?<=[a-z0-9])(?=[A-Z])")

TEXT_TYPES = {"text", "input_text", "output_text"}
ARGUMENT_KEYS = {"args", "arguments", "input", "partial_json"}
BODY_KEYS = {"text", "content", "transcript"}
"""Those that hold an attachment's own text, as a title does not."""

_TEXT_KEYS = {"thinking", "reasoning", "refusal", *BODY_KEYS}
_DATA_KEYS = {"json", "parsed", "action", "response", "tools", "attributes", *ARGUMENT_KEYS}
_SOURCE_KEYS = {"url", "uri", "data", "source"}  # Common in plain data too.
_MEDIA_TYPE_KEYS = {"mime_type", "media_type", "mimetype"}
_OTHER_TYPES = {"text-plain", "reasoning", "thinking", "redacted_thinking", "refusal", "json"}
_CONVERSE_KEYS = {"cache_point", "tool_use", "tool_result", "reasoning_content", "guard_content"}


def is_token(text: str) -> bool:
    """Whether it could be an id or a signature, which has no spaces and is in ASCII."""
    return bool(_TOKEN.fullmatch(text))


def snake_case(key: object) -> str:
    """Bedrock and Google spell their keys both ways."""
    if not isinstance(key, str) or len(key) > _LONGEST_NAME:
        return ""
    return _CAPITAL.sub("_", key).lower()


def is_empty(value: object) -> bool:
    return value is None or (isinstance(value, str | bytes | list | dict) and not value)


class Block:
    """A mapping, seen as a content block. `key` is where it is within `parent`."""

    def __init__(
        self, mapping: Mapping[Any, Any], mode: Mode, key: str = "", parent: "Block | None" = None
    ) -> None:
        self._fields = {snake_case(k): v for k, v in mapping.items() if not is_empty(v)}
        self._mode, self._key, self._type = mode, key, self._string("type")
        self._has_text = "text" in mapping
        self._is_citation = mode is Mode.CITATION or self._is_search_hit()
        is_source = key == "source" and (
            self._type in {"base64", "url"} or bool(parent and parent._has_sources)
        )
        self.is_attachment: bool = not self._is_citation and (is_source or self._names_media())
        self._has_sources: bool = self.is_attachment or (
            mode is Mode.CONTENT and not self._is_citation and self._type not in TEXT_TYPES
        )
        self.media_types: list[str] = self._declared_types()
        if parent and (is_source or _MEDIA_NAME.fullmatch(key)):
            self.media_types += parent.media_types

    @property
    def is_recognised(self) -> bool:
        """Whether it is a block even among data, which may have a `type` or a `url` of its own."""
        keys = self._fields.keys()
        if self._is_citation or "base64" in keys or (keys & _MEDIA_TYPE_KEYS and "data" in keys):
            return True
        if not self._type:
            return keys == {"text"} or any(map(self._is_untyped_block, keys))
        if self._type in TEXT_TYPES:
            return self._has_text
        source = self._fields.get("source")
        return (
            self._type in {"non_standard", *_OTHER_TYPES}
            or bool(_TOOL_TYPE.fullmatch(self._type))
            or (bool(_MEDIA_NAME.fullmatch(self._type)) and self._has_a_source())
            or any(key.startswith("file_") and _PAYLOAD_KEY.fullmatch(key) for key in keys)
            or (isinstance(source, Mapping) and source.get("type") in ("base64", "url", "file"))
        )

    @property
    def is_reference(self) -> bool:
        """Whether, if no text is found in it, its id must stand for content held elsewhere."""
        has_id = any(key == "id" or key.endswith("_id") for key in self._fields)
        return self._mode is Mode.CONTENT and has_id and not _MAY_BE_EMPTY.search(self._type)

    @property
    def is_never_text(self) -> bool:
        """A caption does not stand for an image. A transcript alone does stand for a sound."""
        is_media = self.is_attachment and bool(_NEVER_TEXT.search(f"{self._type} {self._key}"))
        return is_media and "transcript" not in self._fields

    def mode_of(self, key: str, value: object) -> Mode:
        """How to read one of its fields."""
        if self._is_opaque(key):
            return Mode.METADATA
        if self._is_raw_text(key):
            return Mode.CONTENT
        if self._is_payload(key, value):
            return Mode.PAYLOAD
        if _METADATA_KEY.fullmatch(key):
            return Mode.METADATA
        if key in _DATA_KEYS:
            return Mode.DATA
        if key in {"citations", "annotations"} or self._mode is Mode.CITATION:
            return Mode.CITATION
        if key in {"output", "data", "documents"} and not isinstance(value, str):
            return Mode.RESULT
        if key == "content" and _TOOL_TYPE.fullmatch(self._type or self._key):
            return Mode.RESULT
        if key == "value" and self._type == "non_standard":
            return Mode.CONTENT
        is_text = key == "content" or (key in _TEXT_KEYS and isinstance(value, str))
        return Mode.CONTENT if is_text else Mode.FIELD

    def _string(self, key: str) -> str:
        value = self._fields.get(key)
        return snake_case(value) if isinstance(value, str) else ""

    def _is_search_hit(self) -> bool:
        if self._type:
            return bool(_CITATION_TYPE.fullmatch(self._type))
        return self._fields.keys() >= {"file_id", "filename", "text"}

    def _names_media(self) -> bool:
        if self._type == "text-plain" or _MEDIA_NAME.fullmatch(self._type):
            return self._mode is Mode.CONTENT or self._has_a_source()
        if self._fields.keys() & _MEDIA_TYPE_KEYS and self._has_a_source():
            return True
        return bool(self._fields and _MEDIA_NAME.fullmatch(self._key))

    def _has_a_source(self) -> bool:
        names = {"source_type", "result", *_SOURCE_KEYS, *_MEDIA_TYPE_KEYS}
        return any(
            key in names or _PAYLOAD_KEY.fullmatch(key) or _MEDIA_NAME.fullmatch(key)
            for key in self._fields
        )

    def _is_untyped_block(self, key: str) -> bool:
        """Bedrock's Converse and Google's parts have no `type`. A key names the kind."""
        inner = self._fields[key]
        if not isinstance(inner, Mapping):
            return False
        if key in _CONVERSE_KEYS or key in {"inline_data", "file_data", "image_url"}:
            return True
        return bool(_MEDIA_NAME.fullmatch(key)) and isinstance(inner.get("source"), Mapping)

    def _declared_types(self) -> list[str]:
        keys = [*_MEDIA_TYPE_KEYS, "format"] if self.is_attachment else _MEDIA_TYPE_KEYS
        declared = [str(self._fields[key]) for key in keys if key in self._fields]
        if self._type == "text-plain":
            declared.append("text/plain")
        return declared + _NEVER_TEXT.findall(f"{self._type} {self._key}")

    def _is_opaque(self, key: str) -> bool:
        if key == "data":
            return self._type in {"redacted_thinking", "reasoning.encrypted"}
        return key == "file_id" and self._is_citation

    def _is_raw_text(self, key: str) -> bool:
        """Anthropic keeps a text in `data`, and LangChain's older blocks keep one in `url`."""
        if key == "data":
            return self._key == "source" and self._type == "text"
        return key == "url" and (self._type, self._string("source_type")) == ("file", "text")

    def _is_payload(self, key: str, value: object) -> bool:
        if key == "id":
            return self._string("source_type") == "id"
        if isinstance(value, Mapping) and (key == "source" or _MEDIA_NAME.fullmatch(key)):
            return False  # It is read as an attachment.
        if _PAYLOAD_KEY.fullmatch(key):
            return True
        if self._is_citation:
            return False
        if key in _SOURCE_KEYS:
            return self.is_attachment or (self._has_sources and not isinstance(value, Mapping))
        items = value if isinstance(value, list) else [value]
        is_address = any(isinstance(i, str) and "://" in i and is_token(i) for i in items)
        return is_address and bool(_MEDIA_NAME.fullmatch(key))
