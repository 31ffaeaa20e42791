"""Splits a text into sentences, and into claims."""

import re

from jevfilter.core.answers import Span

_SENTENCE_END = re.compile(r"""[.!?]["'’”)\]]?(?=\s)|[。！？\n]""")
_NOT_AN_END = re.compile(r"(?:\b(?:[A-Za-z]|Mr|Mrs|Ms|Dr|Prof|St|No|vs|approx)|(?:^|\n) *\d+)\.\Z")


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


def unwrapped(text: str) -> str:
    """A line break inside a paragraph ends no sentence, so it becomes a space."""
    return re.sub(r"(?<=[a-z,])\n(?=[a-z(])", " ", text)


def claims(text: str) -> list[Span]:
    """The sentences that hold a letter or a digit."""
    return [s for s in sentences(text) if any(map(str.isalnum, text[s.start : s.end]))]
