"""Keeps what was found in one part of a text when another part was not judged."""

from collections.abc import Sequence

from pydantic import Field

from jevfilter.core.answers import Answer, NotJudged, Outcome


class PartlyJudged(NotJudged):
    """Not judged, though a part was. It is serialised as a plain `NotJudged`."""

    found: Answer = Field(exclude=True)
    labels: frozenset[str] = Field(exclude=True)
    """The unread part could only have raised the probability that `found` gives to these."""


def partly_judged(failure: NotJudged, found: Answer | None, labels: Sequence[str]) -> NotJudged:
    if found is None:
        return failure_of(failure)
    return PartlyJudged(
        cause=failure.cause, message=failure.message, found=found, labels=frozenset(labels)
    )


def failure_of(outcome: NotJudged) -> NotJudged:
    """The same without what was found."""
    if isinstance(outcome, PartlyJudged):
        return NotJudged(cause=outcome.cause, message=outcome.message)
    return outcome


def found_in(outcome: Outcome, labels: Sequence[str]) -> Answer | None:
    """An answer that gives these labels no more probability than the whole text would."""
    if isinstance(outcome, PartlyJudged):
        return outcome.found if outcome.labels == frozenset(labels) else None
    return outcome if outcome.judged else None


def is_answered(outcome: Outcome) -> bool:
    """Whether a model answered, for all of the text or for a part."""
    return outcome.judged or isinstance(outcome, PartlyJudged)


def likeliest(outcomes: Sequence[Outcome], labels: Sequence[str]) -> Outcome:
    """The answer that gives these labels the most. If one is missing, the whole is not judged."""
    answers = [answer for outcome in outcomes if (answer := found_in(outcome, labels))]
    best = max(answers, key=lambda answer: answer.probability(*labels), default=None)
    for outcome in outcomes:
        if not outcome.judged:
            return partly_judged(outcome, best, labels)
    assert best
    return best
