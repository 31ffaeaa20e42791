"""Tells a file's encoding from its first bytes."""

from __future__ import annotations

import codecs

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def unicode_encoding(head: bytes) -> str:
    """Name the Unicode encoding of a file that starts with `head`. A byte order mark is skipped."""
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    if head[1:4:2] == b"\0\0":
        return "utf-16-le"
    if head[0:3:2] == b"\0\0":
        return "utf-16-be"
    return "utf-8-sig"
