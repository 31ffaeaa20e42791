"""From evidence to rules' results, and to a text's verdict. Pure, so it can be replayed."""

from collections.abc import Mapping, Sequence
from typing import Literal, TypeVar

from jevfilter._util.model import trusted
from jevfilter.core.answers import Claim, Evidence, Finding, NotJudged, Span
from jevfilter.core.errors import NotJudgedError
from jevfilter.core.verdicts import ModerationVerdict, RuleResult, redact
from jevfilter.pipeline.prepare import Subject
from jevfilter.policy import Policy
from jevfilter.policy.rules import FilterRule, ModerationRule, Rule
from jevfilter.policy.tables import BaseTable, is_multilingual, joined
from jevfilter.text.partial import failure_of, found_in, is_answered

Action = Literal["allow", "review", "block"]
R = TypeVar("R", FilterRule, ModerationRule)

_ALLOW: Action = "allow"
_SEVERITY: dict[Action, int] = {"allow": 0, "review": 1, "block": 2}


def results_of(
    table: BaseTable[R], evidence: Mapping[str, Evidence]
) -> tuple[dict[str, RuleResult], Mapping[str, R], str]:
    """Give each rule's result, the rules as they apply to that evidence, and its fingerprint."""
    fingerprints, has_answers = [], False
    for own in evidence.values():
        fingerprints.append(own.fingerprint)
        has_answers = has_answers or is_answered(own.outcome)
    fingerprint = joined(fingerprints)
    rules = table.rules_for(fingerprint if has_answers else None)
    results = {}
    for name, rule in rules.items():
        outcome = evidence[name].outcome
        if outcome.judged:
            results[name] = result_for(rule, outcome.probability(*rule.when), outcome.span)
        elif rule.fallback(outcome) == "raise":
            raise NotJudgedError(failure_of(outcome))
        else:
            results[name] = _not_judged(rule, outcome)
    return results, rules, fingerprint


def _not_judged(rule: FilterRule | ModerationRule, outcome: NotJudged) -> RuleResult:
    """What the part that was read has earned stands. A part that looks harmless gets no score."""
    failure = failure_of(outcome)
    if found := found_in(outcome, rule.when):
        result = result_for(rule, found.probability(*rule.when), found.span)
        if isinstance(rule, ModerationRule):
            if rule_action(rule, result) != "allow":
                return result.model_copy(update={"not_judged": failure})
        elif result.fired:  # A passage with a failure gets the fallback, which must not undo this.
            agrees = rule.fallback(failure) == rule.action
            return result.model_copy(update={"not_judged": failure}) if agrees else result
    return RuleResult(confidence=None, threshold=rule.threshold, not_judged=failure)


def findings_of(evidence: Mapping[str, Evidence]) -> tuple[Finding, ...]:
    found = [finding for own in evidence.values() for finding in own.findings]
    return tuple(sorted(found, key=lambda finding: finding.start)) if found else ()


def redacted(
    table: BaseTable[R], results: Mapping[str, RuleResult], findings: Sequence[Finding], text: str
) -> str | None:
    """`None` if no rule redacts, or if one that does was not judged: the text is not safe then."""
    names = table.redacting
    if not names or any(results[name].not_judged for name in names):
        return None
    return redact(text, (finding for finding in findings if finding.rule in names))


def result_for(rule: Rule, raw: float, span: Span | None = None) -> RuleResult:
    """The result for a judge's own confidence, under a rule that suits that judge."""
    calibration = rule.calibration
    confidence, own = (calibration.apply(raw), raw) if calibration else (raw, None)
    return trusted(
        RuleResult,
        {
            "confidence": confidence,
            "threshold": rule.threshold,
            "span": span,
            "not_judged": None,
            "raw": own,
        },
    )


def decide_text(
    policy: Policy, evidence: Mapping[str, Evidence], subject: Subject | None
) -> ModerationVerdict:
    """Without the subject, the verdict says nothing of a guarantee."""
    table, coverage = policy.for_moderation(), None
    results, rules, fingerprint = results_of(table, evidence)
    action, deciding = strictest_action(rules, results)
    judged, likeliest = True, results[deciding]
    for result in results.values():
        if result.confidence is None or result.not_judged:
            judged = False
        elif result.confidence > (likeliest.confidence or 0):
            likeliest = result
    promising = table.alone[deciding] if table.rules[deciding].guarantee else table
    if subject and (guarantee := promising.guarantee):
        doubts = (
            guarantee.doubt_about_settings(promising.settings),
            guarantee.doubt_about_text(len(subject.text), judged),
            "only texts without context were seen" if subject.context else None,
            "only texts without images were seen" if subject.images else None,
            "only English was seen"
            if is_multilingual(fingerprint, guarantee.fingerprint)
            else None,
        )
        coverage = guarantee.coverage(doubts)
    findings, claims = findings_of(evidence), _claims(rules, evidence)
    if claims and (struck := [claim for claim in claims if not claim.supported]):
        more = (
            Finding(
                rule=c.rule,
                kind="miscited" if c.miscited else "unsupported",
                start=c.start,
                end=c.end,
            )
            for c in struck
        )
        findings = tuple(sorted([*findings, *more], key=lambda finding: finding.start))
    fields = {
        "action": action,
        "judged": judged,
        "confidence": likeliest.confidence if judged else None,
        "rule": deciding,
        "span": results[deciding].span,
        "rules": results,
        "policy": policy.label,
        "fingerprint": fingerprint,
        "calibrated": judged and likeliest.raw is not None,
        "guarantee": coverage,
        "findings": findings,
        "claims": claims,
        "redacted": redacted(table, results, findings, subject.text) if subject else None,
    }
    return trusted(ModerationVerdict, fields)


def _claims(
    rules: Mapping[str, ModerationRule], evidence: Mapping[str, Evidence]
) -> tuple[Claim, ...]:
    """A claim is supported if it would not make its rule fire."""
    found = []
    for name, own in evidence.items():
        for claim in own.claims:
            result = result_for(rules[name], claim.confidence)
            supported = rule_action(rules[name], result) == "allow"
            found.append(
                claim.model_copy(update={"confidence": result.confidence, "supported": supported})
            )
    return tuple(found)


def strictest_action(
    rules: Mapping[str, ModerationRule], results: Mapping[str, RuleResult]
) -> tuple[Action, str]:
    """Give it with the rule that is surest of it."""
    # A calibrated confidence and a raw one are not on one scale, so a mix is compared raw.
    is_mixed = any(rule.calibration is None for rule in rules.values())
    highest, deciding, action = (-1, 0.0), "", _ALLOW
    for name, rule in rules.items():
        result = results[name]
        sureness = (is_mixed and result.raw) or result.confidence or 0
        if (rank := (_SEVERITY[own := rule_action(rule, result)], sureness)) > highest:
            highest, deciding, action = rank, name, own
    return action, deciding


def rule_action(rule: ModerationRule, result: RuleResult) -> Action:
    """For a text that was read in part, the stricter of what that earned and the fallback."""
    confidence, review_from = result.confidence, rule.review_threshold
    earned: Action = "allow"
    if confidence is not None and confidence >= result.threshold:
        earned = rule.action
    elif confidence is not None and review_from is not None and confidence >= review_from:
        earned = "review"
    if confidence is not None and not result.not_judged:
        return earned
    fallback = rule.fallback(result.not_judged) if result.not_judged else "review"
    otherwise: Action = "review" if fallback == "raise" else fallback
    return earned if _SEVERITY[earned] > _SEVERITY[otherwise] else otherwise
