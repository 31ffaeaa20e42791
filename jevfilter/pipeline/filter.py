"""Prunes the passages that do not help with a query."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

from pydantic import Field, ValidationError

from jevfilter._util import sync
from jevfilter._util.concurrency import in_order
from jevfilter._util.model import Model, trusted
from jevfilter._util.problems import describe
from jevfilter.core.answers import NotJudged, Outcome
from jevfilter.core.arguments import checked_timeout, listed
from jevfilter.core.errors import ConfigError, NotJudgedError, not_judged
from jevfilter.core.questions import Lane, Request
from jevfilter.core.verdicts import PassageVerdict, result_of
from jevfilter.judges.base import Judge
from jevfilter.judges.resolve import resolve_judge
from jevfilter.pipeline.selection import Candidate, select
from jevfilter.policy import FilterPolicy, Policy
from jevfilter.policy.guarantees import Coverage

HISTORY_CHARACTERS = 400
"""How much of the end of a conversation goes before a follow-up query."""


class Passage(Model):
    """A retrieved text. A plain string will do wherever the defaults suit."""

    text: str = Field(repr=False)

    metadata: dict[str, Any] = Field(default_factory=dict, repr=False)
    """The judge sees the keys that `metadata_keys` names."""

    pinned: bool = False
    """Keep it, however irrelevant. Only a screen can drop it."""


class FilterResult(Model):
    """The passages that stay, and the record of what happened to each."""

    passages: tuple[Passage, ...]
    """Every input passage."""

    verdicts: tuple[PassageVerdict, ...]
    """One for each passage, in the same order."""

    indices: tuple[int, ...]
    """The passages to pass on, in the order asked for. In shadow mode, all of them."""

    shadow: bool = False

    query: str = Field(default="", repr=False)
    """As the judge saw it, with any history before it."""

    @property
    def kept(self) -> list[Passage]:
        """The passages at `indices`."""
        return [self.passages[index] for index in self.indices]

    @property
    def dropped(self) -> list[PassageVerdict]:
        """The verdicts on what was dropped, or in shadow mode would have been."""
        return [verdict for verdict in self.verdicts if verdict.action == "drop"]

    def rows(self, *metadata_keys: str) -> list[dict[str, Any]]:
        """A row for each passage, as `jevfilter filter` writes them and `sample` reads them."""
        return [
            {key: passage.metadata.get(key) for key in metadata_keys}
            | {"query": self.query, "document": passage.text, "jevfilter": verdict.summary()}
            for passage, verdict in zip(self.passages, self.verdicts, strict=True)
        ]


def estimate_tokens(text: str) -> int:
    """Estimate without a tokenizer: one token for every four bytes of UTF-8."""
    return math.ceil(len(text.encode(errors="replace")) / 4)


class RelevanceFilter:
    """Keeps the passages that help with a query.

    An argument left at `None` takes its value from the policy.

    Args:
        judge: A judge or its name. By default `$JEVFILTER_JUDGE`, or else `local`.
        policy: A policy, a built-in policy's name, or the path of a policy file.
        threshold: Keep a passage whose relevance is at least this.
        top_k: Keep at most this many.
        min_keep: Keep the best this many, even below the threshold.
        token_budget: Keep at most this many tokens, the most relevant passages first.
        order: The retriever's order, or the most relevant first.
        shadow: Mark the passages, but prune none.
        screen_injection: Add the built-in rule that drops passages with injected instructions.
        metadata_keys: The metadata to show the judge with each passage, such as `["title"]`.
        count_tokens: Counts a passage's tokens for the budget. By default, bytes divided by 4.
        timeout: Seconds to wait for each passage.
    """

    def __init__(
        self,
        judge: Judge | str | None = None,
        *,
        policy: Policy | str | os.PathLike[str] = "relevance",
        threshold: float | None = None,
        top_k: int | None = None,
        min_keep: int | None = None,
        token_budget: int | None = None,
        order: Literal["original", "ranked"] | None = None,
        shadow: bool | None = None,
        screen_injection: bool = False,
        metadata_keys: Sequence[str] = (),
        count_tokens: Callable[[str], int] | None = None,
        timeout: float | None = None,
    ) -> None:
        self.policy = adjusted(
            Policy.load(policy),
            threshold,
            screen_injection,
            top_k=top_k,
            min_keep=min_keep,
            token_budget=token_budget,
            order=order,
            shadow=shadow,
        )
        self.judge = resolve_judge(judge)
        self._metadata_keys = listed(metadata_keys, "metadata_keys")
        self._count_tokens = count_tokens or estimate_tokens
        self._timeout = checked_timeout(timeout)

    async def afilter(
        self,
        query: str,
        passages: Iterable[Passage | str],
        *,
        history: Sequence[str] = (),
        tenant: str = "default",
        lane: Lane = "interactive",
    ) -> FilterResult:
        """Judge each passage, and decide which stay.

        `history` is the conversation before a follow-up query, oldest turn first.
        """
        policy = self.policy.for_filter()
        items = [
            item if isinstance(item, Passage) else Passage(text=item)
            for item in listed(passages, "passages")
        ]
        if not items:
            return FilterResult(passages=(), verdicts=(), indices=(), shadow=policy.shadow)
        query = _with_history(query, listed(history, "history"))
        questions = {
            name: rule.to_question(query)
            for name, rule in policy.rules.items()
            if query or not rule.needs_query
        }
        unasked: dict[str, Outcome] = dict.fromkeys(
            policy.rules, NotJudged(cause="bad_input", message="the query is empty")
        )

        info = await self.judge.adescribe()

        async def assess(passage: Passage) -> Candidate:
            outcomes, fingerprint = unasked, info.fingerprint
            if questions:
                request = Request(
                    text=passage.text,
                    context=self._context(passage),
                    questions=questions,
                    tenant=tenant,
                    lane=lane,
                    timeout=self._timeout,
                )
                response = await self.judge.aask(request)
                outcomes, fingerprint = unasked | dict(response.answers), response.fingerprint
            is_answered = any(outcome.judged for outcome in outcomes.values())
            rules = policy.rules_for(fingerprint if is_answered else None)
            results = {name: result_of(rule, outcomes[name]) for name, rule in rules.items()}
            tokens = 0 if policy.token_budget is None else self._count_tokens(passage.text)
            return Candidate(results, fingerprint, passage.pinned, tokens, len(passage.text))

        # Longest first, so that no long passage is left running alone at the end.
        order = sorted(range(len(items)), key=lambda index: -len(items[index].text))
        assessed: dict[int, Candidate] = {}
        for _ in range(2):
            found = await in_order(lambda index: assess(items[index]), order, info.capacity)
            assessed.update(zip(order, found, strict=True))
            origins = {n: c.fingerprint for n, c in assessed.items() if _has_score(c)}
            if len(set(origins.values())) <= 1:
                break
            # The model was replaced midway, and two models' numbers must not be ranked together.
            info = await self.judge.adescribe()
            order = [n for n, origin in origins.items() if origin != info.fingerprint]
        candidates = [assessed[index] for index in range(len(items))]
        verdicts, kept = decide_passages(self.policy, candidates, self._doubt())
        return FilterResult(
            passages=tuple(items),
            verdicts=tuple(verdicts),
            indices=tuple(range(len(items)) if policy.shadow else kept),
            shadow=policy.shadow,
            query=query,
        )

    def filter(
        self,
        query: str,
        passages: Iterable[Passage | str],
        *,
        history: Sequence[str] = (),
        tenant: str = "default",
        lane: Lane = "interactive",
    ) -> FilterResult:
        """The sync form of `afilter`."""
        items = listed(passages, "passages")  # A lazy iterable runs on the caller's thread.
        return sync.run(self.afilter(query, items, history=history, tenant=tenant, lane=lane))

    async def _scores(self, query: str, texts: Sequence[str], tenant: str) -> list[float]:
        """Each text's relevance and no more, all on one scale. What is not judged is raised."""
        if not query.strip():
            raise not_judged("bad_input", "the query is empty")
        policy = self.policy.for_filter()
        name = policy.ranking_rule
        questions = {name: policy.rules[name].to_question(query)}
        shared = vars(Request(text="", questions=questions, tenant=tenant, timeout=self._timeout))
        requests = [trusted(Request, shared | {"text": text}) for text in texts]
        responses = await self.judge.aask_many(requests)
        answers = []
        for response in responses:
            outcome = response.answers[name]
            if not outcome.judged:
                raise NotJudgedError(outcome)
            answers.append(outcome)
        fingerprints = {response.fingerprint for response in responses}
        if len(fingerprints) > 1:
            raise not_judged("unavailable", "the model was replaced midway")
        rule = policy.rules_for(min(fingerprints, default=None))[name]
        scores = [answer.probability(*rule.when) for answer in answers]
        return list(map(rule.calibration.apply, scores)) if rule.calibration else scores

    def _doubt(self) -> str | None:
        """How this filter differs from the one that its policy was calibrated with."""
        policy = self.policy.for_filter()
        if policy.guarantee and tuple(self._metadata_keys) != policy.guarantee.metadata:
            return "the judge is shown other metadata than it was"
        if policy.token_budget is not None and self._count_tokens is not estimate_tokens:
            return "the budget's tokens are counted in another way"
        return None

    def _context(self, passage: Passage) -> str:
        shown = ((key, passage.metadata.get(key)) for key in self._metadata_keys)
        return "\n".join(f"{key}: {value}" for key, value in shown if value is not None)


