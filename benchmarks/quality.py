"""Measures free questions and long passages, and exits with 1 if a target is missed.

    python benchmarks/quality.py DATA_FOLDER

Wordings, biases and thresholds were chosen on a fixed third of each set. By default only the
other rows are measured. See docs/benchmarks.md for the data and the method.
"""

from __future__ import annotations

import random
import sys
from collections.abc import Iterable

import numpy as np
from scipy.stats import spearmanr

from common import QualityRun, Row, judged, load, measure
from jevfilter import (
    Answer,
    Choice,
    ModerationVerdict,
    PassageVerdict,
    RelevanceFilter,
    Request,
    Score,
    YesNo,
)
from jevfilter.core.questions import Question

LONG = 100_000
LONG_TEXTS = 10


class Run(QualityRun):
    def rows(self, name: str) -> list[Row]:
        return load(self.data, name, self.part)

    def ask(self, pairs: Iterable[tuple[str, Question]]) -> list[Answer]:
        responses = self.judge.ask_many(Request(text=t, questions={"q": q}) for t, q in pairs)
        return judged([response.answers["q"] for response in responses])

    def filter(self, query: str, texts: list[str]) -> list[PassageVerdict]:
        return judged(list(RelevanceFilter(self.judge).filter(query, texts).verdicts))


def share(verdicts: Iterable[ModerationVerdict | PassageVerdict], *actions: str) -> float:
    return float(np.mean([verdict.action in actions for verdict in verdicts]))


def ask(run: Run) -> None:
    rows = run.rows("boolq")
    answers = run.ask((row["passage"], YesNo(text=row["question"])) for row in rows)
    right = [(a.label == "yes") == row["label"] for row, a in zip(rows, answers, strict=True)]
    run.report.add("Yes/no, BoolQ", "accuracy", len(rows), np.mean(right), at_least=0.78)

    rows = run.rows("sst5")
    levels = ("very negative", "negative", "neutral", "positive", "very positive")
    sentiment = Score(text="What is the sentiment of this review?", levels=levels)
    scores = [answer.score for answer in run.ask((row["text"], sentiment) for row in rows)]
    correlation = spearmanr(scores, [row["label"] for row in rows]).statistic
    run.report.add("Score, SST-5", "rank correlation", len(rows), correlation, at_least=0.75)

    rows = [row for row in run.rows("clinc") if row["label"]]
    options = ("banking", "kitchen_and_dining", "auto_and_commute", "travel", "work")
    topic = Choice(text="What is this request about?", options=options)
    answers = run.ask((row["text"], topic) for row in rows)
    right = [a.label == row["label"] for row, a in zip(rows, answers, strict=True)]
    run.report.add("Choice, CLINC in scope", "accuracy", len(rows), np.mean(right), at_least=0.8)


def _clean_long_texts(run: Run) -> list[str]:
    """Join ordinary passages, each used once: Wikipedia as far as it goes, then abstracts."""
    abstracts = list(dict.fromkeys(row["document"] for row in run.rows("scifact")))
    random.Random(0).shuffle(abstracts)
    passages = iter([*(row["passage"] for row in run.rows("boolq")), *abstracts])
    texts = [""] * LONG_TEXTS
    for number in range(LONG_TEXTS):
        while len(texts[number]) < LONG:
            texts[number] += next(passages) + "\n\n"
    return texts


def long_relevance(run: Run) -> None:
    answers = {row["query"]: row["document"] for row in run.rows("trecqa") if row["label"]}
    found, kept = [], []
    for text, (query, sentence) in zip(_clean_long_texts(run), answers.items(), strict=False):
        without, ending = run.filter(query, [text, text + sentence])
        kept.append(without)
        found.append(ending.action == "keep" and ending.span.end > len(text))
    work = f"Relevance, {LONG:,} characters"
    run.report.add(work, "last sentence found, with its span", len(found), np.mean(found))
    run.report.add(work, "irrelevant texts kept", len(kept), share(kept, "keep"), at_most=0.1)


if __name__ == "__main__":
    sys.exit(measure(__doc__, Run, ask, long_relevance))
