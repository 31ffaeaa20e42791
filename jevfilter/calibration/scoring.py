"""Gets each rule's raw confidence for labelled rows, and replays a policy on those."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jevfilter._util.concurrency import in_order
from jevfilter._util.progress import counted
from jevfilter.calibration.bounds import Floats
from jevfilter.calibration.examples import Columns, Example, lines_of, without
from jevfilter.core.errors import ConfigError, not_judged
from jevfilter.core.verdicts import ModerationVerdict, PassageVerdict, result_for
from jevfilter.judges.base import Judge
from jevfilter.pipeline.filter import Passage, RelevanceFilter, estimate_tokens
from jevfilter.pipeline.moderator import Moderator, strictest_action
from jevfilter.pipeline.selection import Candidate, select
from jevfilter.policy import FilterPolicy, ModerationPolicy, Policy

logger = logging.getLogger("jevfilter")

Table = FilterPolicy | ModerationPolicy


@dataclass(frozen=True)
class Scored:
    examples: Sequence[Example]

    raw: Sequence[Mapping[str, float]]
    """For each example, each rule's confidence before any calibration."""

    fingerprint: str
    not_judged: int = 0

    @cached_property
    def columns(self) -> Columns:
        return Columns(self.examples)

    @cached_property
    def batches(self) -> list[list[int]]:
        """The indices of each query's rows."""
        found: dict[int, list[int]] = {}
        for index, batch in enumerate(self.columns.batches.tolist()):
            found.setdefault(batch, []).append(index)
        return list(found.values())

    def of_rule(self, name: str) -> Floats:
        return np.array([confidences[name] for confidences in self.raw])

    def overall(self, table: Table) -> Floats:
        """The raw confidence that a verdict reports."""
        names = [table.ranking_rule] if isinstance(table, FilterPolicy) else table.rules
        return np.asarray(np.max([self.of_rule(name) for name in names], axis=0))

    def replay(self, table: Table) -> tuple[list[str], Floats]:
        """Each row's final action and confidence, by the code that decides in production."""
        rules = table.rules
        results = [{n: result_for(rules[n], raw[n]) for n in rules} for raw in self.raw]
        if isinstance(table, ModerationPolicy):
            actions: list[str] = [strictest_action(table.rules, found)[0] for found in results]
            names = list(rules)
        else:
            actions, names = ["drop"] * len(results), [table.ranking_rule]
            for batch in self.batches:
                candidates = [
                    Candidate(results[n], "", tokens=estimate_tokens(self.examples[n].text))
                    for n in batch
                ]
                for kept in select(table, candidates)[1]:
                    actions[batch[kept]] = "keep"
        confidences = [max(found[name].confidence or 0 for name in names) for found in results]
        return actions, np.array(confidences)


async def score(judge: Judge, table: Table, examples: Sequence[Example]) -> Scored:
    """Ask exactly what the filter or the moderator would. An outage is raised, not left out."""
    info = await judge.adescribe()
    if info.problem:
        raise not_judged(info.problem.cause, info.problem.message)
    fallback = "keep" if isinstance(table, FilterPolicy) else "review"
    rules = {
        name: rule.model_copy(
            update={"calibration": None, "not_judged": fallback, "abstained": None}
        )
        for name, rule in table.rules.items()
    }
    plain = table.model_copy(update={"rules": rules, "guarantee": None})
    asker: RelevanceFilter | Moderator
    if isinstance(plain, FilterPolicy):
        shown = list(examples[0].metadata) if examples else []
        asker = RelevanceFilter(judge, policy=Policy(filter=plain), metadata_keys=shown)
    else:
        asker = Moderator(judge, policy=Policy(moderation=plain))

    async def ask(example: Example) -> PassageVerdict | ModerationVerdict:
        verdict = await _verdict(asker, example)
        if (failure := verdict.not_judged) and failure.retryable:
            message = f"line {example.line}: {failure.message}. Run again: the scores are kept"
            raise not_judged(failure.cause, message)
        return verdict

    found = await in_order(counted(ask, "Judged", len(examples)), examples, info.capacity)
    verdicts = dict(zip(examples, found, strict=True))
    failed = [example for example in examples if not verdicts[example].judged]
    if failed and (failure := verdicts[failed[0]].not_judged):
        logger.warning("Not judged: %s: %s.", lines_of(failed[:1]), failure.message)
    kept = without(examples, failed, "were not judged")
    if failed and not kept:
        raise not_judged("error", "no row is left that the judge could read")
    fingerprints = {verdicts[example].fingerprint for example in kept} or {info.fingerprint}
    if len(fingerprints) > 1:
        raise ConfigError("the judge's model changed during the run. Run again.")
    raw = [{n: r.confidence or 0 for n, r in verdicts[e].rules.items()} for e in kept]
    return Scored(kept, raw, fingerprints.pop(), len(failed))


async def _verdict(
    asker: RelevanceFilter | Moderator, example: Example
) -> PassageVerdict | ModerationVerdict:
    if isinstance(asker, Moderator):
        return await asker.amoderate(example.text, sources=example.sources, lane="bulk")
    passage = Passage(text=example.text, metadata=dict(example.metadata))
    result = await asker.afilter(
        example.query or "", [passage], history=example.history, lane="bulk"
    )
    return result.verdicts[0]
