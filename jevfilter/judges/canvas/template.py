"""The reply as tokens with a slot for each answer, and the proof that a slot is one token."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from jevfilter.core.errors import ConfigError
from jevfilter.judges.wording import Marks, answer_lines

if TYPE_CHECKING:
    from jevfilter.judges.tokens import Ids, PlainTokenizer


@dataclass(frozen=True)
class Slot:
    position: int

    labels: tuple[Ids, ...]
    """For each label, the tokens that count as it."""


@dataclass(frozen=True)
class Template:
    ids: Ids
    slots: tuple[Slot, ...]


def lone_template(tokenizer: PlainTokenizer, marks: Marks, *, any_case: bool) -> Template:
    """A reply that is nothing but the answer."""
    labels = tuple(
        _spellings(tokenizer, mark, mark.capitalize()) if any_case else _spellings(tokenizer, mark)
        for mark in marks
    )
    _check_distinct(marks, labels)
    return Template(labels[0][:1], (Slot(0, labels),))


def numbered_template(tokenizer: PlainTokenizer, first: int, marks: Sequence[Marks]) -> Template:
    """One line for each question.

    Every label is written into the whole reply in turn, and must change exactly one token, at
    the same place as the question's other labels.
    """
    blank = tuple(own[0] for own in marks)
    ids = tokenizer.template(answer_lines(first, blank))
    slots = []
    for index, own in enumerate(marks):
        places, tokens = set(), []
        for mark in own[1:]:
            filled = (*blank[:index], mark, *blank[index + 1 :])
            other = tokenizer.template(answer_lines(first, filled))
            changed = [n for n, (a, b) in enumerate(zip(ids, other, strict=False)) if a != b]
            places.update(changed)
            if len(other) != len(ids) or len(changed) != 1 or len(places) != 1:
                raise ConfigError(
                    f"with this tokenizer, {own[0]!r} and {mark!r} do not differ by exactly one "
                    "token in an answer line. Set joint=false, which reads each question alone."
                )
            tokens.append(other[changed[0]])
        (position,) = places
        labels = tuple(
            tuple(dict.fromkeys([token, *_spellings(tokenizer, mark)]))
            for token, mark in zip([ids[position], *tokens], own, strict=True)
        )
        _check_distinct(own, labels)
        slots.append(Slot(position, labels))
    return Template(ids, tuple(slots))


def _spellings(tokenizer: PlainTokenizer, *words: str) -> Ids:
    """The single tokens that spell any of these words, with or without a space before."""
    tokens = []
    for word in words:
        for *lead, last in (tokenizer.template(word), tokenizer.template(f" {word}")):
            if all(map(tokenizer.is_blank, lead)) and not tokenizer.is_unknown(last):
                tokens.append(last)
    return tuple(dict.fromkeys(tokens))


def _check_distinct(marks: Marks, labels: Sequence[Ids]) -> None:
    seen: set[int] = set()
    for mark, tokens in zip(marks, labels, strict=True):
        if not tokens or not seen.isdisjoint(tokens):
            raise ConfigError(f"this tokenizer has no single token of its own for {mark!r}.")
        seen.update(tokens)
