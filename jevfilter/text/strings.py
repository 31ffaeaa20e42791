"""Small text helpers: placeholders and normal forms."""

import re
import unicodedata
from collections.abc import Mapping

_PLACEHOLDER = re.compile(r"\{\{|\}\}|\{([^{}]+)\}")
_SURROGATE = re.compile("[\ud800-\udfff]")


def placeholders(template: str) -> list[str]:
    """List the `{names}` in a template. `{{` and `}}` stand for plain braces."""
    return [match[1] for match in _PLACEHOLDER.finditer(template) if match[1]]


def fill(template: str, values: Mapping[str, str]) -> str:
    """Fill a template in one pass, so that braces inside a value stay text."""
    return _PLACEHOLDER.sub(lambda match: values[match[1]] if match[1] else match[0][0], template)


def without_surrogates(text: str) -> str:
    """Replace what UTF-8 cannot encode, one character for one, so that spans still hold."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def canonical(text: str) -> str:
    """The same for texts that differ only in white space, or in how accents are encoded."""
    return one_line(unicodedata.normalize("NFC", text))


def one_line(text: str) -> str:
    """Turn every run of white space, line breaks included, into one space."""
    return " ".join(text.split())
