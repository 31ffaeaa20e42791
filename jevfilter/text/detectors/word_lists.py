"""Finds listed words and phrases, whole, in any letter case."""

import re
import unicodedata
from collections.abc import Iterable, Iterator

from jevfilter.text.detectors import Match
from jevfilter.text.words import UNSPACED

_TOKEN = re.compile(rf"(?:[^\W_{UNSPACED}]|[\u0300-\u036f\u0900-\u0dff])+|[^\s_-]")


def _folded(token: str) -> str:
    return unicodedata.normalize("NFKC", token).casefold().replace("’", "'")


class WordList:
    """An entry that ends in `*` also matches longer words. A hyphen counts as a space."""

    def __init__(self, entries: Iterable[str]) -> None:
        self._whole: set[tuple[str, ...]] = set()
        self._starts: set[tuple[str, ...]] = set()
        for entry in entries:
            tokens = tuple(map(_folded, _TOKEN.findall(entry.strip().removesuffix("*"))))
            if not tokens:
                raise ValueError("an entry of `words` is empty")
            (self._starts if entry.strip().endswith("*") else self._whole).add(tokens)
        self._sizes = sorted({len(tokens) for tokens in self._whole}, reverse=True)
        self._start_sizes = sorted({(len(t), len(t[-1])) for t in self._starts}, reverse=True)
        self.vocabulary = {token for tokens in self._whole | self._starts for token in tokens}

    def find(self, text: str) -> Iterator[Match]:
        places = [match.span() for match in _TOKEN.finditer(text)]
        tokens = [_folded(text[start:end]) for start, end in places]
        for first in range(len(tokens)):
            if size := self._size_at(tokens, first):
                yield Match("word", places[first][0], places[first + size - 1][1])

    def _size_at(self, tokens: list[str], first: int) -> int:
        for size in self._sizes:
            if (own := tuple(tokens[first : first + size])) in self._whole:
                return len(own)
        for size, letters in self._start_sizes:
            *before, last = tokens[first : first + size]
            if (*before, last[:letters]) in self._starts:
                return len(before) + 1
        return 0
