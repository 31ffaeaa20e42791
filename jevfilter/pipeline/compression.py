"""Cuts kept passages down to the sentences that help."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from jevfilter.core.answers import Span
from jevfilter.pipeline.prepare import Subject
from jevfilter.pipeline.score import Scorer
from jevfilter.policy import FilterPolicy
from jevfilter.policy.guarantees import log_odds
from jevfilter.text.units import Unit, joined, units_of, with_needs

MARGINS = (6.0, 6.0, 3.0, 0.0)
"""By a passage's rank, how far below its best sentence's log-odds another may be."""
PLAIN = 4.0
"""A sentence with these log-odds stays whatever the margin."""
_HELPS = -3.0
_OFF_TOPIC = -10.5


class Compressed(NamedTuple):
    text: str
    spans: tuple[Span, ...]


def whole(text: str) -> Compressed:
    return Compressed(text, (Span(start=0, end=len(text)),))


async def compress(
    scorer: Scorer, table: FilterPolicy, ranked: Sequence[Subject]
) -> list[Compressed]:
    """`ranked` has the best passage first. One with a sentence that was not judged stays whole."""
    units = [units_of(passage.text) for passage in ranked]
    subjects = [
        replace(passage, text=_shown(passage.text, unit))
        for passage, own in zip(ranked, units, strict=True)
        if len(own) > 1
        for unit in own
    ]
    evidence, results = iter(await scorer.of(table.ranking_only).score(subjects)), []
    rule = table.rules[table.ranking_rule]
    for rank, (passage, own) in enumerate(zip(ranked, units, strict=True)):
        found = [next(evidence)[table.ranking_rule] for _ in own] if len(own) > 1 else []
        if not found or not all(one.outcome.judged for one in found):
            results.append(whole(passage.text))
            continue
        # A row for each unit, and a column for each search in the query.
        odds = [
            [log_odds(o.probability(*rule.when)) for o in one.parts or [one.outcome] if o.judged]
            for one in found
        ]
        chosen = _chosen(odds, MARGINS[min(rank, len(MARGINS) - 1)])
        results.append(Compressed(*joined(passage.text, own, with_needs(own, chosen))))
    return results


def _shown(text: str, unit: Unit) -> str:
    return "\n".join(text[span.start : span.end] for span in (unit.header, unit.span) if span)


def _chosen(odds: Sequence[Sequence[float]], margin: float) -> set[int]:
    """Each search that the passage helps with keeps its own best sentences."""
    columns, chosen = list(zip(*odds, strict=True)), set[int]()
    best = max(map(max, columns))
    for column in columns:
        if (top := max(column)) >= min(best, _HELPS):
            lowest = min(top - margin, PLAIN)
            if top > _OFF_TOPIC:
                lowest = max(lowest, _OFF_TOPIC)
            chosen.update(index for index, own in enumerate(column) if own >= lowest)
    return chosen
