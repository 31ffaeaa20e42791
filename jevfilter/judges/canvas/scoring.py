"""From reported log-probabilities to an answer, or to the reason that there is none."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from jevfilter.core.answers import Answer, NotJudged, Outcome, strayed
from jevfilter.core.errors import NotJudgedError, not_judged
from jevfilter.judges.canvas.engine import Rows
from jevfilter.judges.canvas.template import Slot

MASKED = -9999
"""What vLLM reports for a token that sampling settings removed."""

_ROUNDING = 0.02  # Allows for a softmax in bfloat16.


@dataclass(frozen=True)
class Draw:
    """One slot of one read."""

    shares: list[float]
    """The distribution among the labels."""

    mass: float
    """The labels' share of the whole vocabulary's probability."""

    @property
    def certainty(self) -> float:
        return max(self.shares) * self.mass


def log_probability(value: object) -> float:
    if not isinstance(value, float | int) or isinstance(value, bool) or value != value:
        raise not_judged("bad_answer", "a label's log-probability is missing or not a number")
    if value <= MASKED:
        raise not_judged("bad_answer", "a label was masked before it was read")
    return min(value, 1)


def score(slot: Slot, rows: Rows) -> Draw | NotJudged:
    if slot.position >= len(rows):
        return _bad("the reply ends before the answer's position")
    row = rows[slot.position]
    try:
        weights = [sum(math.exp(log_probability(row.get(t))) for t in own) for own in slot.labels]
    except NotJudgedError as error:
        return error.outcome
    mass = math.fsum(weights)
    if mass > 1 + _ROUNDING:
        return _bad("the labels' probabilities add up to more than 1")
    return Draw([w / mass if mass else 0 for w in weights], min(mass, 1))


def average(labels: Sequence[str], results: Sequence[Draw | NotJudged]) -> Outcome:
    """Make one answer of a slot's draws. One that strayed from the labels has no vote."""
    draws = []
    for result in results:
        if isinstance(result, NotJudged):
            return result
        draws.append(result)
    mass = math.fsum(draw.mass for draw in draws) / len(draws)
    if failure := strayed(mass):
        return failure
    votes = [draw.shares for draw in draws if not strayed(draw.mass)]
    means = (math.fsum(column) / len(votes) for column in zip(*votes, strict=True))
    distances = (
        math.fsum(abs(p - q) for p, q in zip(one, other, strict=True)) / 2
        for one, other in itertools.combinations(votes, 2)
    )
    return Answer(
        probabilities=dict(zip(labels, means, strict=True)),
        off_label=1 - mass,
        draws=len(votes),
        disagreement=min(1, max(distances)) if len(votes) > 1 else None,
    )


def _bad(message: str) -> NotJudged:
    return NotJudged(cause="bad_answer", message=message)
