"""Small summaries of a text's words: to find near-identical posts, and to search. Pure."""

import re
import struct
import unicodedata
from typing import NamedTuple
from zlib import crc32

from jevfilter.text.disguises import undisguised
from jevfilter.text.words import UNSPACED

FEWEST_WORDS = 4
"""Many people write a shorter post by chance, such as "thanks a lot"."""
KEYS = 4

_SAMPLE = 32
_ASCII = bytes(ord(c.lower() if c.isalnum() else " ") for c in map(chr, range(128))).ljust(256)
_DIGITS = b"0123456789"
_ACCENT = re.compile("[\u0300-\u036f\u0591-\u05c7\u064b-\u0652]")
_WORD = re.compile(rf"[{UNSPACED}]|(?:[^\W_{UNSPACED}]|[\u0900-\u0dff])+")
_UNSPACED_PAIR = re.compile(rf"(?=([{UNSPACED}]{{2}}))")


class Sketch(NamedTuple):
    keys: bytes
    """The lowest hashes of its runs of three words. Near-identical texts mostly share one."""
    sample: bytes
    """The lowest hashes of its pairs of words, two bytes each, to check how alike they are."""


def sketch(text: str) -> Sketch | None:
    """Case, accents, digits, punctuation and disguises make no difference."""
    plain = None if text.isascii() else undisguised(text)
    words = _words(plain.text if plain else text).translate(None, _DIGITS).split()
    if len(words) < FEWEST_WORDS:
        return None
    pairs = list(map(crc32, words[1:], map(crc32, words)))
    runs = sorted(set(map(crc32, words[2:], pairs)))
    sample = [value & 0xFFFF for value in sorted(set(pairs))[:_SAMPLE]]
    return Sketch(
        struct.pack(f"<{KEYS}I", *(runs * KEYS)[:KEYS]), struct.pack(f"<{len(sample)}H", *sample)
    )


def search_terms(text: str) -> set[bytes]:
    """Its words, whatever their case and accents. Without spaces, each character and each pair."""
    terms = set(_words(text).split())
    if not text.isascii():
        terms.update(pair.encode() for pair in _UNSPACED_PAIR.findall(_folded(text)))
    return terms


def _words(text: str) -> bytes:
    """With spaces between them."""
    if text.isascii():
        return text.encode().translate(_ASCII)
    return " ".join(_WORD.findall(_folded(text))).encode()


def _folded(text: str) -> str:
    return unicodedata.normalize(
        "NFC", _ACCENT.sub("", unicodedata.normalize("NFKD", text.casefold()))
    )
