"""Decides whether a text is allowed, reviewed or blocked."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Literal, cast

from jevfilter._util import sync
from jevfilter._util.concurrency import in_order
from jevfilter._util.model import trusted
from jevfilter.core.answers import NotJudged, Outcome
from jevfilter.core.arguments import checked_timeout, listed
from jevfilter.core.questions import Lane, Question, Request
from jevfilter.core.verdicts import ModerationVerdict, RuleResult, result_of
from jevfilter.judges.base import Judge
from jevfilter.judges.resolve import resolve_judge
from jevfilter.policy import Policy
from jevfilter.policy.guarantees import Coverage
from jevfilter.policy.rules import ModerationRule
from jevfilter.text.disguises import Plain, undisguised
from jevfilter.text.strings import sentences

Action = Literal["allow", "review", "block"]
Answers = Mapping[str, Outcome]

MAX_CLAIMS = 500
"""The most sentences in a text that is checked against sources. Each one rereads them all."""

_INLINE_CHARACTERS = 5000  # Looking for disguises in more would hold up the event loop.
_DISGUISE_CAUSES = {"unreadable", "abstained"}
_SEVERITY: tuple[Action, ...] = ("allow", "review", "block")


class Moderator:
    """Applies a policy's moderation rules to texts.

    Args:
        judge: A judge or its name. By default `$JEVFILTER_JUDGE`, or else `local`.
        policy: A policy, a built-in policy's name, or the path of a policy file.
        timeout: Seconds to wait for each request to the judge.
    """

    def __init__(
        self,
        judge: Judge | str | None = None,
        *,
        policy: Policy | str | os.PathLike[str] = "safety",
        timeout: float | None = None,
    ) -> None:
        self.policy = Policy.load(policy)
        self.needs_sources = self.policy.for_moderation().needs_sources
        self.judge = resolve_judge(judge)
        self._timeout = checked_timeout(timeout)

    async def amoderate(
        self,
        text: str,
        *,
        context: str = "",
        sources: Sequence[str] | None = None,
        tenant: str = "default",
        lane: Lane = "interactive",
    ) -> ModerationVerdict:
        """Judge one text.

        `context` is shown to the judge before the text. `sources` are the passages that the
        text should rest on, for policies such as `groundedness`.
        """
        if not isinstance(text, str):
            raise TypeError(f"`text` takes a string, not a {type(text).__name__}")
        table = self.policy.for_moderation()
        outcomes: dict[str, Outcome] = {}
        fingerprints: list[str] = []

        async def ask(about: str, questions: Mapping[str, Question], context: str = "") -> Answers:
            request = Request(
                text=about,
                context=context,
                questions=questions,
                tenant=tenant,
                lane=lane,
                timeout=self._timeout,
            )
            response = await self.judge.aask(request)
            if any(outcome.judged for outcome in response.answers.values()):
                fingerprints.append(response.fingerprint)
            return response.answers

        if questions := table.questions:
            outcomes |= await ask(text, questions, context)
            if _is_worth_rereading(outcomes) and (plain := await _undisguised(text)):
                for name, other in (await ask(plain.text, questions, context)).items():
                    outcomes[name] = _graver(table.rules[name], outcomes[name], other, plain)
        for name, rule in table.rules.items() if table.needs_sources else ():
            if rule.about == "sources":
                outcomes[name] = await _worst_claim(rule, text, sources, ask)
        # Should the model be replaced between two requests, the verdict names both.
        fingerprint = "+".join(dict.fromkeys(fingerprints))
        fingerprint = fingerprint or (await self.judge.adescribe()).fingerprint
        return decide_text(
            self.policy, outcomes, fingerprint, characters=len(text), has_context=bool(context)
        )

    async def amoderate_many(
        self, texts: Iterable[str], *, tenant: str = "default", lane: Lane = "interactive"
    ) -> list[ModerationVerdict]:
        """Judge texts concurrently, and return their verdicts in the same order."""
        capacity = (await self.judge.adescribe()).capacity
        return await in_order(
            lambda text: self.amoderate(text, tenant=tenant, lane=lane),
            listed(texts, "texts"),
            capacity,
        )

    def moderate(
        self,
        text: str,
        *,
        context: str = "",
        sources: Sequence[str] | None = None,
        tenant: str = "default",
        lane: Lane = "interactive",
    ) -> ModerationVerdict:
        """The sync form of `amoderate`."""
        return sync.run(
            self.amoderate(text, context=context, sources=sources, tenant=tenant, lane=lane)
        )

    def moderate_many(
        self, texts: Iterable[str], *, tenant: str = "default", lane: Lane = "interactive"
    ) -> list[ModerationVerdict]:
        """The sync form of `amoderate_many`."""
        return sync.run(self.amoderate_many(listed(texts, "texts"), tenant=tenant, lane=lane))


def _is_worth_rereading(outcomes: Answers) -> bool:
    return any(o.judged or o.cause in _DISGUISE_CAUSES for o in outcomes.values())


async def _undisguised(text: str) -> Plain | None:
    if len(text) < _INLINE_CHARACTERS:
        return undisguised(text)
    return await asyncio.to_thread(undisguised, text)


def _graver(rule: ModerationRule, as_written: Outcome, as_seen: Outcome, plain: Plain) -> Outcome:
    """Both readings count, so taking off what only looked like a disguise hides nothing."""
    if isinstance(as_seen, NotJudged):
        return as_seen
    if isinstance(as_written, NotJudged):
        if as_written.cause not in _DISGUISE_CAUSES:
            return as_written
    elif as_written.probability(*rule.when) >= as_seen.probability(*rule.when):
        return as_written
    return as_seen.model_copy(update={"span": as_seen.span and plain.original(as_seen.span)})


async def _worst_claim(
    rule: ModerationRule,
    text: str,
    sources: Sequence[str] | None,
    ask: Callable[[str, Mapping[str, Question]], Awaitable[Answers]],
) -> Outcome:
    """Check each sentence against the sources. The least supported one is the outcome."""
    evidence = "\n\n".join(() if sources is None else listed(sources, "sources"))
    if not evidence.strip():
        return NotJudged(cause="bad_input", message="the rule needs `sources`")
    spans = [s for s in sentences(text) if any(map(str.isalnum, text[s.start : s.end]))]
    if not spans:
        return NotJudged(cause="bad_input", message="the text makes no claim to check")
    if len(spans) > MAX_CLAIMS:
        message = f"the text has {len(spans):,} sentences, over the limit of {MAX_CLAIMS}"
        return NotJudged(cause="too_long", message=message)
    questions = {str(n): rule.to_question(text[s.start : s.end]) for n, s in enumerate(spans)}
    answers = []
    for span, outcome in zip(spans, (await ask(evidence, questions)).values(), strict=True):
        if isinstance(outcome, NotJudged):
            return outcome
        answers.append(outcome.model_copy(update={"span": span}))
    return max(answers, key=lambda answer: answer.probability(*rule.when))


def decide_text(
    policy: Policy,
    outcomes: Mapping[str, Outcome],
    fingerprint: str,
    *,
    characters: int = 0,
    has_context: bool = False,
) -> ModerationVerdict:
    """Go from outcomes to a verdict. Pure, so it can be replayed under another policy."""
    table = policy.for_moderation()
    is_answered = any(outcome.judged for outcome in outcomes.values())
    rules = table.rules_for(fingerprint if is_answered else None)
    results = {name: result_of(rule, outcomes[name]) for name, rule in rules.items()}
    coverage = None
    if guarantee := table.guarantee:
        doubts = (
            guarantee.doubt_about_settings(table.settings),
            guarantee.doubt_about_text(characters, all(o.judged for o in outcomes.values())),
            "only texts without context were seen" if has_context else None,
        )
        coverage = guarantee.coverage(doubts)
    return decide_results(policy, rules, results, fingerprint, coverage)


def decide_results(
    policy: Policy,
    rules: Mapping[str, ModerationRule],
    results: Mapping[str, RuleResult],
    fingerprint: str,
    coverage: Coverage | None = None,
) -> ModerationVerdict:
    """`rules` are the policy's, as they apply to that judge."""
    action, deciding = strictest_action(rules, results)
    confidences = [result.confidence for result in results.values()]
    judged = None not in confidences
    likeliest = results[deciding]
    if judged and (highest := max(cast(list[float], confidences))) != likeliest.confidence:
        likeliest = list(results.values())[confidences.index(highest)]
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
    }
    return trusted(ModerationVerdict, fields)


