"""Chooses a claim's evidence among the sources' sentences, by the words that they share."""

import heapq
import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal

from jevfilter.core.answers import SourceSpan
from jevfilter.text.sentences import sentences, unwrapped
from jevfilter.text.words import FUNCTION_WORDS, stem, words

_SPELT = dict(
    zip(
        re.findall(
            r"\w+",
            """two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen
            sixteen seventeen eighteen nineteen twenty thirty forty fifty sixty seventy
            eighty ninety""",
        ),
        [*range(2, 20), *range(20, 100, 10)],
        strict=True,
    )
)
_NOT_CONTENT = FUNCTION_WORDS.union(_SPELT)
_NUMBER = re.compile(
    rf"\d+(?:[.,]\d+)*|\b({'|'.join(_SPELT)})(?:-(one|{'|'.join(_SPELT)}))?\b", re.IGNORECASE
)
_DATE_WORD = re.compile(
    r"\b(Jan|Feb|Mar|Apr|(?<=[a-z\d] )May|Jun|Jul|Aug|Sep|Oct|Nov|Dec|Mon|Tue|Wed|Thu|Fri|Sat|Sun)"
    r"(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember|days?|sdays?|nesdays?|rsdays?|urdays?)?\b"
)
_ISO_MONTH = re.compile(r"\b\d{4}-(0[1-9]|1[0-2])-\d\d")
_MONTHS = "JanFebMarAprMayJunJulAugSepOctNovDec"
_PIECE = re.compile(r"(?s)\S.{0,300}(?<=\S)(?!\S)|\S{1,300}")
_CONTINUES = re.compile(r"(It|They|He|She|This|That|These|Its|Their)\b")
_STEM_LETTERS = 6
_TOPIC_WEIGHT = 0.3
_CANDIDATES = 30
_COMMONEST = 2000
"""A word in more sentences than this says nothing of where to look."""


def terms_of(text: str) -> set[str]:
    """Content words, cut so that a noun meets its verb, and figures."""
    plain = {word for word in words(text.lower()) if word not in _NOT_CONTENT}
    return {stem(word)[:_STEM_LETTERS] for word in plain if not word[0].isdigit()} | figures_of(
        text
    )


def pairs_of(text: str) -> set[tuple[str, str]]:
    return set(itertools.pairwise(map(stem, words(text))))


def figures_of(text: str) -> set[str]:
    """Numbers by their value, so that "five", 5 and 5.00 are one, and months and weekdays."""
    found = {f"#{match[1]}" for match in _DATE_WORD.finditer(text)}
    found |= {f"#{_MONTHS[3 * int(n) - 3 :][:3]}" for n in _ISO_MONTH.findall(text)}
    for match in _NUMBER.finditer(text):
        if match[1]:
            units = _SPELT.get(match[2].lower(), 1) if match[2] else 0
            found.add(f"#{_SPELT.get(match[1].lower(), 0) + units}")
            continue
        digits = re.sub(r"[.,](?=\d{3}(?!\d))", "", match[0]).replace(",", ".")
        parts = digits.split(".") if digits.count(".") > 1 else [digits]
        found |= {f"#{Decimal(part[:28]).normalize():f}" for part in parts}
    return found


def names_of(text: str) -> set[str]:
    """Capitalised words within a sentence, unless it is a title where all are."""
    found = re.findall(r"(?<=[a-z,] )[A-Z][\w'’-]+(?: [A-Z][\w'’-]+)*", text.rpartition(": ")[2])
    return {term for term in terms_of(" ".join(found)) if not term.startswith("#")}


@dataclass(frozen=True)
class Sentence:
    place: SourceSpan
    text: str
    terms: frozenset[str]


class Sources:
    """An index of the sources, made once for all of an answer's claims."""

    def __init__(self, sources: Sequence[str]) -> None:
        self.count = len(sources)
        self.sentences = [s for n, text in enumerate(sources) for s in _sentences(n, text)]
        self._holding: dict[str, list[int]] = defaultdict(list)
        for index, sentence in enumerate(self.sentences):
            for term in sentence.terms:
                self._holding[term].append(index)
        self.terms = frozenset(self._holding)
        self.pairs = {pair for text in sources for pair in pairs_of(text)}

    def evidence(
        self, claim: str, topic: str, characters: int, among: Collection[int] | None = None
    ) -> list[int]:
        """Sentences that together cover the claim's words, best first, then their neighbours."""
        weights = {term: _TOPIC_WEIGHT * self._rarity(term) for term in terms_of(topic)}
        weights |= {term: self._rarity(term) for term in terms_of(claim)}
        scores: Counter[int] = Counter()
        for term in sorted(weights):
            for index in self._holding.get(term, [])[:_COMMONEST]:
                if among is None or self.sentences[index].place.source in among:
                    scores[index] += weights[term]  # type: ignore[assignment]
        left = heapq.nlargest(_CANDIDATES, sorted(scores), scores.__getitem__)
        chosen: list[int] = []

        def gain(index: int) -> float:
            return math.fsum(weights.get(term, 0) for term in self.sentences[index].terms)

        def take(index: int) -> None:
            nonlocal characters
            size = len(self.sentences[index].text)
            if index not in chosen and (size <= characters or len(chosen) < 2):
                chosen.append(index)
                characters -= size

        while left and gain(best := max(left, key=gain)):
            take(best)
            left.remove(best)
            weights = {t: w for t, w in weights.items() if t not in self.sentences[best].terms}
        nearby = [n for i in chosen for n in (i - 1, i + 1) if self._are_neighbours(i, n)]
        # A paraphrase may share no word with its source, so the start fills what room is left.
        for index in (*nearby, *left, *range(min(len(self.sentences), _CANDIDATES))):
            fits = len(self.sentences[index].text) <= characters or not chosen
            if fits and (among is None or self.sentences[index].place.source in among):
                take(index)
        return chosen

    def answering(self, question: str) -> list[int]:
        """The sentences that a question points to, if those give a figure.

        A bare figure is checked against these alone, since it may well stand elsewhere too.
        """
        found = self.evidence(question, "", 0)
        after = (n + 1 for n in found if self._are_neighbours(n, n + 1))
        found += [n for n in after if n not in found and _CONTINUES.match(self.sentences[n].text)]
        is_pointed = terms_of(question) & self.sentences[found[0]].terms
        return found if is_pointed and figures_of(self.sentences[found[0]].text) else []

    def text_of(self, indices: Collection[int]) -> str:
        return " ".join(self.sentences[index].text for index in sorted(indices))

    def supporting(self, claim: str, evidence: Sequence[int]) -> list[int]:
        """The first, and those others that add two of the claim's words, or a figure."""
        wanted, found = terms_of(claim), list[int]()
        for index in evidence:
            new = wanted & self.sentences[index].terms
            if not found or len(new) > 1 or any(term.startswith("#") for term in new):
                found.append(index)
                wanted -= new
        return found

    def _rarity(self, term: str) -> float:
        return math.log(1 + len(self.sentences) / max(len(self._holding.get(term, ())), 1))

    def _are_neighbours(self, index: int, other: int) -> bool:
        source = self.sentences[index].place.source
        return 0 <= other < len(self.sentences) and self.sentences[other].place.source == source


def _sentences(source: int, text: str) -> Iterator[Sentence]:
    for span in sentences(unwrapped(text)):
        for piece in _PIECE.finditer(text, span.start, span.end):
            place = SourceSpan(source=source, start=piece.start(), end=piece.end())
            yield Sentence(place, piece[0], frozenset(terms_of(piece[0])))
