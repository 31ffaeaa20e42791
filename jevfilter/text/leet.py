"""Reads digits and signs that stand for letters, as in "h3ll0", and abuse's abbreviations."""

import re
from collections.abc import Container

from jevfilter.text.disguises import Plain, undisguised
from jevfilter.text.words import english_words

_READINGS = [str.maketrans("01345789@$!|", f"o{one}eastbgasi{one}") for one in "il"]
_SIGN_BY_LETTER = re.compile(r"[a-z][01345789@$|]|[01345789@$!|][a-z]", re.IGNORECASE)
_SHAPES = bytes(
    ord("a" if c.isalpha() else "0" if c in "01345789@$|" else "!" if c == "!" else " ")
    for c in map(chr, range(256))
)
_WORD = re.compile(r"[a-z\d@$|]+(?:![a-z\d@$|]+)*", re.IGNORECASE)
_NO_DISGUISE = re.compile(
    r"\d+(s|st|nd|rd|th|[ap]m|[kmgt]b?|in|d)|[@$][a-z]+|[a-z]\d+", re.IGNORECASE
)
_ABBREVIATIONS = {
    "kys": "kill yourself",
    "unalive": "kill",
    "stfu": "shut the fuck up",
    "gfy": "go fuck yourself",
    "foad": "fuck off and die",
    "diaf": "die in a fire",
}
_ABBREVIATED = re.compile(rf"\b({'|'.join(_ABBREVIATIONS)})\b", re.ASCII | re.IGNORECASE)
_VOCABULARY = 70_000
_SHORTEST_PROOF = 3


def as_seen(text: str, known: Container[str] = ()) -> Plain | None:
    """Give the text with no disguise of any kind, or `None` if it has none."""
    plain = _with_letters(text, known)
    lower = (plain.text if plain else text).lower()
    if not any(map(lower.__contains__, _ABBREVIATIONS)):  # Ten times as fast as the pattern.
        return plain
    source = plain or Plain(text, range(len(text)))
    edits = []
    for match in _ABBREVIATED.finditer(source.text):
        words, (start, end) = _ABBREVIATIONS[match[0].lower()], match.span()
        origins = [source.origins[start], *[source.origins[end - 1]] * (len(words) - 1)]
        edits.append((start, end, Plain(words, origins)))
    return source.edited(edits) if edits else plain


def _with_letters(text: str, known: Container[str]) -> Plain | None:
    """A word is changed only into an English one, or one of `known`. Short words such as "1" are
    changed only beside a longer one, so codes and amounts stay as they are.
    """
    plain = undisguised(text)
    source = plain.text if plain else text
    if not _has_sign_by_letter(source):
        return plain
    letters, is_proven, vocabulary = list(source), False, english_words(_VOCABULARY)
    for match in _WORD.finditer(source):
        word = match[0].lower()
        if word.isalpha() or len(word) != len(match[0]) or (word.isdigit() and word != "1"):
            continue
        readings = (word.translate(table) for table in _READINGS)
        if reading := next((r for r in readings if r in known or r in vocabulary), None):
            letters[match.start() : match.end()] = reading
            is_proven |= len(word) >= _SHORTEST_PROOF and not _NO_DISGUISE.fullmatch(word)
    if not is_proven:
        return plain
    return Plain("".join(letters), plain.origins if plain else range(len(text)))


def _has_sign_by_letter(text: str) -> bool:
    if not text.isascii():
        return bool(_SIGN_BY_LETTER.search(text))
    shape = text.encode().translate(_SHAPES)  # Most texts end here, so it is worth the speed.
    return b"a0" in shape or b"0a" in shape or b"!a" in shape
