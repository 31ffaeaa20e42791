"""Text and images that come as bytes, as base64 or in a data URL. Nothing here fetches anything."""

import base64
import re
from collections.abc import Callable, Collection
from typing import NamedTuple
from urllib.parse import quote, unquote_to_bytes

from jevfilter import Image

_TEXT_TYPE = re.compile(
    r"(text/[\w.+-]+|application/([\w.-]+\+)?(json|xml|(x-)?(yaml|ndjson))|txt|md|csv|html)"
    r'(; ?charset="?(utf-?8|us-ascii)"?)?',
    re.IGNORECASE | re.ASCII,
)
_DATA_URL = re.compile(
    r"(?P<header>data:(?P<type>[\w.+-]+/[^\s,]+?|)(?P<base64>;base64)?,)(?P<body>\S*)",
    re.IGNORECASE,
)
_LONG_BASE64 = re.compile(r"(?=.*[a-z])(?=.*[A-Z])(?=.*\d)[A-Za-z0-9+/]{80,}={0,2}")
_IMAGE = re.compile(rb"\x89PNG|\xff\xd8\xff|GIF8|RIFF....WEBP", re.DOTALL)


class Decoded(NamedTuple):
    text: str
    encode: Callable[[str], str | bytes]
    """Puts another text into the form that this one came in."""


def is_data_url(value: object) -> bool:
    return isinstance(value, str) and bool(_DATA_URL.fullmatch(value))


def looks_like_base64(value: str) -> bool:
    return bool(_LONG_BASE64.fullmatch(value))


def decoded(value: object, media_types: Collection[str]) -> Decoded | None:
    """`None` unless it is UTF-8, and has a declared type, and every declared type is text."""
    url = _DATA_URL.fullmatch(value) if isinstance(value, str) else None
    declared = [*media_types, url["type"] or "text/plain"] if url else media_types
    if not declared or not all(map(_TEXT_TYPE.fullmatch, declared)):
        return None
    try:
        if isinstance(value, bytes | bytearray | memoryview):
            return Decoded(_text(bytes(value)), str.encode)
        if url and not url["base64"]:
            return Decoded(_text(unquote_to_bytes(url["body"])), lambda t: url["header"] + quote(t))
        if isinstance(value, str):
            header, body = (url["header"], url["body"]) if url else ("", value)
            raw = base64.b64decode(re.sub(r"[\r\n]", "", body), validate=True)
            return Decoded(_text(raw), lambda t: header + base64.b64encode(t.encode()).decode())
    except ValueError:
        return None
    return None


def image_in(value: object) -> bytes | None:
    """By its first bytes, whatever type was declared."""
    try:
        data = Image._from_base64(value).data if isinstance(value, str) else value
    except ValueError:
        return None
    if isinstance(data, bytes | bytearray | memoryview) and _IMAGE.match(data):
        return bytes(data)
    return None


def _text(raw: bytes) -> str:
    if b"\0" in raw:  # UTF-16 without a byte order mark would pass for UTF-8.
        raise ValueError("not text")
    return raw.decode()
