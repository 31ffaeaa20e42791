"""Scores each passage within its retrieved set: its own score, its rank, and its links. Pure.

Stored guarantees rest on these features, so a change needs a new `SetModel.version`.
"""

import itertools
import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from jevfilter.core.verdicts import Reason
from jevfilter.policy.guarantees import log_odds, probability_of
from jevfilter.text.sentences import sentences
from jevfilter.text.words import FUNCTION_WORDS, stem, terms

Features = dict[str, float]

WEAK = 0.0
"""When no passage has these log-odds for a search, embeddings are asked too."""
_HOPELESS = -7.5  # Below this the reranker's order is noise, and the best passage anchors nothing.
_RELEVANT = log_odds(0.05)
_PLAIN = 3.0
"""From `_RELEVANT` up to here, a passage can be outranked by articles on what the query names."""
_OUTRANKED = 2.0  # And only when it is this far below the best.
_ARTICLE_TERMS = 20
_LARGEST_FITTED = 20
"""The weights were fitted on sets up to this size. In a larger one, nothing is outranked."""
_FLOOR = -10.5  # What the reranker gives any text on another subject.
_REAL_LINK = 0.02
_LONGEST_LINKED = 12_000  # Characters. A longer text shares names with any other by chance.
_ANCHORS = 6
_SIMILAR, _ON_TOPIC, _VERY_SIMILAR = 0.21, 0.15, 0.42  # Cosines.
_MOST_SIMILAR = 3
_CLEAR_LEAD = 0.1  # The nearest passage also passes when it is this far ahead of the next.
_LINKS_ONLY = {"own": 1.0, "bias": -_RELEVANT, "bridge": 8.0}
_LINKS = ("named", "names", "shared", "bridge")

_NAME = re.compile(r"\b(?:[A-ZÀ-ÞА-Я][^\W\d_]+|\d{4})\b")
# "The city where she was born" names nothing, so one passage has to lead to another.
_DESCRIPTION = re.compile(
    r"\b[Tt]he (?:[a-z]+ ){1,2}(?:of|where|that|who|whose|which|in which)\b|'s [a-z]"
)
_SUBJECT = re.compile(r"[\s#]*(?:The )?(.{2,60}?)(?: \(|,| is | was | are | were |\n)")
_QUALIFIER = re.compile(r"\(.*?\)|^\w+: ", re.MULTILINE)


@dataclass(frozen=True)
class Retrieved:
    """A query and its passages, with what the judges made of them."""

    query: str
    texts: Sequence[str]
    contexts: Sequence[str]
    odds: Sequence[float]
    """Each passage's raw log-odds."""
    cosines: Sequence[Sequence[float]] = ()
    """For each search that no passage plainly answers, its cosine with each passage."""
    topic: str | None = None
    """If the query asks for a summary, of what."""


class Standing(NamedTuple):
    score: float
    reason: Reason
    """What speaks most for the passage."""


def standings(found: Retrieved, weights: Mapping[str, float] | None) -> list[Standing]:
    """A score of 0.5 is the default line. No score depends on where that line is drawn."""
    if found.topic == "":
        return [Standing(1.0, "overview")] * len(found.texts)
    may_link = min(found.odds) < _RELEVANT and max(found.odds) > 0
    if not (weights or found.cosines or may_link):
        return [Standing(probability_of(odds - _RELEVANT), "standing") for odds in found.odds]
    passages, results = Passages(found), []
    own = passages.own_features()
    first = [_logit(weights, f, "first_") if weights else 0.0 for f in own]
    anchors = list(map(probability_of, first)) if weights else [_anchor(z) for z in found.odds]
    is_hopeless = weights and max(found.odds) < _HOPELESS
    enough = _RELEVANT
    if weights and len(own) <= _LARGEST_FITTED and passages.has_named_article(own):
        enough = max(enough, min(max(found.odds) - _OUTRANKED, _PLAIN))
    similar = _similarity(found)
    for index, (features, links) in enumerate(
        zip(own, passages.link_features(anchors), strict=True)
    ):
        alone = _logit(weights or _LINKS_ONLY, features)
        linked = _logit(weights or _LINKS_ONLY, features | links)
        if weights and found.odds[index] < _FLOOR:  # Rank alone keeps nothing this far off.
            alone = min(alone, found.odds[index] - _FLOOR)
            if max(links.values()) < _REAL_LINK:
                linked = alone
        if len(found.texts[index]) > _LONGEST_LINKED:  # It holds the query's words by chance.
            alone = linked = found.odds[index] - _RELEVANT
        if is_hopeless:
            alone = linked = min(linked, found.odds[index] - _HOPELESS)
        options: dict[Reason, float] = {
            "standing": max(alone, found.odds[index] - enough),
            "linked": linked,
            "similar": similar[index],
        }
        best = max(options.values())
        reason = next(r for r, odds in options.items() if odds >= min(best, 0))
        results.append(Standing(probability_of(best), reason))
    return results


def _logit(weights: Mapping[str, float], features: Features, prefix: str = "") -> float:
    return sum(weights.get(prefix + name, 0) * value for name, value in features.items())


def _anchor(odds: float) -> float:
    return probability_of(odds) if odds > 0 else 0.0