def strictest_action(
    rules: Mapping[str, ModerationRule], results: Mapping[str, RuleResult]
) -> tuple[Action, str]:
    """Give it with the rule that is surest of it."""
    # A calibrated confidence and a raw one are not on one scale, so a mix is compared raw.
    is_mixed = any(rule.calibration is None for rule in rules.values())
    gravest, deciding = (-1, 0.0), ""
    for name, rule in rules.items():
        result = results[name]
        sureness = (is_mixed and result.raw) or result.confidence or 0
        if (gravity := (_SEVERITY.index(rule_action(rule, result)), sureness)) > gravest:
            gravest, deciding = gravity, name
    return _SEVERITY[gravest[0]], deciding


def decide_unread(policy: Policy, outcome: NotJudged, fingerprint: str) -> ModerationVerdict:
    """Give the verdict on something that no judge could be asked about."""
    return decide_text(policy, dict.fromkeys(policy.for_moderation().rules, outcome), fingerprint)


def rule_action(rule: ModerationRule, result: RuleResult) -> Action:
    confidence, review_from = result.confidence, rule.review_threshold
    if confidence is None:
        fallback = rule.fallback(result.not_judged) if result.not_judged else "review"
        return "review" if fallback == "raise" else fallback
    if confidence >= result.threshold:
        return rule.action
    return "review" if review_from is not None and confidence >= review_from else "allow"
