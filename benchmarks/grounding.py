"""Measures `groundedness` beside plain word overlap, and exits with 1 if a target is missed.

python benchmarks/grounding.py DATA_FOLDER
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Awaitable

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, roc_auc_score

from common import QualityRun, Row, load, measure
from jevfilter import ModerationVerdict, Moderator, Policy
from jevfilter._util import sync
from jevfilter._util.concurrency import in_order
from jevfilter.policy.guarantees import Calibration
from jevfilter.text.sentences import claims
from jevfilter.text.words import terms
from speed import in_turns


def check(moderator: Moderator, rows: list[Row]) -> list[ModerationVerdict]:
    def one(row: Row) -> Awaitable[ModerationVerdict]:
        return moderator.amoderate(row["text"], sources=row["sources"], query=row.get("query", ""))

    return sync.run(in_order(one, rows, 2))


def overlap(row: Row) -> list[float]:
    """The content words of each sentence that neither the sources nor the question hold."""
    known, text = terms(" ".join([*row["sources"], row.get("query", "")])), row["text"]
    own = [terms(text[span.start : span.end]) for span in claims(text)]
    counts = np.array([len(words - known) for words in own])
    shares = counts / np.maximum([len(words) for words in own], 1)
    return [shares.max(), shares.mean(), counts.max(), counts.sum(), (shares > 0.5).sum(), len(own)]


def rates(
    run: QualityRun,
    work: str,
    labels: np.ndarray,
    scores: list[float],
    flags: np.ndarray,
    *goals: float | None,
) -> None:
    recall, alarms = flags[labels].mean(), flags[~labels].mean()
    accuracy, auroc, most = (*goals, None, None, None)[:3]
    add = functools.partial(run.report.add, work)
    add("balanced accuracy", len(labels), (recall + 1 - alarms) / 2, at_least=accuracy)
    add("AUROC", len(labels), roc_auc_score(labels, scores), at_least=auroc)
    add("recall", labels.sum(), recall)
    add("false alarms", (~labels).sum(), alarms, at_most=most)


def measured(run: QualityRun, name: str, rows: list[Row], *goals: float | None) -> None:
    """An answer that is not judged goes to review, and counts as flagged."""
    verdicts = check(Moderator(run.judge, policy="groundedness"), rows)
    labels = np.array([row["label"] for row in rows], bool)
    flags = np.array([verdict.action != "allow" for verdict in verdicts])
    scores = [1 if verdict.confidence is None else verdict.confidence for verdict in verdicts]
    rates(run, name, labels, scores, flags, *goals)
    sizes = np.array([len(verdict.claims) for verdict in verdicts])
    is_long = sizes > np.median(sizes[~labels])
    for half, own in (("shorter", ~labels & ~is_long), ("longer", ~labels & is_long)):
        run.report.add(name, f"false alarms on the {half} answers", own.sum(), flags[own].mean())
    if name.startswith("ragtruth"):
        truth, found = [], []
        for row, verdict in zip(rows, verdicts, strict=True):
            for n in range(len(row["text"])):
                truth.append(any(span["start"] <= n < span["end"] for span in row["spans"]))
                found.append(any(span.start <= n < span.end for span in verdict.findings))
        run.report.add(name, "span F1, by characters", len(rows), f1_score(truth, found))

    tuning = load(run.data, "ragtruth_summary" if name == "faithbench" else name, "tuning")
    model = LogisticRegression(class_weight="balanced", max_iter=5000)
    model.fit(list(map(overlap, tuning)), [row["label"] for row in tuning])
    theirs = model.decision_function(list(map(overlap, rows)))
    rates(run, f"{name}, by word overlap", labels, theirs, theirs > 0)


def qa(run: QualityRun) -> None:
    measured(run, "ragtruth_qa", load(run.data, "ragtruth_qa", run.part), 0.76, 0.84, 0.22)


def summaries(run: QualityRun) -> None:
    measured(run, "ragtruth_summary", load(run.data, "ragtruth_summary", run.part), 0.7)


def faithbench(run: QualityRun) -> None:
    measured(run, "faithbench", load(run.data, "faithbench")[::3])


def speed(run: QualityRun) -> None:
    """A rule that was calibrated at commit 8aba1ec still runs that commit's check."""
    policy = Policy.load("groundedness")
    table = policy.for_moderation()
    rule = table.rules["ungrounded"].uncalibrated()
    fingerprint = run.judge.describe().fingerprint
    pinned = Calibration(fingerprint=fingerprint, wording=rule.wording, log_odds=((0, 0), (1, 1)))
    rules = {"ungrounded": rule.model_copy(update={"calibration": pinned})}
    first = Moderator("local", policy=Policy(moderation=table.model_copy(update={"rules": rules})))
    ours, every = Moderator("local", policy=policy), load(run.data, "ragtruth_qa", "held-out")
    rows, others = every[::29], [source for row in every[1::6] for source in row["sources"]]
    more = [row | {"sources": row["sources"] + others[n : n + 27]} for n, row in enumerate(rows)]
    check(ours, rows[:1])
    works = (functools.partial(check, *one) for one in ((first, rows), (ours, rows), (ours, more)))
    before, now, tenfold = in_turns(*works, rounds=1)
    run.report.add(
        "ragtruth_qa", "times the speed of the first check", len(rows), before / now, at_least=3
    )
    run.report.add("Ten times the sources", "times the time", len(rows), tenfold / now, at_most=3)


if __name__ == "__main__":
    sys.exit(measure(__doc__, QualityRun, qa, summaries, faithbench, speed))
