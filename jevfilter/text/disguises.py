"""Reads a text as a person would, through the tricks that hide words from a model.

Every character of the result remembers where it came from, so spans point into the original.
"""

from __future__ import annotations

import functools
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from jevfilter.core.answers import Span

_INVISIBLE = re.compile(
    "[\x00-\x08\x0e-\x1b\x7f\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f"
    "\u202a-\u202e\u2060-\u206f\u3164\ufe00-\ufe0f\ufeff\uffa0\ufff9-\ufffb"
    "\U0001d173-\U0001d17a\U000e0000-\U000e001f\U000e007f-\U000e0fff]"
)
_REVERSED = re.compile("(?<=\u202e)[^\u202c\n]+")
_FLAG = re.compile(
    "(?<![\U0001f1e6-\U0001f1ff])[\U0001f1e6-\U0001f1ff]{2}(?![\U0001f1e6-\U0001f1ff])"
)
_TAGS = range(0xE0020, 0xE007F)
_NAMED_LETTER = re.compile(
    r"(?:LATIN (SMALL |CAPITAL )?LETTER (?:SMALL CAPITAL |DOTLESS |SCRIPT )?"
    r"|REGIONAL INDICATOR SYMBOL LETTER )([A-Z])(?: WITH .*)?$"
)
# Alike at a glance, though Unicode's list pairs them with no plain letter.
_MORE_LOOK_ALIKES = dict(zip("вкмнптԁεηκτυχ", "bkmhntdenktux", strict=True))
_WORD = re.compile(r"[^\W\d_]+")
_SPLIT = re.compile(rf"[^\W\d_]{_INVISIBLE.pattern}+[^\W\d_]")
_SPACED = re.compile(
    r"(?<![^\W_])(?<!\w['’])[^\W_]((?:[^\w'’]|_){1,3})[^\W_](?![^\W_])"
    r"(?:(?:\1['’])?\1[^\W_](?![^\W_]))*"
)
_SHAPES = bytes(
    ord("!" if _INVISIBLE.match(chr(n)) else "a" if chr(n).isalnum() else " ") for n in range(256)
)
_SPACED_SHAPE = re.compile(rb" a {1,3}a {1,3}a ")
_FEWEST_SPACED = 3
_LONGEST_WORD = 15


@dataclass(frozen=True)
class Plain:
    """A text without its disguises."""

    text: str = field(repr=False)

    origins: Sequence[int] = field(repr=False)
    """For each character, its place in the original."""

    def original(self, span: Span) -> Span:
        places = self.origins[span.start : span.end] or [0]
        return Span(start=min(places), end=max(places) + 1)

    def edited(self, edits: Iterable[tuple[int, int, Plain]]) -> Plain:
        """Replace stretches, which are given in order."""
        parts: list[str] = []
        origins: list[int] = []
        done = 0
        for start, end, new in edits:
            parts += [self.text[done:start], new.text]
            origins += [*self.origins[done:start], *new.origins]
            done = end
        return Plain("".join([*parts, self.text[done:]]), [*origins, *self.origins[done:]])

    def picked(self, places: Sequence[int]) -> Plain:
        return Plain("".join(self.text[n] for n in places), [self.origins[n] for n in places])


def undisguised(text: str) -> Plain | None:
    """Give the text as it looks, or `None` if no letter of it is disguised."""
    if text.isascii():  # Most texts end here.
        shape = f" {text} ".encode().translate(_SHAPES)
        if b"!" not in shape and not _SPACED_SHAPE.search(shape):
            return None
    plain = Plain(text, range(len(text)))
    turned = (match.span() for match in _REVERSED.finditer(text))
    plain = plain.edited((a, b, plain.picked(range(b - 1, a - 1, -1))) for a, b in turned)
    plain = plain.edited(_characters(plain))
    plain = plain.edited(_words(plain))
    plain = plain.edited(_spaced_out(plain))
    # A changed dash or emoji hides nothing, and is not worth a second reading.
    is_same = _WORD.findall(plain.text) == _WORD.findall(text) and not _SPLIT.search(text)
    return None if is_same else plain


def _characters(plain: Plain) -> Iterator[tuple[int, int, Plain]]:
    """Drop what cannot be seen, and write wide, styled and boxed letters as plain ones."""
    text = plain.text
    flags = {place for match in _FLAG.finditer(text) for place in range(*match.span())}
    is_after_latin = False
    for place, character in enumerate(text):
        new = character if place in flags else _simplest(character)
        if is_after_latin and unicodedata.category(character) in {"Mn", "Me"}:
            new = ""
        if new:
            is_after_latin = new[-1].isascii() or _is_latin(new[-1])
        if new != character:
            yield place, place + 1, Plain(new, [plain.origins[place]] * len(new))


