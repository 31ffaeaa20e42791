"""Decides which passages stay. Pure: no model and no I/O, so a decision can be replayed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from jevfilter.core.answers import Finding
from jevfilter.core.verdicts import Coverage, PassageVerdict, Reason, RuleResult
from jevfilter.pipeline.decide import redacted
from jevfilter.pipeline.standing import Standing
from jevfilter.policy import FilterPolicy, Policy
from jevfilter.policy.tables import is_multilingual
from jevfilter.text.duplicates import Seen


@dataclass(frozen=True)
class Candidate:
    """All that the decision needs to know of a passage."""

    results: Mapping[str, RuleResult]
    fingerprint: str
    pinned: bool = False
    tokens: int = 0
    text: str = field(default="", repr=False)
    standing: Standing | None = None
    findings: tuple[Finding, ...] = ()

    @property
    def judged(self) -> bool:
        return not any(result.not_judged for result in self.results.values())


@dataclass(frozen=True)
class Decision:
    keep: bool
    reason: Reason
    rule: str


def select(
    policy: FilterPolicy, candidates: Sequence[Candidate]
) -> tuple[list[Decision], list[int]]:
    """Return a decision for each candidate, and the indices that stay, in the policy's order.

    From strongest to weakest: the screen, pins, `dedupe`, `top_k` and the budget, `min_keep`,
    and thresholds.
    """
    ranking_rule = policy.ranking_rule
    decisions = [_by_rules(policy, candidate) for candidate in candidates]

    def relevance(index: int) -> float:
        confidence = candidates[index].results[ranking_rule].confidence
        return -1 if confidence is None else confidence

    order = sorted(
        range(len(candidates)),
        key=lambda i: (
            not candidates[i].pinned,
            not decisions[i].keep,
            merit(policy, candidates[i]),
        ),
    )
    kept: list[int] = []
    tokens, seen = 0, Seen()
    for index in order:
        candidate, decision = candidates[index], decisions[index]
        if policy.rules[decision.rule].action == "drop" and not decision.keep:
            continue
        limit = _limit_reached(policy, len(kept) + 1, tokens + candidate.tokens)
        if candidate.pinned:
            decision = Decision(True, "pinned", decision.rule)
        elif (
            policy.dedupe
            and (decision.keep or len(kept) < policy.min_keep)
            and seen.holds(candidate.text)
        ):
            decision = Decision(False, "duplicate", decision.rule)
        elif decision.keep and limit:
            decision = Decision(False, limit, decision.rule)
        elif not decision.keep and not limit and len(kept) < policy.min_keep:
            decision = Decision(True, "min_keep", decision.rule)
        decisions[index] = decision
        if decision.keep:
            kept.append(index)
            tokens += candidate.tokens
            if policy.dedupe:
                seen.add(candidate.text)
    kept.sort()
    if policy.order == "ranked":
        kept.sort(key=relevance, reverse=True)
    return decisions, kept


def merit(policy: FilterPolicy, candidate: Candidate) -> tuple[float, float]:
    """Sorts the best first: by standing where there is one, and then by relevance."""
    confidence = candidate.results[policy.ranking_rule].confidence
    standing = candidate.standing.score if candidate.standing else 0
    return -standing, 1 if confidence is None else -confidence


def _by_rules(policy: FilterPolicy, candidate: Candidate) -> Decision:
    """Apply the rules alone, screens first."""
    unanswered = None
    reason: Reason = "relevant"
    for name, rule in sorted(policy.rules.items(), key=lambda item: item[1].action != "drop"):
        result = candidate.results[name]
        if result.not_judged:
            if rule.fallback(result.not_judged) == "drop":
                return Decision(False, "not_judged", name)
            unanswered = name
        elif rule.action == "drop" and result.fired and not rule.redact:
            return Decision(False, "screened", name)
        elif rule.by_set and name == policy.ranking_rule and candidate.standing:
            if candidate.standing.score < rule.by_set.threshold:
                return Decision(False, "outranked" if result.fired else "below_threshold", name)
            reason = "relevant" if result.fired else candidate.standing.reason
        elif rule.action == "keep" and not result.fired:
            return Decision(False, "below_threshold", name)
    if unanswered:
        return Decision(True, "not_judged", unanswered)
    return Decision(True, reason, policy.ranking_rule)


def _limit_reached(policy: FilterPolicy, count: int, tokens: int) -> Reason | None:
    if policy.top_k is not None and count > policy.top_k:
        return "top_k"
    if policy.token_budget is not None and tokens > policy.token_budget:
        return "token_budget"
    return None


def decide_passages(
    policy: Policy, candidates: Sequence[Candidate], doubt: str | None = None
) -> tuple[list[PassageVerdict], list[int]]:
    """Go from the rules' results to verdicts, and to the indices that stay."""
    section, label = policy.for_filter(), policy.label
    decisions, kept = select(section, candidates)
    coverages = _coverages(section, candidates, doubt)
    verdicts = []
    for index, (candidate, decision) in enumerate(zip(candidates, decisions, strict=True)):
        results, judged = candidate.results, candidate.judged
        verdicts.append(
            PassageVerdict(
                action="keep" if decision.keep else "drop",
                judged=judged,
                confidence=results[section.ranking_rule].confidence if judged else None,
                reason=decision.reason,
                rule=decision.rule,
                span=results[decision.rule].span,
                rules=results,
                index=index,
                standing=candidate.standing.score if candidate.standing else None,
                policy=label,
                fingerprint=candidate.fingerprint,
                calibrated=judged and results[section.ranking_rule].raw is not None,
                guarantee=coverages[index],
                findings=candidate.findings,
                redacted=redacted(section, results, candidate.findings, candidate.text),
            )
        )
    return verdicts, kept


def _coverages(
    policy: FilterPolicy, candidates: Sequence[Candidate], doubt: str | None
) -> Sequence[Coverage | None]:
    guarantee = policy.guarantee
    if not guarantee:
        return [None] * len(candidates)
    own = [
        "the passage is pinned" if c.pinned else guarantee.doubt_about_text(len(c.text), c.judged)
        for c in candidates
    ]
    if any(is_multilingual(c.fingerprint, guarantee.fingerprint) for c in candidates):
        doubt = "only English was seen"
    changed, crowd = guarantee.doubt_about_settings(policy.settings) or doubt, None
    if guarantee.passages:  # The passages compete, so each one's action rests on all.
        fewest, most = guarantee.passages
        if not fewest <= len(candidates) <= most:
            crowd = f"only queries with {fewest:,} to {most:,} passages were seen"
        elif any(own):
            crowd = "it competes with a passage that is not covered"
    return [guarantee.coverage([changed, reason, crowd]) for reason in own]
