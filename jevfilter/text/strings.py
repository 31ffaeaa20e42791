"""Small text helpers: placeholders and sentences."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Mapping

from jevfilter.core.answers import Span

_PLACEHOLDER = re.compile(r"\{\{|\}\}|\{([^{}]+)\}")
_SURROGATE = re.compile("[\ud800-\udfff]")
_SENTENCE_END = re.compile(r"""[.!?]["'’”)\]]?(?=\s)|[。！？\n]""")
_NOT_AN_END = re.compile(r"(?:\b(?:[A-Za-z]|Mr|Mrs|Ms|Dr|Prof|St|No|vs|approx)|(?:^|\n) *\d+)\.\Z")


def placeholders(template: str) -> list[str]:
    """List the `{names}` in a template. `{{` and `}}` stand for plain braces."""
    return [match[1] for match in _PLACEHOLDER.finditer(template) if match[1]]


def fill(template: str, values: Mapping[str, str]) -> str:
    """Fill a template in one pass, so that braces inside a value stay text."""
    return _PLACEHOLDER.sub(lambda match: values[match[1]] if match[1] else match[0][0], template)


def sentences(text: str) -> list[Span]:
    """Split a text at sentence and line ends. Only white space falls between the spans."""
    spans = []
    start = 0
    ends = [
        match.end()
        for match in _SENTENCE_END.finditer(text)
        if not _NOT_AN_END.search(text, max(0, match.end() - 8), match.end())
    ]
    for end in [*ends, len(text)]:
        piece = text[start:end]
        if piece.strip():
            spans.append(Span(start=end - len(piece.lstrip()), end=start + len(piece.rstrip())))
        start = end
    return spans


def without_surrogates(text: str) -> str:
    """Replace what UTF-8 cannot encode, one character for one, so that spans still hold."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def canonical(text: str) -> str:
    """The same for texts that differ only in white space, or in how accents are encoded."""
    return one_line(unicodedata.normalize("NFC", text))


def one_line(text: str) -> str:
    """Turn every run of white space, line breaks included, into one space."""
    return " ".join(text.split())