@functools.lru_cache(4096)
def _simplest(character: str) -> str:
    if _INVISIBLE.match(character):
        return ""
    if ord(character) in _TAGS:  # Hidden from people, but not from a language model.
        return chr(ord(character) - 0xE0000)
    folded = unicodedata.normalize("NFKC", character)
    if folded.isascii() and len(folded.strip("()")) == 1:
        return folded.strip("()")
    if folded.isascii() and character.isalpha():
        return folded
    return character if character.isalpha() else _by_name(character) or character


def _words(plain: Plain) -> Iterator[tuple[int, int, Plain]]:
    """Write look-alikes as Latin letters, but leave words that are really in another script."""
    letters = [character for character in plain.text if character.isalpha()]
    is_latin_text = 2 * sum(map(_is_latin, letters)) >= len(letters)
    only_look_alikes = all(c.isascii() or _look_alike(c) for c in set(letters))
    for match in _WORD.finditer(plain.text):
        word, origins = match[0], plain.origins[match.start() : match.end()]
        odd = [character for character in word if not character.isascii()]
        is_accented = all(map(unicodedata.decomposition, odd)) and all(map(_is_latin, odd))
        new = word
        if odd and not (is_accented and len(odd) < max(2, len(word) / 3)):
            mapped = "".join(_look_alike(character) or character for character in word)
            is_alike = mapped.isascii() and (is_latin_text or only_look_alikes)
            new = mapped if is_alike or any(map(_is_latin, word)) else word
        # Where something invisible stood for each space, the words have run together.
        if len(word) > _LONGEST_WORD and abs(origins[-1] - origins[0]) >= len(word):
            yield *match.span(), _in_words(Plain(new, origins))
        elif new != word:
            yield *match.span(), Plain(new, origins)


@functools.lru_cache(4096)
def _is_latin(character: str) -> bool:
    return unicodedata.name(character, "").startswith("LATIN")


def _by_name(character: str) -> str | None:
    match = _NAMED_LETTER.search(unicodedata.name(character, ""))
    return match and (match[2] if match[1] == "CAPITAL " else match[2].lower())


@functools.lru_cache(4096)
def _look_alike(character: str) -> str | None:
    if character.isascii():
        return None
    if known := _by_name(character) or _MORE_LOOK_ALIKES.get(character):
        return known
    from confusable_homoglyphs.confusables import confusables_data

    base = unicodedata.normalize("NFD", character)[0]
    for other in (str(entry["c"]) for entry in confusables_data.get(base, ())):
        if len(other) == 1 and (letter := _by_name(other)):
            return "I" if letter == "l" and character.isupper() else letter
    return None


def _spaced_out(plain: Plain) -> Iterator[tuple[int, int, Plain]]:
    runs = list(_runs(plain.text))
    if any(len(places) >= _FEWEST_SPACED for places in runs):
        for places in runs:
            yield places[0], places[-1] + 1, _in_words(plain.picked(places))


def _runs(text: str) -> Iterator[list[int]]:
    """Find letters that stand alone, each as far from the next. Give their places."""
    position = 0
    while match := _SPACED.search(text, position):
        places = [n for n in range(*match.span()) if text[n].isalnum() or text[n] in "'’"]
        # A wide gap may be the one between two words, and the second then starts a closer run.
        following = _SPACED.match(text, places[-1])
        is_shared = following and _width(following[1]) < _width(match[1])
        position = places.pop() if is_shared else match.end()
        if len(places) > 1 and 2 * sum(text[n].isalpha() for n in places) > len(places):
            yield places


def _width(gap: str) -> tuple[int, bool]:
    return len(gap), gap.isspace()


def _in_words(letters: Plain) -> Plain:
    """Put spaces back between English words."""
    if len(letters.text) <= _FEWEST_SPACED:
        return letters
    import wordninja

    words = wordninja.split(letters.text)
    if "".join(words) != letters.text:
        return letters
    origins: list[int] = []
    start = 0
    for word in words:
        end = start + len(word)
        origins += [*letters.origins[start:end], letters.origins[end - 1]]
        start = end
    return Plain(" ".join(words), origins[:-1])
