"""Gets each rule's raw confidence for labelled rows, and replays a policy on those."""

import logging
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from jevfilter._util.concurrency import in_order
from jevfilter._util.progress import counted
from jevfilter.calibration.bounds import Floats
from jevfilter.calibration.examples import Columns, Example, lines_of, without
from jevfilter.core.answers import UNKNOWN, Evidence, Outcome
from jevfilter.core.errors import ConfigError, NotJudgedError, not_judged
from jevfilter.core.questions import SearchRole
from jevfilter.pipeline.decide import result_for, strictest_action
from jevfilter.pipeline.passages import estimate_tokens
from jevfilter.pipeline.retrieved import assess
from jevfilter.pipeline.score import Judges, Scorer
from jevfilter.pipeline.selection import Candidate, select
from jevfilter.pipeline.standing import Standing
from jevfilter.policy import FilterPolicy, ModerationPolicy, Table
from jevfilter.policy.tables import is_multilingual, joined

logger = logging.getLogger("jevfilter")

RUN_AGAIN = ". Run again: the scores are kept"

_FOREIGN_SHARE = 0.05


@dataclass(frozen=True)
class Scored:
    examples: Sequence[Example]

    raw: Sequence[Mapping[str, float]]
    """For each example, each rule's confidence before any calibration."""

    fingerprint: str
    not_judged: int = 0
    standings: Sequence[Standing | None] = ()
    """For each passage, where the table decides by the set."""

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
                    Candidate(
                        results[n],
                        "",
                        False,
                        estimate_tokens(text := self.examples[n].text),
                        text,
                        self.standings[n] if self.standings else None,
                    )
                    for n in batch
                ]
                for kept in select(table, candidates)[1]:
                    actions[batch[kept]] = "keep"
        confidences = [max(found[name].confidence or 0 for name in names) for found in results]
        return actions, np.array(confidences)


Found = tuple[dict[str, Evidence], Standing | None]


async def score(judges: Judges, table: Table, examples: Sequence[Example]) -> Scored:
    """Leave out the rows that a judge cannot read. An outage is raised."""
    found = await evidence_for(judges, table, examples)
    foreign = [
        e for e in examples if any(is_multilingual(o.fingerprint) for o in found[e][0].values())
    ]
    if _FOREIGN_SHARE * len(examples) <= len(foreign) < len(examples):
        logger.info(
            "These rows are in several languages, so the multilingual model reads them all."
        )
        found = await evidence_for(judges, table, examples, "multilingual")
    elif len(foreign) < len(examples):
        examples = without(examples, foreign, "are not in English, unlike the rest")
    failures = {e: o for e in examples for o in _outcomes(found[e][0]).values() if not o.judged}
    for example, failure in list(failures.items())[:1]:
        logger.warning("Not judged: %s: %s.", lines_of([example]), failure.message)
    kept = without(examples, list(failures), "were not judged")
    if failures and not kept:
        raise not_judged("error", "no row is left that the judge could read")
    evidence = [found[example][0] for example in kept]
    raw = [
        {n: o.probability(*table.rules[n].when) for n, o in _outcomes(own).items() if o.judged}
        for own in evidence
    ]
    return Scored(kept, raw, fingerprint_of(evidence), len(failures), [found[e][1] for e in kept])


async def evidence_for(
    judges: Judges, table: Table, examples: Sequence[Example], role: SearchRole | None = None
) -> dict[Example, Found]:
    """Score a data set as the filter or the moderator would. An outage is raised."""
    for judge in judges.values():
        if problem := (await judge.adescribe()).problem:
            raise NotJudgedError(problem)
    scorer, found = Scorer(table, judges, lane="bulk"), dict[Example, Found]()
    batches: dict[Hashable, list[Example]] = {}
    for example in examples:
        batches.setdefault(example.batch, []).append(example)

    async def one(batch: list[Example]) -> None:
        subjects = [replace(example.subject, role=role) for example in batch]
        if isinstance(table, FilterPolicy):
            evidence, standings = await assess(scorer, table, subjects)
        else:
            evidence, standings = await scorer.score(subjects), [None] * len(batch)
        for example, own, standing in zip(batch, evidence, standings, strict=True):
            found[example] = own, standing
            for outcome in _outcomes(own).values():
                if not outcome.judged and outcome.retryable:
                    place = f"line {example.line}: " if example.line else ""
                    raise not_judged(outcome.cause, f"{place}{outcome.message}{RUN_AGAIN}")

    # A query's passages are asked together, so fewer queries are under way than rows would be.
    at_once = math.ceil(await scorer.capacity() * len(batches) / max(len(examples), 1))
    noun = "queries" if isinstance(table, FilterPolicy) else "rows"
    await in_order(counted(one, "Judged", len(batches), noun), batches.values(), max(at_once, 2))
    return found


def fingerprint_of(evidence: Sequence[Mapping[str, Evidence]]) -> str:
    fingerprints = {joined([one.fingerprint for one in own.values()]) for own in evidence}
    if len(fingerprints) > 1:
        raise ConfigError("the judge's model changed during the run. Run again.")
    return min(fingerprints, default=UNKNOWN)


def _outcomes(evidence: Mapping[str, Evidence]) -> dict[str, Outcome]:
    return {name: own.outcome for name, own in evidence.items()}
