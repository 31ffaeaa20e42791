"""Prunes the passages that do not help with a query."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

from pydantic import Field

from jevfilter._util import sync
from jevfilter._util.model import Model, per_model
from jevfilter.core.answers import Evidence, NotJudged
from jevfilter.core.arguments import checked_timeout, listed
from jevfilter.core.errors import NotJudgedError, not_judged
from jevfilter.core.questions import Lane
from jevfilter.core.verdicts import PassageVerdict
from jevfilter.judges.base import Judge
from jevfilter.judges.resolve import resolve_judge
from jevfilter.pipeline.decide import results_of
from jevfilter.pipeline.prepare import Subject, context_of, with_history
from jevfilter.pipeline.score import Scorer, judges_for
from jevfilter.pipeline.selection import Candidate, decide_passages
from jevfilter.policy import FilterPolicy, Policy, PolicySources
from jevfilter.policy.combining import adjusted

_REPLACED = NotJudged(cause="unavailable", message="the model was replaced midway")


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
        policy: A policy, a built-in policy's name, the path of a policy file, or a list of those.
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
        policy: PolicySources = "relevance",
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
        self._scorer(self.policy.for_filter())  # A mistake in a rule's judge shows now.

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
        query = with_history(query, listed(history, "history"))
        subjects = [
            Subject(p.text, query, context_of({k: p.metadata.get(k) for k in self._metadata_keys}))
            for p in items
        ]
        # Longest first, so that no long passage is left running alone at the end.
        order = sorted(range(len(items)), key=lambda index: -len(items[index].text))
        scored = await _on_one_scale(
            self._scorer(policy, tenant, lane), [subjects[n] for n in order]
        )
        found = dict(zip(order, scored, strict=True))
        candidates = [self._candidate(item, found[n]) for n, item in enumerate(items)]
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
        table = _ranking_only(self.policy.for_filter())
        name, subjects = table.ranking_rule, [Subject(text, query) for text in texts]
        found = [one[name] for one in await _on_one_scale(self._scorer(table, tenant), subjects)]
        scores, when = [], table.rules[name].when
        for outcome in (own.outcome for own in found):
            if not outcome.judged:
                raise NotJudgedError(outcome)
            scores.append(outcome.probability(*when))
        calibration = table.rules_for(found[0].fingerprint if found else None)[name].calibration
        return list(map(calibration.apply, scores)) if calibration else scores

    async def _unscored(self, why: NotJudged) -> PassageVerdict:
        """The verdict on something that no judge can be asked about."""
        evidence = await self._scorer(self.policy.for_filter()).unscored(why)
        return decide_passages(self.policy, [self._candidate(Passage(text=""), evidence)])[0][0]

    def _scorer(
        self, table: FilterPolicy, tenant: str = "default", lane: Lane = "interactive"
    ) -> Scorer:
        return Scorer(table, judges_for(table, self.judge), tenant, lane, self._timeout)

    def _candidate(self, passage: Passage, evidence: Mapping[str, Evidence]) -> Candidate:
        table = self.policy.for_filter()
        results, _, fingerprint = results_of(table, evidence)
        tokens = 0 if table.token_budget is None else self._count_tokens(passage.text)
        return Candidate(results, fingerprint, passage.pinned, tokens, len(passage.text))

    def _doubt(self) -> str | None:
        """How this filter differs from the one that its policy was calibrated with."""
        policy = self.policy.for_filter()
        if policy.guarantee and tuple(self._metadata_keys) != policy.guarantee.metadata:
            return "the judge is shown other metadata than it was"
        if policy.token_budget is not None and self._count_tokens is not estimate_tokens:
            return "the budget's tokens are counted in another way"
        return None


@per_model
def _ranking_only(table: FilterPolicy) -> FilterPolicy:
    name, guarantee = table.ranking_rule, table.guarantee
    if guarantee:
        guarantee = guarantee.model_copy(
            update={"fingerprint": table.by_rule(guarantee.fingerprint)[name]}
        )
    return table.model_copy(update={"rules": {name: table.rules[name]}, "guarantee": guarantee})


async def _on_one_scale(scorer: Scorer, subjects: Sequence[Subject]) -> list[dict[str, Evidence]]:
    """Score a query's passages. Two models' numbers are never left to be ranked together.

    If a model is replaced midway, all are scored again. If that happens twice, the passages that
    another model scored than most are not judged.
    """
    for _ in range(2):
        found, is_mixed = await scorer.score(subjects), False
        for name in scorer.table.rules:
            if len({own[name].fingerprint for own in found}) > 1:
                judged = [own for own in found if own[name].outcome.judged]
                counts = Counter(own[name].fingerprint for own in judged)
                for own in judged:
                    if own[name].fingerprint != (usual := max(counts, key=counts.__getitem__)):
                        own[name], is_mixed = Evidence(_REPLACED, usual), True
        if not is_mixed:
            break
    return found
