"""Estimates whether the kept passages answer the query."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from jevfilter.core.answers import NotJudged
from jevfilter.pipeline.prepare import Subject
from jevfilter.pipeline.score import Scorer
from jevfilter.pipeline.standing import Passages, Retrieved, hops_in, names_in
from jevfilter.policy import FilterPolicy
from jevfilter.policy.files import fitted_weights
from jevfilter.policy.guarantees import log_odds, probability_of
from jevfilter.policy.rules import FilterRule
from jevfilter.text.queries import searches
from jevfilter.text.words import terms

_ANSWERS = FilterRule(
    question="Does the text contain the answer to this question? {query}",
    combine="max",
    threshold=0.5,
    action="keep",
)
_BEST = 3
"""Only this many passages count towards covering the query, since the rest do so by chance."""
_TABLE = FilterPolicy(rules={"answers": _ANSWERS})


async def sufficiency(
    scorer: Scorer, judge: str | None, kept: Sequence[Subject]
) -> float | NotJudged:
    """Of several questions in one query, the worst answered counts. `kept` has the best first."""
    found = await features(scorer, judge, kept)
    if isinstance(found, NotJudged):
        return found
    each, fingerprint = found
    weights = fitted_weights()["sufficiency"].get(fingerprint, {"answers": 1.0})
    return min(probability_of(sum(w * own[name] for name, w in weights.items())) for own in each)


async def features(
    scorer: Scorer, judge: str | None, kept: Sequence[Subject]
) -> tuple[list[Mapping[str, float]], str] | NotJudged:
    """For each question in the query, the judge's log-odds, and how far the passages cover it."""
    shown = [f"{passage.context}\n{passage.text}".strip() for passage in kept]
    text, held = "\n\n".join(shown), terms(" ".join(shown[:_BEST]))
    found, fingerprint = list[Mapping[str, float]](), ""
    texts, contexts = [passage.text for passage in kept], [passage.context for passage in kept]
    scorer = replace(scorer, table=_TABLE, judges={None: scorer.judges[judge]})
    for question in searches(kept[0].query, kept[0].history).asked:
        (evidence,) = await scorer.score([Subject(text, question)])
        outcome, fingerprint = evidence["answers"].outcome, evidence["answers"].fingerprint
        if not outcome.judged:
            return outcome
        wanted, odds = terms(question), log_odds(outcome.probability("yes"))
        missing, hops = len(wanted - held) / max(len(wanted), 1), hops_in(question)
        link = Passages(Retrieved(question, texts, contexts, [0] * len(kept))).onward_link()
        found.append(
            {"bias": 1.0, "answers": odds, "missing": missing, "hops": hops, "link": link}
            | {"missing_names": float(not names_in(question) <= held)}
            | {"hops_answers": hops * odds, "hops_missing": hops * missing}
        )
    return found, fingerprint
