"""The arithmetic on features, which fitting and judging share. Pure."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jevfilter.core.questions import Question
from jevfilter.judges.fitted.manifests import Boundary

Array = NDArray[Any]


def columns(questions: Mapping[str, Question]) -> Iterator[tuple[str, slice]]:
    """Where each question's labels are among a head's outputs."""
    start = 0
    for name, question in questions.items():
        yield name, slice(start, start := start + len(question.labels))


def odds_of(logits: Array, question: Question, when: Iterable[str]) -> Array:
    """The log-odds of some labels against the rest, for each row of a question's logits."""
    chosen = np.isin(question.labels, list(when))
    inside, outside = (np.logaddexp.reduce(logits[:, side], axis=1) for side in (chosen, ~chosen))
    return np.asarray(inside - outside)


def actions(odds: Mapping[str, Array], boundaries: Mapping[str, Boundary]) -> Array:
    """0 to allow, 1 to review and 2 to block, for each row."""
    each = [
        (odds[name] >= b.review).astype(int) + (odds[name] >= _block(b))
        for name, b in boundaries.items()
    ]
    return np.asarray(np.max(each, axis=0))


def doubts(odds: Mapping[str, Array], boundaries: Mapping[str, Boundary]) -> Array:
    """How likely the teacher is to act otherwise, if each rule's miss were its own bell curve.

    They are not quite that, which is no matter: this only ranks, and the limit is certified.
    """
    below = np.vectorize(lambda distance: math.erfc(-distance / math.sqrt(2)) / 2, otypes=[float])
    allowed = np.prod(
        [below((b.review - odds[n]) / b.error) for n, b in boundaries.items()], axis=0
    )
    unblocked = np.prod(
        [below((_block(b) - odds[n]) / b.error) for n, b in boundaries.items()], axis=0
    )
    chances = [allowed, unblocked - allowed, 1 - unblocked]
    return np.asarray(np.clip(1 - np.choose(actions(odds, boundaries), chances), 0, 1))


def _block(boundary: Boundary) -> float:
    return math.inf if boundary.block is None else boundary.block


def distances(similarities: Array) -> Array:
    """From each row's cosines with the known texts, how far it is from the nearest."""
    return np.asarray(1 - similarities.max(axis=1))
