"""Fits the filter's set model and its sufficiency model, and rewrites their file of weights.

    python benchmarks/fit_filter.py DATA_FOLDER

It sees only the tuning third of HotpotQA, MuSiQue, SciFact and SQuAD 2.0.
"""

import argparse
import asyncio
import random
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

import jevfilter
from common import Row, passages_of, retrieved_sets, with_and_without
from jevfilter import LocalJudge, RelevanceFilter
from jevfilter.calibration.policy_text import commented
from jevfilter.judges.score_cache import ScoreCache
from jevfilter.pipeline import sufficiency
from jevfilter.pipeline.prepare import Subject, context_of
from jevfilter.pipeline.retrieved import retrieved_set
from jevfilter.pipeline.score import Scorer
from jevfilter.pipeline.standing import Passages, Retrieved
from jevfilter.policy import Policy

PATH = Path(jevfilter.__file__).parent / "policy/builtin/fitted.toml"
MISS_COSTS = {"hotpotqa": 1, "musique": 4, "scifact": 1}
"""A question of many hops fails if any one of its paragraphs is lost."""
LENIENCY = 1.8
"""Log-odds in favour of keeping, since a lost passage costs more than a spare one."""
SIGNS = {"bias": (None, None), "own": (0.03, None), "rank": (None, 0), "size": (0, 1)}
"""Any other feature can only speak for a passage, so that none merely tells the sets apart."""
FINGERPRINTS = [
    LocalJudge(precision=precision).describe().fingerprint for precision in ("int8", "float32")
]


def logistic(rows: Sequence[Mapping[str, float]], labels, weights=None, usual=(0, None)) -> dict:
    names = [name for name in rows[0] if name != "bridge"]
    x, y = np.array([[row[name] for name in names] for row in rows]), np.array(labels)
    weights = np.ones(len(y)) if weights is None else np.array(weights)

    def loss(w):
        value = weights @ (np.logaddexp(0, x @ w) - y * (x @ w)) + 0.15 * w @ w
        return value, x.T @ (weights * (expit(x @ w) - y)) + 0.3 * w

    found = minimize(
        loss, np.zeros(len(names)), jac=True, bounds=[SIGNS.get(n, usual) for n in names]
    )
    return {name: round(float(w), 3) for name, w in zip(names, found.x, strict=True)}


def subjects_of(rows: list[Row], titled: bool = True) -> list[Subject]:
    return [
        Subject(
            r["document"], r["query"], (), context_of({"title": r.get("title") if titled else None})
        )
        for r in rows
    ]


async def set_weights(scorer: Scorer, data: Path) -> dict[str, float]:
    sets: list[tuple[Retrieved, list[int], int]] = []

    async def add(rows: list[Row], titled: bool, cost: int) -> None:
        subjects = subjects_of(rows, titled)
        members, found = await retrieved_set(
            scorer, scorer.table, subjects, await scorer.score(subjects)
        )
        sets.append((found, [rows[n]["label"] for n in members], cost))

    rng, every = random.Random(0), {n: retrieved_sets(data, n, "tuning") for n in MISS_COSTS}
    pool = [row for queries in every.values() for rows in queries for row in rows]
    for name, queries in every.items():
        for rows in queries:
            for titled in {False, "title" in rows[0]}:
                await add(rows, titled, MISS_COSTS[name])
            # A small set, of what is needed among passages on other subjects.
            others = [row | {"query": rows[0]["query"], "label": 0} for row in rng.sample(pool, 3)]
            await add([row for row in rows if row["label"]] + others, rng.random() < 0.5, 1)
    passages = [Passages(found) for found, _, _ in sets]
    own = [one.own_features() for one in passages]
    labels = [label for _, each, _ in sets for label in each]
    first = logistic([row for rows in own for row in rows], labels)
    linked = []
    for one, rows in zip(passages, own, strict=True):
        anchors = [expit(sum(first[name] * value for name, value in row.items())) for row in rows]
        linked += [a | b for a, b in zip(rows, one.link_features(anchors), strict=True)]
    final = logistic(linked, labels, [cost if y else 1 for _, each, cost in sets for y in each])
    final["bias"] = round(final["bias"] + LENIENCY, 3)
    return final | {f"first_{name}": weight for name, weight in first.items()}


async def sufficiency_weights(scorer: Scorer, data: Path, policy: Policy) -> dict[str, float]:
    relevance = RelevanceFilter(scorer.judges[None], policy=policy, metadata_keys=["title"])
    cases = [(rows, rows[0]["label"], 1) for rows in retrieved_sets(data, "squad2", "tuning")]
    for name in ("musique", "hotpotqa"):
        for rows in retrieved_sets(data, name, "tuning"):
            (whole, _), *lacking = with_and_without(rows)
            cases += [(whole, 1, 4), *((less, 0, 4 / len(lacking)) for less, _ in lacking)]
    found, labels, weights = [], [], []
    for rows, label, weight in cases:
        result = await relevance.afilter(rows[0]["query"], passages_of(rows))
        ranked = sorted(result.indices, key=lambda n: -result.verdicts[n].standing)
        if ranked:
            each, _ = await sufficiency.features(
                scorer, None, subjects_of([rows[n] for n in ranked])
            )
            found.append(each[0])
            labels.append(label)
            weights.append(weight)
    return logistic(found, labels, weights, usual=(None, None))


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder of labelled sets")
    data, policy = parser.parse_args().data, Policy.load("relevance")
    scorer = Scorer(policy.for_filter(), {None: ScoreCache(LocalJudge())}, lane="bulk")
    by_set = dict.fromkeys(FINGERPRINTS, await set_weights(scorer, data))
    table = policy.model_dump()
    table["filter"]["rules"]["relevance"]["by_set"]["weights"] = by_set
    enough = await sufficiency_weights(scorer, data, Policy.model_validate(table))
    fitted = {"by_set": by_set, "sufficiency": dict.fromkeys(FINGERPRINTS, enough)}
    PATH.write_text(commented(fitted, "Written by benchmarks/fit_filter.py."), "utf-8")


if __name__ == "__main__":
    asyncio.run(main())
