"""Prunes the passages that do not help with a query."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, Self

from jevfilter._util import sync
from jevfilter._util.problems import suggestion
from jevfilter.core.answers import Evidence, NotJudged
from jevfilter.core.arguments import checked_timeout, listed
from jevfilter.core.errors import ConfigError, NotJudgedError, not_judged
from jevfilter.core.questions import Lane
from jevfilter.core.verdicts import PassageVerdict
from jevfilter.judges.base import Judge
from jevfilter.judges.resolve import resolve_judge
from jevfilter.pipeline import counters
from jevfilter.pipeline.compression import Compressed, compress, whole
from jevfilter.pipeline.decide import findings_of, results_of
from jevfilter.pipeline.passages import FilterResult, Passage, estimate_tokens
from jevfilter.pipeline.prepare import Subject, context_of, with_history
from jevfilter.pipeline.retrieved import assess, on_one_scale
from jevfilter.pipeline.score import Scorer, judges_for
from jevfilter.pipeline.selection import Candidate, decide_passages, merit, select
from jevfilter.pipeline.standing import Standing
from jevfilter.pipeline.sufficiency import sufficiency
from jevfilter.policy import FilterPolicy, Policy, PolicySources
from jevfilter.policy.combining import adjusted
from jevfilter.policy.tables import is_multilingual
from jevfilter.text.queries import overview_topic

SETTINGS = (
    "threshold",
    "screen_injection",
    *(n for n in FilterPolicy.model_fields if n not in {"rules", "guarantee"}),
)


class RelevanceFilter:
    """Keeps the passages that help with a query.

    An argument left at `None` takes its value from the policy.

    Args:
        judge: A judge or its name. By default `$JEVFILTER_JUDGE`, or else `local`.
        policy: A policy, a built-in policy's name, the path of a policy file, or a list of those.
        threshold: Keep a passage whose relevance is at least this. Without one, the set decides.
        top_k: Keep at most this many.
        min_keep: Keep the best this many, even below the threshold.
        token_budget: Keep at most this many tokens, the most relevant passages first.
        order: The retriever's order, or the most relevant first.
        shadow: Mark the passages, but prune none.
        screen_injection: Add the built-in rule that drops passages with injected instructions.
        metadata_keys: The metadata to show the judge with each passage, such as `["title"]`.
        count_tokens: Counts a passage's tokens for the budget. By default, bytes divided by 4.
        timeout: Seconds to wait for each passage.
        compress: Cut each kept passage to the sentences that help.
        sufficiency: Also say how likely the kept passages are to answer the query.
        dedupe: Drop near-duplicates of a better passage.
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
        compress: bool | None = None,
        sufficiency: bool | None = None,
        dedupe: bool | None = None,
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
            compress=compress,
            sufficiency=sufficiency,
            dedupe=dedupe,
        )
        self.judge = resolve_judge(judge)
        self._metadata_keys = listed(metadata_keys, "metadata_keys")
        self._count_tokens = count_tokens or estimate_tokens
        self._timeout = checked_timeout(timeout)
        self._scorer(self.policy.for_filter())  # A mistake in a rule's judge shows now.

    def with_settings(self, **settings: Any) -> Self:
        """A copy with other values for the arguments that override the policy, as for one call."""
        if unknown := settings.keys() - set(SETTINGS):
            raise ConfigError(
                f"{min(unknown)!r} is no setting. {suggestion(min(unknown), SETTINGS)}"
            )
        changed, screen = copy.copy(self), settings.pop("screen_injection", False)
        changed.policy = adjusted(self.policy, settings.pop("threshold", None), screen, **settings)
        return changed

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
        turns, scorer = tuple(listed(history, "history")), self._scorer(policy, tenant, lane)
        subjects = [
            Subject(
                p.text,
                query,
                turns,
                context_of({k: p.metadata.get(k) for k in self._metadata_keys}),
            )
            for p in items
        ]
        evidence, standings = await assess(scorer, policy, subjects) if items else ([], [])
        candidates = list(map(self._candidate, items, evidence, standings))
        if any(is_multilingual(c.fingerprint) for c in candidates):
            subjects = [replace(subject, role="multilingual") for subject in subjects]
        cuts = await self._compressed(scorer, subjects, candidates) if policy.compress else {}
        if policy.token_budget is not None:
            texts = (cuts[n].text if n in cuts else item.text for n, item in enumerate(items))
            candidates = [
                replace(c, tokens=self._count_tokens(t))
                for c, t in zip(candidates, texts, strict=True)
            ]
        verdicts, kept = decide_passages(self.policy, candidates, self._doubt())
        for index in kept if policy.compress else ():
            text, spans = cuts.get(index) or whole(items[index].text)
            if verdicts[index].findings:
                text = verdicts[index].redacted or text
            verdicts[index] = verdicts[index].model_copy(
                update={"compressed": text, "spans": spans}
            )
        enough: float | NotJudged | None = None
        if policy.sufficiency:
            ranked = sorted(kept, key=lambda index: merit(policy, candidates[index]))
            enough = await self._sufficiency(scorer, subjects, cuts, verdicts, ranked)
        result = FilterResult(
            passages=tuple(items),
            verdicts=tuple(verdicts),
            indices=tuple(range(len(items)) if policy.shadow else kept),
            shadow=policy.shadow,
            query=with_history(query, turns),
            asked=query,
            history=turns,
            sufficiency=None if isinstance(enough, NotJudged) else enough,
        )
        failures = [*(verdict.not_judged for verdict in verdicts), enough]
        if items:
            counters.record(
                self.judge.name,
                result.counts,
                next((f for f in failures if isinstance(f, NotJudged)), None),
            )
        return result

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

    async def _scores(
        self, query: str, texts: Sequence[str | NotJudged], tenant: str
    ) -> tuple[list[float], Mapping[int, tuple[NotJudged, str]]]:
        """Each text's relevance and no more, all on one scale, and the failures with their actions.

        A text that was not judged gets the lowest score that the policy's action for it stands for.
        """
        if not query.strip():
            raise not_judged("bad_input", "the query is empty")
        table = self.policy.for_filter().ranking_only
        name, subjects = (
            table.ranking_rule,
            [Subject(t, query) for t in texts if isinstance(t, str)],
        )
        found = [one[name] for one in await on_one_scale(self._scorer(table, tenant), subjects)]
        answered = next((own.fingerprint for own in found if own.outcome.judged), None)
        rule, evidence = table.rules_for(answered)[name], iter(found)
        scores, failures, when, calibration = [], {}, rule.when, rule.calibration
        for index, text in enumerate(texts):
            outcome = next(evidence).outcome if isinstance(text, str) else text
            if outcome.judged:
                raw = outcome.probability(*when)
                scores.append(calibration.apply(raw) if calibration else raw)
            elif (action := rule.fallback(outcome)) == "raise":
                raise NotJudgedError(outcome)
            else:
                scores.append(rule.threshold if action == "keep" else 0.0)
                failures[index] = outcome, action
        return scores, failures

    async def _unscored(self, why: NotJudged) -> PassageVerdict:
        """The verdict on something that no judge can be asked about."""
        evidence = await self._scorer(self.policy.for_filter()).unscored(why)
        return decide_passages(self.policy, [self._candidate(Passage(text=""), evidence)])[0][0]

    def _scorer(
        self, table: FilterPolicy, tenant: str = "default", lane: Lane = "interactive"
    ) -> Scorer:
        return Scorer(table, judges_for(table, self.judge), tenant, lane, self._timeout)

    def _candidate(
        self, passage: Passage, evidence: Mapping[str, Evidence], standing: Standing | None = None
    ) -> Candidate:
        results, _, fingerprint = results_of(self.policy.for_filter(), evidence)
        return Candidate(
            results,
            fingerprint,
            passage.pinned,
            text=passage.text,
            standing=standing,
            findings=findings_of(evidence),
        )

    async def _compressed(
        self, scorer: Scorer, subjects: Sequence[Subject], candidates: Sequence[Candidate]
    ) -> dict[int, Compressed]:
        """Cut all that could be kept, but for what is pinned, not judged, or to be summarised.

        A passage with findings stays whole too, since they are places in the whole.
        """
        table = self.policy.for_filter()
        limits = {} if table.token_budget is None else {"token_budget": None, "top_k": None}
        _, kept = select(table.model_copy(update=limits), candidates)
        if not kept or overview_topic(subjects[0].query) is not None:
            return {}
        free = (n for n in kept if (c := candidates[n]).judged and not (c.pinned or c.findings))
        ranked = sorted(free, key=lambda index: merit(table, candidates[index]))
        return dict(
            zip(ranked, await compress(scorer, table, [subjects[n] for n in ranked]), strict=True)
        )

    async def _sufficiency(
        self,
        scorer: Scorer,
        subjects: Sequence[Subject],
        cuts: Mapping[int, Compressed],
        verdicts: Sequence[PassageVerdict],
        kept: Sequence[int],
    ) -> float | NotJudged:
        if not kept:
            return next(filter(None, (verdict.not_judged for verdict in verdicts)), 0.0)
        if not subjects[0].query.strip():
            return NotJudged(cause="bad_input", message="the query is empty")
        if (
            subjects[0].role == "multilingual"
        ):  # The default model for questions reads only English.
            return verdicts[kept[0]].not_judged or max(verdicts[n].confidence or 0 for n in kept)
        shown = [
            replace(subjects[n], text=cuts[n].text) if n in cuts else subjects[n] for n in kept
        ]
        table = self.policy.for_filter()
        return await sufficiency(scorer, table.rules[table.ranking_rule].judge, shown)

    def _doubt(self) -> str | None:
        """How this filter differs from the one that its policy was calibrated with."""
        policy = self.policy.for_filter()
        if policy.guarantee and tuple(self._metadata_keys) != policy.guarantee.metadata:
            return "the judge is shown other metadata than it was"
        if policy.token_budget is not None and (
            policy.compress or self._count_tokens is not estimate_tokens
        ):
            return "the budget's tokens are counted in another way"
        return None
