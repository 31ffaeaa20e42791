"""Scores a query's passages as a set."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from jevfilter._util.cores import if_long
from jevfilter.core.answers import Evidence, NotJudged, Outcome
from jevfilter.pipeline.decide import results_of
from jevfilter.pipeline.prepare import Subject
from jevfilter.pipeline.score import Scorer
from jevfilter.pipeline.standing import WEAK, Retrieved, Standing, standings
from jevfilter.policy import FilterPolicy
from jevfilter.policy.guarantees import log_odds
from jevfilter.policy.tables import is_multilingual
from jevfilter.text.queries import overview_topic, searches

_REPLACED = NotJudged(cause="unavailable", message="the model was replaced midway")
_MULTILINGUAL_SHIFT = 1.0
"""Log-odds. That reranker is less sure of a relevant passage, above all across languages."""


async def assess(
    scorer: Scorer, table: FilterPolicy, subjects: Sequence[Subject]
) -> tuple[list[dict[str, Evidence]], list[Standing | None]]:
    """Give each passage's evidence, and its standing if the policy decides by the set."""
    # Longest first, so that no long passage is left running alone at the end.
    order = sorted(range(len(subjects)), key=lambda index: -len(subjects[index].text))
    scored = dict(zip(order, await on_one_scale(scorer, [subjects[n] for n in order]), strict=True))
    evidence = [scored[index] for index in range(len(subjects))]
    found: dict[int, Standing] = {}
    if table.by_set:
        members, retrieved = await retrieved_set(scorer, table, subjects, evidence)
        if members:
            weights = table.by_set.weights.get(evidence[members[0]][table.ranking_rule].fingerprint)
            results = await if_long(sum(map(len, retrieved.texts)), standings, retrieved, weights)
            found = dict(zip(members, results, strict=True))
    return evidence, [found.get(index) for index in range(len(subjects))]


async def retrieved_set(
    scorer: Scorer,
    table: FilterPolicy,
    subjects: Sequence[Subject],
    evidence: Sequence[dict[str, Evidence]],
) -> tuple[list[int], Retrieved]:
    """The passages that were judged and not screened, and what is known of them together.

    The reranker gives a paraphrase the score of an unrelated text. So for a search that nothing
    plainly answers, embeddings are asked too. If that fails, the passage is not judged.
    """
    name, first = table.ranking_rule, subjects[0]
    asked, _ = await if_long(len(first.query), searches, first.query, first.history)
    topic = overview_topic(first.query)
    members = [n for n, own in enumerate(evidence) if _is_member(table, own)]
    parts = [_parts(evidence[n][name])[: len(asked)] for n in members]
    columns = enumerate(zip(*parts, strict=True))
    weak = [n for n, column in columns if topic or max(map(_odds, column)) < WEAK]
    cosines: dict[int, Sequence[Outcome]] = {}
    judge = scorer.judges[table.rules[name].judge]
    is_english = not any(is_multilingual(own[name].fingerprint) for own in evidence)
    may_embed = weak and topic != "" and table.rules[name].search and is_english
    if may_embed and "similarity" in (await judge.adescribe()).roles:
        embedded = [replace(subjects[n], role="similarity") for n in members]
        for index, own in zip(
            members, await scorer.of(table.ranking_only).score(embedded), strict=True
        ):
            if own[name].outcome.judged:
                cosines[index] = _parts(own[name])
            else:
                evidence[index][name] = replace(evidence[index][name], outcome=own[name].outcome)
        members = list(cosines)
    shift = 0 if is_english else _MULTILINGUAL_SHIFT
    return members, Retrieved(
        " ".join(asked),
        [subjects[n].text for n in members],
        [subjects[n].context for n in members],
        [_odds(evidence[n][name].outcome) + shift for n in members],
        [[_yes(own[search]) for own in cosines.values()] for search in weak] if cosines else (),
        topic,
    )


def _is_member(table: FilterPolicy, evidence: dict[str, Evidence]) -> bool:
    """What the screen drops must not sway the rest."""
    if not evidence[table.ranking_rule].outcome.judged:
        return False
    if len(evidence) == 1:
        return True
    results, rules, _ = results_of(table, evidence)
    return not any(
        rules[name].action == "drop" and result.fired and not rules[name].redact
        for name, result in results.items()
    )


def _parts(evidence: Evidence) -> Sequence[Outcome]:
    return evidence.parts or [evidence.outcome]


def _yes(outcome: Outcome) -> float:
    return outcome.probability("yes") if outcome.judged else 0.0


def _odds(outcome: Outcome) -> float:
    return log_odds(_yes(outcome))


async def on_one_scale(scorer: Scorer, subjects: Sequence[Subject]) -> list[dict[str, Evidence]]:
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