def _has_score(candidate: Candidate) -> bool:
    return any(result.confidence is not None for result in candidate.results.values())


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
                policy=label,
                fingerprint=candidate.fingerprint,
                calibrated=judged and results[section.ranking_rule].raw is not None,
                guarantee=coverages[index],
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
        "the passage is pinned" if c.pinned else guarantee.doubt_about_text(c.characters, c.judged)
        for c in candidates
    ]
    changed, crowd = guarantee.doubt_about_settings(policy.settings) or doubt, None
    if guarantee.passages:  # The passages compete, so each one's action rests on all.
        fewest, most = guarantee.passages
        if not fewest <= len(candidates) <= most:
            crowd = f"only queries with {fewest:,} to {most:,} passages were seen"
        elif any(own):
            crowd = "it competes with a passage that is not covered"
    return [guarantee.coverage([changed, reason, crowd]) for reason in own]


def adjusted(policy: Policy, threshold: float | None, screen: bool, **settings: Any) -> Policy:
    """Write the constructor's arguments into the policy, so that a verdict names what ran."""
    section, given = policy.for_filter(), {k: v for k, v in settings.items() if v is not None}
    if not (given or screen or threshold is not None):
        return policy
    table = section.model_dump() | given
    if threshold is not None:
        table["rules"][section.ranking_rule]["threshold"] = threshold
    if screen:
        for name, rule in Policy.load("injection").for_filter().rules.items():
            if rule.action == "drop":
                table["rules"].setdefault(name, rule)
    try:
        return policy.model_copy(update={"filter": FilterPolicy.model_validate(table)})
    except ValidationError as error:
        raise ConfigError(describe(error, FilterPolicy, lambda place: place[-1])) from None


def _with_history(query: str, history: Sequence[str]) -> str:
    if not query.strip():
        return ""
    earlier = " ".join(history)
    if len(earlier) > HISTORY_CHARACTERS:
        earlier = earlier[-HISTORY_CHARACTERS:].split(" ", 1)[-1]
    return f"{earlier} {query}".strip()
