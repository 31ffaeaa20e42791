"""Labelled rows, and which of them can be counted."""

import logging
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from jevfilter.calibration.bounds import Floats, Ints
from jevfilter.calibration.search import CONTESTED
from jevfilter.core.errors import ConfigError
from jevfilter.pipeline.prepare import Subject, context_of
from jevfilter.policy.guarantees import digest
from jevfilter.text.strings import canonical

logger = logging.getLogger("jevfilter")


@dataclass(frozen=True, repr=False, eq=False)
class Example:
    line: int
    text: str

    label: int | None
    """1 for relevant or a violation, 0 for neither, or `CONTESTED`. `None` if it cannot count."""

    query: str | None = None
    history: tuple[str, ...] = ()
    metadata: Mapping[str, object] = field(default_factory=dict)
    sources: tuple[str, ...] | None = None
    group: str | None = None
    stratum: str | None = None
    weight: float = 1.0
    question: str = ""
    """What the text answers, for a rule about sources."""
    action: str | None = None
    """What the model did with it, where the file says."""

    @cached_property
    def identity(self) -> Hashable:
        """All that the judge sees, but for differences that make no new case."""
        query = (self.query and canonical(self.query)) or self.question or self.query
        return canonical(self.text), query, self.history, self.sources, repr(self.metadata)

    @cached_property
    def batch(self) -> Hashable:
        """What it is decided together with."""
        return self.identity if self.query is None else (canonical(self.query), self.history)

    @property
    def subject(self) -> Subject:
        return Subject(
            self.text,
            self.query or self.question,
            self.history,
            context_of(self.metadata),
            self.sources or (),
        )

    @property
    def unit(self) -> Hashable:
        """What it is not independent of."""
        return self.batch if self.group is None else self.group


def lines_of(examples: Iterable[Example]) -> str:
    lines = sorted({example.line for example in examples})
    more = f" and {len(lines) - 5:,} more" if len(lines) > 5 else ""
    return f"line{'s' if len(lines) > 1 else ''} {', '.join(map(str, lines[:5]))}{more}"


def usable(examples: Sequence[Example]) -> list[Example]:
    """Merge repeats, and leave out what has no label, saying so."""
    merged: dict[Hashable, Example] = {}
    repeats, contested = [], []
    for example in examples:
        first = merged.setdefault(example.identity, example)
        if first is not example:
            repeats.append(example)
            if first.label is None:
                merged[example.identity] = example
            elif example.label not in {None, first.label}:
                contested += [first, example]
                merged[example.identity] = replace(first, label=CONTESTED)
    if repeats:
        logger.warning("Repeats of an earlier row count once: %s.", lines_of(repeats))
    if contested:
        logger.warning(
            "Labelled both ways, and counted whichever way is worse: %s.", lines_of(contested)
        )
    kept = list(merged.values())
    return without(kept, [e for e in kept if e.label is None], "have no label")


def without(examples: Sequence[Example], unwanted: Sequence[Example], why: str) -> list[Example]:
    """Leave rows out. Their queries go too: a share of a part is not the query's."""
    batches = {example.batch for example in unwanted}
    kept = [example for example in examples if example.batch not in batches]
    if unwanted:
        whole = (
            ", with the rest of their queries" if len(kept) + len(unwanted) < len(examples) else ""
        )
        logger.warning("Left out rows that %s%s: %s.", why, whole, lines_of(unwanted))
    return kept


class Columns:
    """Examples as arrays."""

    def __init__(self, examples: Sequence[Example]) -> None:
        self.labels: Ints = np.array([example.label for example in examples], np.int64)
        self.truth: Floats = np.where(self.labels == CONTESTED, 0.5, self.labels)
        self.units = _numbered(example.unit for example in examples)
        self.batches = _numbered(example.batch for example in examples)
        weights = np.array([example.weight for example in examples])
        self.weights: Floats | None = weights if len(set(weights)) > 1 else None
        self.strata: Ints | None = None
        if any(example.stratum is not None for example in examples):
            self.strata = _numbered(example.stratum for example in examples)
        self.digest = digest(sorted(repr(example.identity) for example in examples))
        _check_shared(examples, "batch", "group", "a query's rows are in different groups")
        _check_shared(examples, "unit", "stratum", "a query's or a group's rows differ in stratum")
        _check_shared(examples, "unit", "weight", "a query's or a group's rows differ in weight")
        if self.strata is not None:
            _check_shared(examples, "stratum", "weight", "a stratum's rows differ in weight")

    def check_both_classes(self, positive: str) -> None:
        if not len(self.labels):
            raise ConfigError("no labelled rows are left. Fill in the column `label`.")
        for label, kind in ((1, positive), (0, f"not {positive}")):
            if label not in self.labels:
                raise ConfigError(
                    f"none of the {len(self.labels):,} rows is labelled as {kind}. Both kinds are "
                    "needed: label more rows, or name the labels that count with --positive."
                )


def _numbered(keys: Iterable[Hashable]) -> Ints:
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)


def _check_shared(examples: Sequence[Example], by: str, value: str, problem: str) -> None:
    firsts: dict[Hashable, Example] = {}
    for example in examples:
        first = firsts.setdefault(getattr(example, by), example)
        if getattr(first, value) != getattr(example, value):
            raise ConfigError(f"{lines_of([first, example])}: {problem}.")
