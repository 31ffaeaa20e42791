"""Evaluators that need no LLM. What cannot be judged is an invalid result, never a failed one."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from llama_index.core.base.response.schema import Response
from llama_index.core.evaluation import BaseEvaluator, EvaluationResult
from llama_index.core.prompts.mixin import PromptDictType

from jevfilter import (
    Judge,
    Moderator,
    NotJudged,
    NotJudgedError,
    PolicyError,
    RelevanceFilter,
    Span,
)
from jevfilter._util import sync
from jevfilter.policy import PolicySources
from llama_index_jevfilter._media import UNREADABLE, has_media

_IRRELEVANT = {"below_threshold", "outranked", "screened"}


class _Evaluator(BaseEvaluator):
    def _get_prompts(self) -> PromptDictType:
        return {}

    def _update_prompts(self, prompts_dict: PromptDictType) -> None:
        """There are no prompts. The policy holds the wording."""

    @abstractmethod
    async def _assess(
        self, query: str | None, response: str | None, contexts: Sequence[str]
    ) -> tuple[bool, float, str]:
        """Return whether it passes, the score and the feedback, or raise `NotJudgedError`."""

    async def aevaluate(
        self,
        query: str | None = None,
        response: str | None = None,
        contexts: Sequence[str] | None = None,
        **kwargs: Any,
    ) -> EvaluationResult:
        result = EvaluationResult(query=query, response=response, contexts=contexts)
        try:
            if not contexts:
                raise NotJudgedError(NotJudged(cause="bad_input", message="there are no contexts"))
            result.passing, result.score, result.feedback = await self._assess(
                query, response, contexts
            )
        except NotJudgedError as error:
            result.invalid_result, result.invalid_reason = True, str(error)
        return result

    evaluate = sync.blocking(aevaluate)  # type: ignore[arg-type]

    async def aevaluate_response(
        self, query: str | None = None, response: Response | None = None, **kwargs: Any
    ) -> EvaluationResult:
        """The base class passes on only the sources' text, which hides that some had media."""
        if response is None or not any(has_media(n.node) for n in response.source_nodes):
            return await super().aevaluate_response(query, response, **kwargs)
        return EvaluationResult(
            query=query,
            response=response.response,
            contexts=[node.get_content() for node in response.source_nodes],
            invalid_result=True,
            invalid_reason=str(NotJudgedError(UNREADABLE)),
        )

    def evaluate_response(
        self, query: str | None = None, response: Response | None = None, **kwargs: Any
    ) -> EvaluationResult:
        return sync.run(self.aevaluate_response(query, response, **kwargs))


class JevFilterRelevancyEvaluator(_Evaluator):
    """Do the contexts, and the response if there is one, bear on the query?

    The score is the relevance of the best context, or of the response if that is lower. It
    passes when the filter would keep both.
    """

    def __init__(
        self,
        judge: Judge | str | None = None,
        *,
        policy: PolicySources = "relevance",
        threshold: float | None = None,
        timeout: float | None = None,
    ) -> None:
        self._filter = RelevanceFilter(
            judge, policy=policy, threshold=threshold, timeout=timeout, min_keep=0
        )

    async def _assess(
        self, query: str | None, response: str | None, contexts: Sequence[str]
    ) -> tuple[bool, float, str]:
        groups = {"contexts": contexts} | ({} if response is None else {"response": [response]})
        scores, counts = [], {}
        for name, texts in groups.items():
            verdicts = (await self._filter.afilter(query or "", texts)).verdicts
            for verdict in verdicts:
                if verdict.not_judged:
                    raise NotJudgedError(verdict.not_judged)
            scores.append(max(verdict.confidence or 0 for verdict in verdicts))
            counts[name] = sum(v.reason not in _IRRELEVANT for v in verdicts)
        feedback = f"{counts['contexts']} of {len(contexts)} contexts are relevant."
        if response is not None:
            feedback += f" The response is {'' if counts['response'] else 'not '}relevant."
        return all(counts.values()), min(scores), feedback


class JevFilterFaithfulnessEvaluator(_Evaluator):
    """Do the contexts support every claim of the response?

    The score is the support for the weakest claim. It passes unless a rule about sources fires.
    """

    def __init__(
        self,
        judge: Judge | str | None = None,
        *,
        policy: PolicySources = "groundedness",
        timeout: float | None = None,
    ) -> None:
        self._moderator = Moderator(judge, policy=policy, timeout=timeout)
        if not self._moderator.needs_sources:
            raise PolicyError('the policy checks no sources. Add "groundedness" to `include`.')

    async def _assess(
        self, query: str | None, response: str | None, contexts: Sequence[str]
    ) -> tuple[bool, float, str]:
        text = response or ""
        verdict = await self._moderator.amoderate(text, sources=contexts, query=query or "")
        if verdict.not_judged:
            raise NotJudgedError(verdict.not_judged)
        rules = self._moderator.policy.for_moderation().rules
        results = [verdict.rules[name] for name, rule in rules.items() if rule.about == "sources"]
        worst = max(results, key=lambda result: result.confidence or 0)
        score = 1 - (worst.confidence or 0)
        if worst.fired and worst.span:
            spans: list[Span] = [claim for claim in verdict.claims if not claim.supported]
            spans = spans or [worst.span]
            return False, score, "\n".join(f"Not supported: {text[s.start : s.end]}" for s in spans)
        return True, score, "Every sentence is supported."
