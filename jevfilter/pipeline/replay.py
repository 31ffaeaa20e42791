"""Decides a past item again under another policy, from the confidences that were recorded."""

from __future__ import annotations

from jevfilter.core.verdicts import ModerationVerdict, result_for
from jevfilter.pipeline.moderator import decide_results
from jevfilter.policy import Policy


def redecided(verdict: ModerationVerdict, was: Policy, now: Policy) -> ModerationVerdict | None:
    """`None` if the new policy asks something that the old one did not get an answer to."""
    old_rules = was.for_moderation().rules
    answered = {
        old_rules[name].wording: result
        for name, result in verdict.rules.items()
        if result.confidence is not None
    }
    table = now.for_moderation()
    if not all(rule.wording in answered for rule in table.rules.values()):
        return None
    rules, results = table.rules_for(verdict.fingerprint), {}
    for name, rule in rules.items():
        old = answered[rule.wording]
        raw = old.confidence if old.raw is None else old.raw
        results[name] = result_for(rule, raw or 0, old.span)
    return decide_results(now, rules, results, verdict.fingerprint)
