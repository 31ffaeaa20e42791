"""Verdicts: what was decided about a text, how surely, and on what evidence."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

from pydantic import Field, computed_field, model_validator

from jevfilter._util.model import Model, Probability, is_empty, is_none
from jevfilter.core.answers import Claim, Finding, NotJudged, Span


def redact(text: str, findings: Iterable[Finding]) -> str:
    """Replace each finding by its kind, as in `[EMAIL]`. Those that overlap become one."""
    parts, done = [], 0
    for finding in sorted(findings, key=lambda finding: (finding.start, -finding.end)):
        if finding.start >= done:
            parts += [text[done : finding.start], f"[{finding.kind.upper()}]"]
        done = max(done, finding.end)
    return "".join([*parts, text[done:]])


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


class Coverage(Model):
    """Whether a policy's guarantee extends to a verdict."""

    covered: bool

    promise: str
    """The guarantee, in words. It is about many verdicts, never about one."""

    reason: str | None = None
    """Why this one is not covered."""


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
    """That of the rules' evidence. Where they differ, each rule's in turn, with `|` between."""

    calibrated: bool = False
    """Whether `confidence` went through a calibration for this judge."""

    guarantee: Coverage | None = None
    """Whether the policy's guarantee covers this verdict. `None` if it has none."""

    findings: tuple[Finding, ...] = Field(default=(), exclude_if=is_empty)
    """What word lists, patterns and detectors found, in the text's order."""

    redacted: str | None = Field(default=None, exclude_if=is_none, repr=False)
    """Where a rule redacts, the text with that rule's findings replaced."""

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
    rule: str
    """The rule that decided if `fired`. Otherwise the closest, or one that got no answer."""

    claims: tuple[Claim, ...] = Field(default=(), exclude_if=is_empty)
    """For a rule about sources, every claim that was checked."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def fired(self) -> bool:
        """Whether `rule` reached a threshold, and so caused the action."""
        return self.action != "allow" and self.rules[self.rule].confidence is not None

    def summary(self) -> dict[str, Any]:
        summary = super().summary()
        summary.setdefault("findings", [])
        return summary

    @model_validator(mode="before")
    @classmethod
    def _ignore_fired(cls, data: Any) -> Any:
        if isinstance(data, dict) and "fired" in data:
            return {key: value for key, value in data.items() if key != "fired"}
        return data


Reason = Literal[
    "relevant",
    "standing",
    "linked",
    "similar",
    "overview",
    "pinned",
    "min_keep",
    "not_judged",
    "below_threshold",
    "outranked",
    "duplicate",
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
    standing: Probability | None = Field(default=None, exclude_if=is_none)
    """Its score within the retrieved set, where that decided. By default it is kept from 0.5."""
    compressed: str | None = Field(default=None, exclude_if=is_none, repr=False)
    """With `compress`, the text that is left of a kept passage."""
    spans: tuple[Span, ...] | None = Field(default=None, exclude_if=is_none)
    """Where in the original that text is."""
