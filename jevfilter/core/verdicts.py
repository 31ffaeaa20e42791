"""Verdicts: what was decided about a text, how surely, and on what evidence."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

from jevfilter._util.model import Model, Probability, trusted
from jevfilter.core.answers import NotJudged, Outcome, Span
from jevfilter.core.errors import NotJudgedError
from jevfilter.policy.guarantees import Coverage
from jevfilter.policy.rules import FilterRule, ModerationRule


class RuleResult(Model):
    """How one rule came out."""

    confidence: Probability | None
    """`None` when the rule was not judged."""

    threshold: Probability
    span: Span | None = None
    not_judged: NotJudged | None = None

    raw: Probability | None = None
    """The judge's own confidence, where `confidence` was calibrated from it."""

    @property
    def fired(self) -> bool:
        """Whether the confidence reached the threshold."""
        return self.confidence is not None and self.confidence >= self.threshold


def result_of(rule: FilterRule | ModerationRule, outcome: Outcome) -> RuleResult:
    """Read an outcome as the rule does, raising if the rule says so."""
    if not outcome.judged:
        if rule.fallback(outcome) == "raise":
            raise NotJudgedError(outcome)
        return RuleResult(confidence=None, threshold=rule.threshold, not_judged=outcome)
    return result_for(rule, outcome.probability(*rule.when), outcome.span)


def result_for(
    rule: FilterRule | ModerationRule, raw: float, span: Span | None = None
) -> RuleResult:
    """The result for a judge's own confidence, under a rule that suits that judge."""
    calibration = rule.calibration
    fields = {
        "confidence": calibration.apply(raw) if calibration else raw,
        "threshold": rule.threshold,
        "span": span,
        "not_judged": None,
        "raw": raw if calibration else None,
    }
    return trusted(RuleResult, fields)


class _Verdict(Model):
    action: str

    judged: bool
    """Whether every rule got an answer."""

    confidence: Probability | None

    rule: str
    """The rule that decided."""

    span: Span | None
    """The part of the text that decided."""

    rules: Mapping[str, RuleResult]

    policy: str
    """The policy's name and the digest of its content, as `name@digest`."""

    fingerprint: str
    """The judge's fingerprint."""

    calibrated: bool = False
    """Whether `confidence` went through a calibration for this judge."""

    guarantee: Coverage | None = None
    """Whether the policy's guarantee covers this verdict. `None` if it has none."""

    @property
    def not_judged(self) -> NotJudged | None:
        """The first reason why some rule got no answer."""
        return next(filter(None, (result.not_judged for result in self.rules.values())), None)

    def summary(self) -> dict[str, Any]:
        """The verdict as plain JSON values, as the commands and the integrations attach it."""
        summary = self.model_dump(mode="json", exclude={"index"})
        if not self.guarantee:
            del summary["guarantee"]
        summary["rules"] = {name: result.confidence for name, result in self.rules.items()}
        if failure := self.not_judged:
            summary |= {"cause": failure.cause, "error": failure.message}
        return summary


class ModerationVerdict(_Verdict):
    """What to do with a text."""

    action: Literal["allow", "review", "block"]

    confidence: Probability | None
    """Of the likeliest violation. `None` unless every rule was judged."""


Reason = Literal[
    "relevant",
    "pinned",
    "min_keep",
    "not_judged",
    "below_threshold",
    "screened",
    "top_k",
    "token_budget",
]


class PassageVerdict(_Verdict):
    """What to do with a retrieved passage. In shadow mode, what would have been done."""

    action: Literal["keep", "drop"]

    confidence: Probability | None
    """Of relevance. `None` unless every rule was judged."""

    reason: Reason

    index: int
    """The passage's place in the input."""
