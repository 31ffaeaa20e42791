"""Divides a text by which moderation model can read each part."""

import functools
import re
import unicodedata
from typing import Literal

from jevfilter.core.answers import Span
from jevfilter.text.sentences import sentences
from jevfilter.text.words import FUNCTION_WORDS, english_words, is_foreign

Language = Literal["english", "other", "unknown"]

# Those of the fifty languages that the multilingual encoder was trained on.
_SCRIPTS = (
    *("LATIN", "CYRILLIC", "GREEK", "ARABIC", "HEBREW", "DEVANAGARI", "GUJARATI", "THAI"),
    *("MYANMAR", "GEORGIAN", "ARMENIAN", "CJK", "HANGUL", "HIRAGANA", "KATAKANA", "IDEOGRAPHIC"),
)
_LETTERS = re.compile(r"[^\W\d_]{2,}")
_DRAWN_OUT = re.compile(r"(.)\1\1")
_VOCABULARY = 50_000
_FEWEST_UNKNOWN_LETTERS = 4
_FEWEST_WORDS_IN_A_SENTENCE = 3


def by_language(text: str) -> list[tuple[Language, Span]]:
    """Join neighbouring sentences of one language. One that gives no sign follows the whole."""
    usual: Language = _language_of(text, 1) or "english"
    runs: list[tuple[Language, Span]] = []
    spans = sentences(text)
    for span in spans:
        own = _language_of(text[span.start : span.end], _FEWEST_WORDS_IN_A_SENTENCE)
        language = usual if len(spans) == 1 else own or usual
        if runs and runs[-1][0] == language:
            span = Span(start=runs.pop()[1].start, end=span.end)
        runs.append((language, span))
    return runs


def _language_of(text: str, fewest_words: int) -> Language | None:
    if not text.isascii():
        letters = list(filter(str.isalpha, text))
        unknown = sum(not _is_known(letter) for letter in letters)
        if unknown >= _FEWEST_UNKNOWN_LETTERS and 2 * unknown > len(letters):
            return "unknown"
    if is_foreign(text):
        return "other"
    found = _LETTERS.findall(text)
    # A capital says that a word may be a name, unless every word has one.
    plain = [w.lower() for n, w in enumerate(found) if n == 0 or w.islower() or text.isupper()]
    english = sum(word in english_words(_VOCABULARY) or _is_chat(word) for word in plain)
    if len(plain) >= fewest_words and 2 * english < len(plain):
        return "other"
    return "english" if any(word in FUNCTION_WORDS for word in plain) else None


def _is_chat(word: str) -> bool:
    """An acronym, a drawn-out word or a run of keys is no sign of another language."""
    vowels = sum(map(word.count, "aeiouy"))
    return word.isascii() and (
        len(word) < 4 or 5 * vowels < len(word) or bool(_DRAWN_OUT.search(word))
    )


@functools.lru_cache(8192)
def _is_known(letter: str) -> bool:
    return unicodedata.name(unicodedata.normalize("NFKC", letter)[0], "").startswith(_SCRIPTS)
