"""Which item a reviewer sees first. It does no I/O.

Each item is due at its arrival less a head start, and the earliest goes first. A head start is
finite, so whatever has waited longer than any of them is ahead of all newcomers.
"""

import math
from collections.abc import Iterable, Mapping

from jevfilter.core.verdicts import ModerationVerdict
from jevfilter.pipeline.decide import rule_action
from jevfilter.policy import Policy
from jevfilter.policy.rules import ModerationRule, Severity
from jevfilter.text.words import is_foreign

HEAD_START_HOURS: dict[Severity, float] = {"low": -4, "normal": 0, "high": 4, "urgent": 7 * 24}

_USUAL: dict[str, Severity] = {"self-harm": "urgent", "violence": "urgent", "spam": "low"}
_USUAL |= {"threat": "urgent", "threats": "urgent", "suicide": "urgent", "hate": "high"}
_REPORT_HOURS, _MOST_DOUBLINGS = 2, 6
_READ_CHARACTERS = 1000


def due(at: float, severity: Severity, complaints: int = 0) -> float:
    """The first complaint gains two hours, and so does each doubling, up to twelve."""
    gained = _REPORT_HOURS * min(math.log2(1 + complaints), _MOST_DOUBLINGS)
    return at - 3600 * (HEAD_START_HOURS[severity] + gained)


def severity_of(name: str, rule: ModerationRule | None) -> Severity:
    usual = _USUAL.get((rule and rule.head) or name.partition("/")[0].lower(), "normal")
    return (rule and rule.severity) or usual


def highest(severities: Iterable[Severity]) -> Severity:
    return max(severities, key=HEAD_START_HOURS.__getitem__)


def rules_behind(policy: Policy | None, verdict: ModerationVerdict) -> Mapping[str, ModerationRule]:
    """With the thresholds that applied to it."""
    is_answered = any(result.confidence is not None for result in verdict.rules.values())
    fingerprint = verdict.fingerprint if is_answered else None
    return policy.for_moderation().rules_for(fingerprint) if policy else {}


def gravest(policy: Policy | None, verdict: ModerationVerdict) -> tuple[str | None, Severity]:
    """The most severe rule that flagged it, whether or not that one decided."""
    if not verdict.fired:
        return None, "normal"
    rules = rules_behind(policy, verdict)
    flagged = {verdict.rule: severity_of(verdict.rule, rules.get(verdict.rule))}
    for name, rule in rules.items():
        if (own := verdict.rules[name]).confidence is not None and rule_action(
            rule, own
        ) != "allow":
            flagged[name] = severity_of(name, rule)
    return max(flagged.items(), key=lambda pair: HEAD_START_HOURS[pair[1]])


def language(text: str) -> str | None:
    """Its ISO 639-1 code. Detectors guess wildly on short texts, so plain English skips that."""
    if not any(map(str.isalpha, start := text[:_READ_CHARACTERS])):
        return None
    if not is_foreign(start):
        return "en"
    import py3langid

    return str(py3langid.classify(start)[0])
