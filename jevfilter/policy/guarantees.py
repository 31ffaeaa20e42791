"""What calibrating leaves in a policy: a map for each rule's confidence, and a promise."""

import bisect
import hashlib
import itertools
import json
import math
from collections.abc import Iterable, Sequence
from typing import Annotated, Literal

from pydantic import Field, field_validator

from jevfilter._util.model import Model, Probability
from jevfilter.core.verdicts import Coverage

MAX_LOG_ODDS = 40.0
"""Stands for a probability of exactly 1, and its negative for 0."""

_OUTER_SLOPE = 0.2
"""Beyond the scores that were seen, the map still ranks, but grows little surer."""

Measure = Literal["recall", "precision", "false_positive_rate", "complete"]
_Finite = Annotated[float, Field(ge=-1000, le=1000)]
_DOES = {"keep": "kept", "flag": "flagged", "block": "blocked"}


def log_odds(probability: float) -> float:
    if not 0 < probability < 1:
        return math.copysign(MAX_LOG_ODDS, probability - 0.5)
    return max(-MAX_LOG_ODDS, math.log(probability) - math.log1p(-probability))


def probability_of(odds: float) -> float:
    return 1 / (1 + math.exp(-odds)) if odds > -700 else 0.0


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


class Spread(Model):
    """How a rule's raw confidences were distributed, to compare live ones with."""

    rows: int = Field(ge=1)

    cases: int = Field(ge=1)
    """How many of those were independent."""

    shares: tuple[tuple[Probability, Probability], ...] = Field(min_length=1, max_length=100)
    """Confidences, each with the share of rows at or below it."""


class Calibration(Model):
    """A rising map from one judge's confidences, for one wording, to probabilities."""

    fingerprint: str
    wording: str

    log_odds: tuple[tuple[_Finite, _Finite], ...] = Field(min_length=2, max_length=100)
    """Points of raw and calibrated log-odds. Straight lines join them."""

    raw_thresholds: tuple[tuple[Probability, Probability], ...] = ()
    """The thresholds that were written with it, each with the raw one that it stands for."""

    spread: Spread | None = None

    @field_validator("log_odds")
    @classmethod
    def _rises(cls, points: Sequence[tuple[float, float]]) -> Sequence[tuple[float, float]]:
        if not all(a < c and b < d for (a, b), (c, d) in itertools.pairwise(points)):
            raise ValueError("each point must be above the last in both numbers")
        return points

    def apply(self, raw: float) -> float:
        return self.at(log_odds(raw))

    def at(self, raw_log_odds: float) -> float:
        return probability_of(_along(self.log_odds, raw_log_odds, _OUTER_SLOPE))

    def invert(self, calibrated: float) -> float:
        points = [(y, x) for x, y in self.log_odds]
        return probability_of(_along(points, log_odds(calibrated), 1 / _OUTER_SLOPE))


def _along(points: Sequence[tuple[float, float]], x: float, outer_slope: float) -> float:
    after = bisect.bisect_right(points, (x, math.inf))
    x0, y0 = points[max(after - 1, 0)]
    if after in {0, len(points)}:
        return y0 + (x - x0) * outer_slope
    x1, y1 = points[after]
    return y0 + (x - x0) * (y1 - y0) / (x1 - x0)


class Target(Model):
    measure: Measure
    value: float = Field(gt=0, lt=1)

    action: Literal["keep", "flag", "block"]
    """What is measured. To flag is to block or to send to review."""

    @property
    def is_about_misses(self) -> bool:
        return self.measure in {"recall", "complete"}

    @property
    def error_rate(self) -> float:
        """The most that may go wrong."""
        return self.value if self.measure == "false_positive_rate" else 1 - self.value

    def __str__(self) -> str:
        share, done = f"{100 * self.value:.6g}%", _DOES[self.action]
        good, bad = ("relevant passages", "irrelevant passages")
        if self.action != "keep":
            good, bad = ("violations", "clean texts")
        if self.measure == "complete":
            return f"at least {share} of queries keep all their relevant passages"
        if self.measure == "recall":
            return f"at least {share} of {good} are {done}"
        if self.measure == "precision":
            kind = "passages are relevant" if self.action == "keep" else "texts are violations"
            return f"at least {share} of {done} {kind}"
        return f"at most {share} of {bad} are {done}"


class Guarantee(Model):
    """What was shown of a table's final actions, and under which conditions."""

    targets: tuple[Target, ...] = Field(min_length=1)

    confidence: float | None = Field(default=None, gt=0, lt=1)
    """That all the targets hold. `None` for an estimate from a weighted sample."""

    per: str | None = None
    """Shares are averaged over these, such as `query`, and not over rows."""

    strata: str | None = None
    """The targets hold for each value of this column that was seen."""

    fingerprint: str

    settings: str
    """A digest of the table. Under any other, the guarantee is void."""

    labels: str
    """A digest of the rows that it was calibrated on."""

    characters: tuple[int, int]
    """The shortest and the longest text."""

    passages: tuple[int, int] | None = None
    """The fewest and the most for a query, where limits make that matter."""

    metadata: tuple[str, ...] = ()
    labelled_by: str | None = None
    """The judge that gave the labels, where no person did."""
    rule: str | None = None
    """The one rule that it is about. By default it is about the whole table."""

    def __str__(self) -> str:
        sure = "As an estimate, with no guarantee"
        if self.confidence:
            sure = f"With {100 * self.confidence:.6g}% confidence"
        scope = f", on average per {self.per}" if self.per else ""
        if self.rule:
            scope = f" by the rule {self.rule!r}{scope}"
        if self.strata:
            scope += f", in each {self.strata}"
        if self.labelled_by:
            scope += f", relative to the labels of the judge {self.labelled_by}"
        return f"{sure}, {' and '.join(map(str, self.targets))}{scope}."

    def coverage(self, doubts: Iterable[str | None]) -> Coverage:
        """A verdict is covered unless this is an estimate, or there is some reason for doubt."""
        reason = next(filter(None, doubts), None) if self.confidence else "it is only an estimate"
        return Coverage(covered=reason is None, promise=str(self), reason=reason)

    def doubt_about_text(self, characters: int, judged: bool) -> str | None:
        shortest, longest = self.characters
        if not judged:
            return "the text was not judged"
        if not shortest <= characters <= longest:
            return f"only texts of {shortest:,} to {longest:,} characters were seen"
        return None

    def doubt_about_settings(self, settings: str) -> str | None:
        return (
            None if settings == self.settings else "the policy has changed since it was calibrated"
        )