def _similarity(found: Retrieved) -> list[float]:
    """Log-odds from embeddings. The nearest few pass, or for a summary all on its topic."""
    best = [-math.inf] * len(found.texts)
    for cosines in found.cosines:
        # The reranker breaks near ties, since it sees the exact words.
        order = sorted(range(len(best)), key=lambda n: -cosines[n] - found.odds[n] / 100)
        for rank, index in enumerate(order):
            floor = _SIMILAR if rank < _MOST_SIMILAR else _VERY_SIMILAR
            if rank == 0 and len(order) > _MOST_SIMILAR:
                floor = min(floor, sorted(cosines)[-2] + _CLEAR_LEAD)
            best[index] = max(
                best[index], 10 * (cosines[index] - (_ON_TOPIC if found.topic else floor))
            )
    return best


class Passages:
    """The words of a set. A word counts for less, the more of the passages hold it."""

    def __init__(self, found: Retrieved) -> None:
        self._odds = [max(-12.0, min(odds, 12.0)) for odds in found.odds]
        self._query = terms(found.query)
        self._hops = hops_in(found.query)
        self._pairs = pairs = list(zip(found.contexts, found.texts, strict=True))
        self._titles = [_title(context, text) for context, text in pairs]
        self._terms = [
            terms(text) | title for text, title in zip(found.texts, self._titles, strict=True)
        ]
        self._names = [names_in(f"{context} {text}") - self._query for context, text in pairs]
        self._counts = Counter(itertools.chain(*self._terms))
        self._subjects = [title - self._query for title in self._titles]
        self._asked = [self._share(title, self._query) ** 2 for title in self._titles]

    def own_features(self) -> list[Features]:
        order = sorted(range(len(self._odds)), key=lambda index: -self._odds[index])
        ranks, best = {index: rank for rank, index in enumerate(order)}, order[0]
        left = self._query - self._terms[best]
        # The less that the best two passages convince, the more of the rest are needed.
        doubt = probability_of(-sum(self._odds[index] for index in order[:2]) / 6)
        return [
            {
                "bias": 1.0,
                "own": odds,
                "rank": math.log1p(ranks[index]),
                "doubt": doubt,
                "hops": self._hops,
                "size": math.log(min(max(len(order), 5), _LARGEST_FITTED)),
                "overlap": self._share(self._query, self._terms[index]),
                "uncovered": self._weight(left & self._terms[index]) / self._weight(self._query, 1),
                "asked": self._asked[index],
            }
            for index, odds in enumerate(self._odds)
        ]

    def has_named_article(self, own: Sequence[Features]) -> bool:
        """A lone sentence is no article, whatever it opens with."""
        return any(
            features["asked"] > 0.9
            and len(held) >= _ARTICLE_TERMS
            and (context or len(sentences(text)) > 1)
            for features, held, (context, text) in zip(own, self._terms, self._pairs, strict=True)
        )

    def link_features(self, anchors: Sequence[float]) -> list[Features]:
        """Each passage's strongest link to another, times the chance that the other is needed."""
        found = [dict.fromkeys(_LINKS, 0.0) for _ in anchors]
        for anchor in sorted(range(len(anchors)), key=lambda n: -anchors[n])[:_ANCHORS]:
            for index, own in enumerate(found):
                if index != anchor and anchors[anchor] > 0.02 and self._may_link(anchor, index):
                    for name, strength in self._links(anchor, index).items():
                        own[name] = max(own[name], anchors[anchor] * strength)
        return found

    def onward_link(self) -> float:
        """How plainly a passage on what the query names leads to another passage."""
        links = self.link_features(self._asked)
        return max(own[name] for own in links for name in ("named", "names", "shared"))

    def _may_link(self, anchor: int, other: int) -> bool:
        is_short = max(len(self._pairs[n][1]) for n in (anchor, other)) <= _LONGEST_LINKED
        return is_short and not (
            self._names[anchor].isdisjoint(self._names[other])
            and self._subjects[other].isdisjoint(self._terms[anchor])
            and self._subjects[anchor].isdisjoint(self._terms[other])
        )

    def _links(self, anchor: int, other: int) -> Features:
        title = self._subjects[other]
        named = self._share(title, self._terms[anchor]) ** 2
        shared = sum(
            1 / max(self._counts[n] - 1, 1) ** 1.5 for n in self._names[anchor] & self._names[other]
        )
        return {
            "named": named and named * min(1, 2 * self._weight(title)),
            "names": self._share(self._subjects[anchor], self._terms[other]) ** 2,
            "shared": 1 - math.exp(-shared / 2),
            "bridge": float(len(title) > 1 and title <= self._names[anchor]),
        }

    def _weight(self, some: set[str], otherwise: float = 0) -> float:
        return sum(1 / math.sqrt(self._counts[term] or 1) for term in sorted(some)) or otherwise

    def _share(self, some: set[str], among: set[str]) -> float:
        return self._weight(held) / self._weight(some) if (held := some & among) else 0.0


def hops_in(query: str) -> float:
    """From 0 to 1, how far the query describes its subjects in place of naming them."""
    return min(len(_DESCRIPTION.findall(query)), 4) / 4


def names_in(text: str) -> set[str]:
    """The stems of its capitalised words, and its years."""
    return {stem(word) for word in set(_NAME.findall(text)) if word.lower() not in FUNCTION_WORDS}


def _title(context: str, text: str) -> set[str]:
    """What a passage is about: its metadata, or else the names that it opens with."""
    if context:
        return terms(_QUALIFIER.sub(" ", context[:300]))
    return names_in(match[1]) if (match := _SUBJECT.match(text)) else set()
