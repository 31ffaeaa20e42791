"""Decides a past text again under another policy, from the evidence in its verdict."""

from jevfilter.core.answers import Answer, Evidence
from jevfilter.core.verdicts import ModerationVerdict
from jevfilter.pipeline.decide import decide_text
from jevfilter.policy import Policy


def redecided(verdict: ModerationVerdict, was: Policy, now: Policy) -> ModerationVerdict | None:
    """`None` if the new policy asks something that the old one did not get an answer to."""
    old, recorded = was.for_moderation(), {}
    for name, fingerprint in old.by_rule(verdict.fingerprint).items():
        rule, result = old.rules[name], verdict.rules[name]
        raw = result.confidence if result.raw is None else result.raw
        if raw is not None and not result.not_judged:
            shares = dict.fromkeys(rule.when, 0.0) | {rule.when[0]: raw, "": 1 - raw}
            answer = Answer(probabilities=shares, span=result.span)
            found = [finding for finding in verdict.findings if finding.rule == name]
            recorded[rule.wording, rule.judge] = Evidence(answer, fingerprint, findings=found)
    asked = {name: (rule.wording, rule.judge) for name, rule in now.for_moderation().rules.items()}
    if not recorded.keys() >= set(asked.values()):
        return None
    return decide_text(now, {name: recorded[key] for name, key in asked.items()}, None)
