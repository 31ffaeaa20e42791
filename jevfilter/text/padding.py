"""Shortens padding. A person skips it, but it lowers a model's score for the text beside it."""

import re
from collections.abc import Iterator

from jevfilter.text.disguises import Plain
from jevfilter.text.leet import as_seen

_SHORTEST = 32
"""In characters that repeat, or in bytes that are no letters: eight emoji, but no phone number."""
_FEWEST_REPEATS = 8
_LONGEST_UNIT = 40
_SAMPLE, _STRIDE = 16, 8
_KEPT = 2
_LETTERLESS = re.compile(r"[\W\d_]{8,}")
_UNSEEN = re.compile("[\\s\u200d\ufe0f]")  # The last two join emoji, and colour them.


def unpadded(text: str) -> Plain | None:
    """Give the text with neither disguises nor padding, or `None` if it has none."""
    plain = as_seen(text)
    for find in (_letterless, _repeated):
        if cuts := list(find(plain.text if plain else text)):
            source = plain or Plain(text, range(len(text)))
            plain = source.edited((start, end, Plain("", ())) for start, end in cuts)
    return plain


def _letterless(text: str) -> Iterator[tuple[int, int]]:
    """Each run's ends stay, since they hold the punctuation and spaces of the words around it."""
    for match in _LETTERLESS.finditer(text):
        if len(_UNSEEN.sub("", match[0]).encode(errors="replace")) >= _SHORTEST:
            yield match.start() + _KEPT, match.end() - _KEPT


def _repeated(text: str) -> Iterator[tuple[int, int]]:
    """A sample that recurs gives the period. A pattern would try every period at every place."""
    place = done = 0
    while place + _SAMPLE < len(text):
        sample, end = text[place : place + _SAMPLE], place + _SAMPLE
        period = text.find(sample, place + 1, end + _LONGEST_UNIT) - place
        if period > 0 and not sample.isspace():
            start, end = place, end + period
            while start > done and text[start - 1] == text[start - 1 + period]:
                start -= 1
            while end < len(text) and text[end] == text[end - period]:
                end += 1
            repeats = (end - start) // period
            if repeats >= _FEWEST_REPEATS and end - start >= _SHORTEST:
                yield start, start + (repeats - _KEPT) * period
                place = done = end
                continue
        place += _STRIDE
