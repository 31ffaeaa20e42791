"""What a judge returns: a distribution for each question, or the reason there is none."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field, field_validator

from jevfilter._util.model import Model, Probability
from jevfilter.core.questions import Question

Cause = Literal[
    "timeout",
    "unavailable",
    "overloaded",
    "too_long",
    "bad_input",
    "unreadable",
    "off_label",
    "abstained",
    "bad_answer",
    "error",
]


UNKNOWN = "unknown"
"""The fingerprint of a judge that is out of reach."""
MIN_LABEL_MASS = 0.01
"""With less than this on the labels, a language model was saying something else."""


class Span(Model):
    """A stretch of a text, in Python's string indices: `text[span.start : span.end]`."""

    start: int = Field(ge=0)
    end: int = Field(ge=0)


class Finding(Model):
    """Something that a rule found, at `text[start:end]`."""

    rule: str
    kind: str
    start: int = Field(ge=0)
    end: int = Field(ge=0)


class SourceSpan(Span):
    """`sources[source][start:end]`."""

    source: int = Field(ge=0)


class Claim(Span):
    """One of an answer's claims, at `text[start:end]`, and how it came out."""

    rule: str
    supported: bool
    confidence: Probability
    """That it is not supported, on the scale of its rule's threshold."""
    evidence: tuple[SourceSpan, ...] = ()
    """What supports it. For one that is not supported, what comes closest."""
    miscited: bool = False
    """Its citation mark names a source that does not exist, or does not say this."""


class Answer(Model):
    """A distribution over a question's labels."""

    judged: Literal[True] = True

    probabilities: Mapping[str, Probability]
    """Every label's probability, in the question's order."""

    span: Span | None = None
    """The part of the text that decided."""

    windows: int = Field(default=1, ge=1)
    """How many windows it took to read the text."""

    off_label: Probability | None = None
    """The share of a language model's probability that fell on none of the labels."""

    draws: int = Field(default=1, ge=1)
    """How many draws of noise were averaged."""

    disagreement: Probability | None = None
    """The most probability that moved between any two draws. `None` with only one."""

    @field_validator("probabilities")
    @classmethod
    def _sums_to_one(cls, probabilities: Mapping[str, float]) -> Mapping[str, float]:
        if not math.isclose(sum(probabilities.values()), 1, abs_tol=1e-4):
            raise ValueError("the probabilities must add up to 1")
        return probabilities

    @property
    def label(self) -> str:
        """The likeliest label."""
        return max(self.probabilities, key=self.probabilities.__getitem__)

    @property
    def confidence(self) -> float:
        """The probability of the likeliest label."""
        return self.probabilities[self.label]

    @property
    def score(self) -> float:
        """The expected level of a scored question, counting from 0."""
        return sum(level * p for level, p in enumerate(self.probabilities.values()))

    def probability(self, *labels: str) -> float:
        """The probability that the answer is one of these labels."""
        if len(labels) == 1:
            return self.probabilities[labels[0]]
        return min(1.0, sum(map(self.probabilities.__getitem__, labels)))


class NotJudged(Model):
    """The outcome of a question that got no answer. It is never a score."""

    judged: Literal[False] = False
    cause: Cause

    message: str
    """What happened. It holds none of the user's text."""

    @property
    def retryable(self) -> bool:
        """Whether asking again could help."""
        return self.cause in {"timeout", "unavailable", "overloaded"}


Outcome = Answer | NotJudged


def strayed(label_mass: float) -> NotJudged | None:
    """The outcome for a language model that put too little of its probability on the labels."""
    if label_mass >= MIN_LABEL_MASS:
        return None
    message = f"only {label_mass:.2%} of the model's probability is on the labels"
    return NotJudged(cause="off_label", message=message)


def answer_from(
    question: Question, logits: Sequence[float], off_label: float | None = None
) -> Outcome:
    """Take the softmax in double precision, so that near misses and near certainties survive."""
    if not all(map(math.isfinite, logits)):
        return NotJudged(cause="bad_answer", message="the model's output is not a number")
    top = max(logits)
    weights = [math.exp(logit - top) for logit in logits]
    total = sum(weights)
    shares = (weight / total for weight in weights)
    probabilities = dict(zip(question.labels, shares, strict=True))
    return Answer(probabilities=probabilities, off_label=off_label)


@dataclass(slots=True)
class Evidence:
    """What scoring found for one rule."""

    outcome: Outcome
    fingerprint: str
    """Identifies all that produced it: the model, and the steps before it."""
    parts: Sequence[Outcome] = ()
    """Where a query held several searches, the outcome of each."""
    findings: Sequence[Finding] = ()
    claims: Sequence[Claim] = ()
    """With raw confidences."""

    @property
    def spans(self) -> tuple[Span, ...]:
        """The parts of the text that it rests on."""
        return (self.outcome.span,) if self.outcome.judged and self.outcome.span else ()


class Response(Model):
    """One outcome for each question of a request, under the same names."""

    answers: Mapping[str, Annotated[Outcome, Field(union_mode="left_to_right")]]

    fingerprint: str
    """Identifies everything on the judge's side that shapes these numbers."""


class JudgeInfo(Model):
    """How a judge describes itself."""

    fingerprint: str
    """Changes whenever the same request could get other numbers."""

    capacity: int = Field(default=16, ge=1)
    """How many requests at once keep it busy."""

    max_characters: int = Field(default=1_000_000, ge=1)
    """The longest text that it takes, context included."""

    max_labels: int = Field(default=255, ge=2)
    """The most options or levels in one question."""

    details: Mapping[str, str] = Field(default_factory=dict)
    """What it found out about its model, for people to read."""

    roles: Mapping[str, str] = Field(default_factory=dict, exclude=True)
    """For a judge with several models, a narrower fingerprint for each kind of question."""
    problem: NotJudged | None = None
    """Why it cannot answer at present. The fingerprint is then `unknown`."""
