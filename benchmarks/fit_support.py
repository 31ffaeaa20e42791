"""Fits the weights and the map of `groundedness`, and rewrites their file.

    python benchmarks/fit_support.py DATA_FOLDER

It sees the tuning third of RAGTruth's sources, and the model-labelled pairs in cases/, which have
the changed numbers and negations that RAGTruth has few of.
"""

from __future__ import annotations

import argparse
import asyncio
import functools
import math
from pathlib import Path

import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import jevfilter
from common import CASES, Row, load
from jevfilter import LocalJudge, Policy, Request
from jevfilter._util.concurrency import in_order
from jevfilter.calibration import fitting
from jevfilter.calibration.policy_text import commented
from jevfilter.judges.score_cache import ScoreCache
from jevfilter.pipeline import grounding, support
from jevfilter.pipeline.prepare import Steps, Subject

PATH = Path(jevfilter.__file__).parent / "policy/builtin/support.toml"
RULE = Policy.load("groundedness").for_moderation().rules["ungrounded"]
FALSE_ALARMS = 0.2
"""Of RAGTruth's faithful answers, at the default threshold."""
WEIGHT_OF_THE_OTHERS = 0.3


async def checked(judge: ScoreCache, rows: list[Row]) -> list[grounding.Checked]:
    async def ask(questions: dict, subject: Subject) -> jevfilter.Response:
        return await judge.aask(Request(text=subject.text, questions=questions))

    check = functools.partial(grounding.check, "ungrounded", Steps(RULE, None))
    subjects = [Subject(r["text"], r.get("query", ""), sources=r["sources"]) for r in rows]
    info = await judge.adescribe()
    info = info.model_copy(update={"roles": {**info.roles, "support": ""}})  # No old weights.
    return await in_order(lambda subject: check(subject, info, ask), subjects, 2)


def pairs() -> list[Row]:
    return [
        {"text": case[kind], "sources": [case["source"]], "label": label, "spans": None}
        for case in load(CASES, "groundedness")
        for label, kind in enumerate(("supported", "unsupported"))
    ]


def claim_weights(answers: list[tuple[Row, grounding.Checked]]) -> dict[str, float]:
    found, labels = [], []
    for row, own in answers:
        for claim, features in zip(own.claims, own.features, strict=True):
            if row["spans"] is not None:
                labels.append(
                    any(s["start"] < claim.end and s["end"] > claim.start for s in row["spans"])
                )
            elif not row["label"] or len(own.claims) == 1:
                labels.append(bool(row["label"]))
            else:
                continue
            found.append(features)
    model = LogisticRegression(C=0.5, max_iter=1000).fit([[*f.values()] for f in found], labels)
    return dict(zip(found[0], model.coef_[0].round(4).tolist(), strict=True))


def answer_weights(
    answers: list[tuple[Row, grounding.Checked]], weights: dict[str, float]
) -> dict[str, float]:
    """Take out what length alone adds to a faithful answer, and put even odds at the threshold."""
    weights = weights | {"others": WEIGHT_OF_THE_OTHERS, "length": 0.0, "bias": 0.0}
    faithful = [
        own.features for row, own in answers if not row["label"] and row["spans"] is not None
    ]
    lengths = [math.log(len(claims)) for claims in faithful]
    worst = [max(support.unfloored(claims, weights)) for claims in faithful]
    weights["length"] = -round(float(np.polyfit(lengths, worst, 1)[0]), 4)
    for bias in np.arange(0, -15, -0.02):
        weights["bias"] = round(float(bias), 2)
        if np.mean([max(support.weighed(c, weights)) >= 0 for c in faithful]) <= FALSE_ALARMS:
            break
    return weights


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder of labelled sets")
    data, judge = parser.parse_args().data, ScoreCache(LocalJudge())
    rows = [
        *load(data, "ragtruth_qa", "tuning"),
        *load(data, "ragtruth_summary", "tuning"),
        *pairs(),
    ]
    answers = [
        (r, own) for r, own in zip(rows, await checked(judge, rows), strict=True) if own.claims
    ]
    weights = answer_weights(answers, claim_weights(answers))
    public = [(row, own) for row, own in answers if row["spans"] is not None]
    raw = expit([max(support.weighed(own.features, weights)) for _, own in public])
    fingerprint = (await judge.adescribe()).roles["support"]
    calibration = {
        "fingerprint": fingerprint + Steps(RULE, None).suffix,
        "rows": len(public),
        "wordings": [RULE.wording],
        "log_odds": fitting.fit(raw, np.array([float(row["label"]) for row, _ in public])),
    }
    fitted = {fingerprint: weights, "groundedness": calibration}
    PATH.write_text(commented(fitted, "Written by benchmarks/fit_support.py."), "utf-8")


if __name__ == "__main__":
    asyncio.run(main())
