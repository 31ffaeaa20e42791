"""Gets each rule's raw confidence for labelled rows, and replays a policy on those."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jevfilter._util.concurrency import in_order
from jevfilter._util.progress import counted
from jevfilter.calibration.bounds import Floats
from jevfilter.calibration.examples import Columns, Example, lines_of, without
from jevfilter.core.answers import UNKNOWN, Evidence, Outcome
from jevfilter.core.errors import ConfigError, NotJudgedError, not_judged
from jevfilter.pipeline.decide import result_for, strictest_action
from jevfilter.pipeline.filter import estimate_tokens
from jevfilter.pipeline.prepare import Subject
from jevfilter.pipeline.score import Judges, Scorer
from jevfilter.pipeline.selection import Candidate, select
from jevfilter.policy import FilterPolicy, ModerationPolicy, Table
from jevfilter.policy.tables import joined

logger = logging.getLogger("jevfilter")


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


async def score(judges: Judges, table: Table, examples: Sequence[Example]) -> Scored:
    """Leave out the rows that a judge cannot read. An outage is raised."""
    found, fingerprint = await evidence_for(
        judges, table, [e.subject for e in examples], [e.line for e in examples]
    )
    failures = {
        e: o
        for e, own in zip(examples, found, strict=True)
        for o in _outcomes(own).values()
        if not o.judged
    }
    for example, failure in list(failures.items())[:1]:
        logger.warning("Not judged: %s: %s.", lines_of([example]), failure.message)
    kept = without(examples, list(failures), "were not judged")
    if failures and not kept:
        raise not_judged("error", "no row is left that the judge could read")
    raw = {
        example: {
            n: o.probability(*table.rules[n].when) for n, o in _outcomes(own).items() if o.judged
        }
        for example, own in zip(examples, found, strict=True)
    }
    return Scored(kept, [raw[example] for example in kept], fingerprint, len(failures))


async def evidence_for(
    judges: Judges, table: Table, subjects: Sequence[Subject], lines: Sequence[int] = ()
) -> tuple[list[dict[str, Evidence]], str]:
    """Score a data set, and give its one fingerprint. An outage is raised."""
    for judge in judges.values():
        if problem := (await judge.adescribe()).problem:
            raise NotJudgedError(problem)
    scorer, fingerprints = Scorer(table, judges, lane="bulk"), set()

    async def one(index: int) -> dict[str, Evidence]:
        (evidence,) = await scorer.score([subjects[index]])
        failures = [o for o in _outcomes(evidence).values() if not o.judged]
        for failure in failures:
            if failure.retryable:
                place = f"line {lines[index]}: " if lines else ""
                raise not_judged(
                    failure.cause, f"{place}{failure.message}. Run again: the scores are kept"
                )
        if not failures:
            fingerprints.add(joined([own.fingerprint for own in evidence.values()]))
        return evidence

    found = await in_order(
        counted(one, "Judged", len(subjects)), range(len(subjects)), await scorer.capacity()
    )
    if len(fingerprints) > 1:
        raise ConfigError("the judge's model changed during the run. Run again.")
    return found, min(fingerprints, default=UNKNOWN)


def _outcomes(evidence: Mapping[str, Evidence]) -> dict[str, Outcome]:
    return {name: own.outcome for name, own in evidence.items()}
