"""Has a stronger judge label the rows that no person did."""

from collections.abc import Sequence
from dataclasses import replace

from jevfilter.calibration.examples import Example
from jevfilter.calibration.scoring import evidence_for
from jevfilter.judges.base import Judge
from jevfilter.pipeline.decide import results_of, strictest_action
from jevfilter.policy import FilterPolicy, Table


async def labelled_by(judge: Judge, table: Table, examples: Sequence[Example]) -> list[Example]:
    """A passage is relevant from even odds up. A text is a violation if the policy flags it.

    A row that the judge cannot read stays without a label.
    """
    if isinstance(table, FilterPolicy):
        table = table.by_passage().ranking_only
    rules = {name: rule.model_copy(update={"judge": None}) for name, rule in table.rules.items()}
    table = table.model_copy(update={"rules": rules}).without_guarantee()
    unlabelled = [e for e in examples if e.label is None and not e.text.startswith("\0")]
    labels = {}
    for example, (evidence, _) in (await evidence_for({None: judge}, table, unlabelled)).items():
        if not all(own.outcome.judged for own in evidence.values()):
            continue
        if isinstance(table, FilterPolicy):
            result = results_of(table, evidence)[0][table.ranking_rule]
            labels[example] = int((result.confidence or 0) >= 0.5)
        else:
            labels[example] = int(
                strictest_action(table.rules, results_of(table, evidence)[0])[0] != "allow"
            )
    return [replace(e, label=labels[e]) if e in labels else e for e in examples]
