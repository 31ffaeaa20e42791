"""Finds postal addresses: a street with its number, and what follows it up to the postcode."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass

from jevfilter.text.detectors import Match
from jevfilter.text.words import FUNCTION_WORDS, english_words

_TOKEN = re.compile(r"\d+(?:[/-]\d+)*[^\W_]{0,3}\b|[^\W_]+(?:['’.-][^\W_]+)*")
_GAP = re.compile(r"\.?[ \t,#]*(?:\r?\n[ \t,>]*){0,2}")
_AFTER_NAME = re.compile(
    r"street|st|str|road|rd|avenue|ave|lane|ln|drive|dr|boulevard|blvd|terrace|crescent|close"
    r"|court|ct|place|pl|square|way|highway|hwy|parkway|gardens|grove|mews|row|circle|trail"
    r"|straße|strasse|weg|platz|allee|gate|tee|utca|sokak|caddesi"
)
_BEFORE_NAME = re.compile(
    r"rue|avenue|av|avda|avenida|boulevard|chemin|quai|allée|impasse|calle|carrer|paseo|plaza|via"
    r"|viale|corso|piazza|vicolo|rua|travessa|estrada|praça|ul|ulica|aleja|jalan|ул|улица"
)
_COMPOUND = re.compile(
    r".{3,}(straße|strasse|str|gasse|weg|platz|allee|damm|straat|laan|gracht|plein|vej|veien|vegen"
    r"|vägen|gatan|gata|gade|katu|tie|kuja|braut)"
)
_UNIT = re.compile(r"apt|apartment|suite|flat|unit|box|p\.?o|postbox|postfach|psc|apo|fpo|dpo")
_PARTICLE = re.compile(r"de|del|della|des|du|da|do|dos|das|di|la|le|los|las|van|der|am|an|upon|nad")
_ABBREVIATION = re.compile(r"st|str|rd|ave|av|avda|dr|blvd|apt|ul|p\.o|no|ул|\w")
_ANNOUNCED = re.compile(
    r"(?:address(?:es)?\b[^.]{0,25}|\b(?:liv(?:e|es|ed|ing)|located|meet \w+|office is) "
    r"(?:at|on|in)|\b(?:sen[dt]|ship(?:ped)?|deliver(?:ed)?|moved?)(?: it)? to)\W{0,5}\Z",
    re.IGNORECASE,
)
_NEVER_A_NAME = FUNCTION_WORDS - {"a", "s", "n"}
_MOST_TOKENS = 20
_COMMON_WORDS = 3000


@dataclass(frozen=True)
class _Token:
    start: int
    end: int
    word: str
    is_capital: bool

    @property
    def is_number(self) -> bool:
        return any(map(str.isdigit, self.word))

    @property
    def is_street_word(self) -> bool:
        return any(p.fullmatch(self.word) for p in (_AFTER_NAME, _BEFORE_NAME, _UNIT))


def addresses(text: str) -> Iterator[Match]:
    for run in _runs(text):
        first = next((n for n in range(len(run)) if _starts_address(text, run, n)), None)
        while first is not None:
            own, run = run[first : first + _MOST_TOKENS], run[first + _MOST_TOKENS :]
            own = _to_postcode(text, own)
            yield Match("address", own[0].start, own[-1].end)
            first = next((n for n in range(len(run)) if _starts_address(text, run, n)), None)


def _runs(text: str) -> Iterator[list[_Token]]:
    """Stretches of names, numbers and street words, with only an address's punctuation between."""
    run: list[_Token] = []
    is_caseless = text.islower()
    for match in _TOKEN.finditer(text):
        word = match[0].lower()
        is_name = not match[0][0].islower() and word not in _NEVER_A_NAME
        if is_caseless:
            is_after_number = bool(run) and run[-1].word.isdigit()
            is_common = word in english_words(_COMMON_WORDS) and not is_after_number
            is_name = word not in FUNCTION_WORDS and not is_common
        token = _Token(*match.span(), word, is_name and not word[0].isdigit())
        gap = text[run[-1].end : token.start] if run else ""
        is_joined = _GAP.fullmatch(gap) and (
            not gap.startswith(".") or _ABBREVIATION.fullmatch(run[-1].word)
        )
        belongs = is_name or token.is_number or token.is_street_word or _PARTICLE.fullmatch(word)
        if run and not (is_joined and belongs):
            yield run
            run = []
        if belongs:
            run.append(token)
    yield run


def _starts_address(text: str, run: list[_Token], index: int) -> bool:
    """It starts with a house number, a street's name or a box, and has both number and street."""
    line = run[index : index + 7]
    breaks = (n for n in range(1, len(line)) if "\n" in text[line[n - 1].end : line[n].start])
    line = line[: next(breaks, len(line))]
    first, rest = line[0], line[1:]
    if not rest or text[max(0, first.start - 1) : first.start] in {"$", "€", "£", ":", "."}:
        return False
    if _UNIT.fullmatch(first.word):
        is_box = first.word not in {"unit", "box", "flat", "suite"} or any(
            t.is_street_word for t in rest
        )
        return is_box and any(token.is_number for token in rest[:2])
    is_announced = bool(_ANNOUNCED.search(text, max(0, first.start - 45), first.start))
    if first.is_number:
        return _has_street(line) or (
            any(token.is_capital for token in rest[:2])
            and (
                (is_announced and len(run) - index > 2)
                or any(_UNIT.fullmatch(token.word) for token in run[index + 2 : index + 8])
            )
        )
    if _BEFORE_NAME.fullmatch(first.word):
        named = itertools.takewhile(lambda token: not token.is_number, rest)
        is_street = first.is_capital or first.word != "via"
        return is_street and any(t.is_capital for t in named) and any(t.is_number for t in rest)
    if _COMPOUND.fullmatch(first.word) and first.word not in english_words(20_000):
        return rest[0].is_number
    return is_announced and first.is_capital and any(token.is_number for token in rest[:3])


def _has_street(line: list[_Token]) -> bool:
    """Whether a street's name follows the number that the line starts with."""
    for before, token in itertools.pairwise(line[:6]):
        is_named = before.is_capital or before.word.endswith(("th", "nd", "rd", "st"))
        if _AFTER_NAME.fullmatch(token.word) and is_named and token.is_capital >= before.is_capital:
            return True
        if _BEFORE_NAME.fullmatch(before.word) and (
            token.is_capital or _PARTICLE.fullmatch(token.word)
        ):
            return before.is_capital or before.word != "via"
        if before.is_number and token.is_capital and _COMPOUND.fullmatch(token.word):
            return token.word not in english_words(20_000)
    return False


def _to_postcode(text: str, tokens: list[_Token]) -> list[_Token]:
    """Stop at a label such as "Phone:", and leave off a word that only joins."""
    for index, token in enumerate(tokens[2:], 2):
        if text[token.end : token.end + 1] in {":", "@"}:
            tokens = tokens[:index]
            break
    while len(tokens) > 2 and not tokens[-1].is_capital and _PARTICLE.fullmatch(tokens[-1].word):
        tokens = tokens[:-1]
    return tokens
