"""Measures the default filter against its targets, and exits with 1 if one is missed.

    python benchmarks/filtering.py DATA_FOLDER [--only sets,languages]

See docs/benchmarks.md for the data and the method.
"""

import argparse
import math
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from common import QualityRun, Report, Row, judged, passages_of, retrieved_sets, with_and_without
from jevfilter import FilterResult, RelevanceFilter, resolve_judge
from jevfilter.judges.score_cache import ScoreCache
from jevfilter.text.words import terms
from reader import Reader, answer_f1


class Run(QualityRun):
    def sets(self, name: str) -> list[list[Row]]:
        return retrieved_sets(self.data, name, self.part)

    def filter(self, rows: list[Row], titled: bool = True, **settings: object) -> FilterResult:
        relevance = RelevanceFilter(self.judge, metadata_keys=["title"] * titled, **settings)
        result = relevance.filter(rows[0]["query"], passages_of(rows))
        judged(list(result.verdicts))
        return result


def _kept(sets: Sequence[list[Row]], results: Iterable[FilterResult], label: int) -> list[list]:
    """For each query, whether each passage with this label was kept."""
    return [
        [n in result.indices for n, row in enumerate(rows) if row["label"] == label]
        for rows, result in zip(sets, results, strict=True)
    ]


def _flat(lists: Iterable[Iterable]) -> list:
    return [item for each in lists for item in each]


def _auroc(sets: Sequence[list[Row]], results: Iterable[FilterResult]) -> float:
    confidences = [verdict.confidence for result in results for verdict in result.verdicts]
    return roc_auc_score([row["label"] for row in _flat(sets)], confidences)


def sets(run: Run) -> None:
    add = run.report.add
    for name, work, titled, goal in (
        ("hotpotqa", "HotpotQA", True, 0.9),
        ("hotpotqa", "HotpotQA, without titles", False, 0.9),
        ("musique", "MuSiQue", True, 0.6),
        ("musique", "MuSiQue, without titles", False, 0.6),
        ("trecqa", "TrecQA", False, 0.95),
        ("scifact", "SciFact", False, 0.93),
    ):
        found = run.sets(name)
        results = [run.filter(rows, titled) for rows in found]
        good, rest = _kept(found, results, 1), _flat(_kept(found, results, 0))
        if name in {"hotpotqa", "musique"}:
            whole = np.mean([all(each) for each in good])
            add(work, "questions with every needed paragraph kept", len(good), whole, at_least=goal)
        else:
            add(work, "AUROC", len(_flat(found)), _auroc(found, results))
            good = _flat(good)
            add(work, "relevant passages kept", len(good), np.mean(good), at_least=goal)
        add(work, "other passages pruned", len(rest), 1 - np.mean(rest), at_least=0.5)
    for name, work in (("hotpotqa", "HotpotQA"), ("scifact", "SciFact")):
        found = run.sets(name)
        swapped = [
            [row | {"query": other[0]["query"]} for row in rows]
            for rows, other in zip(found, [*found[1:], found[0]], strict=True)
        ]
        empty = np.mean([not run.filter(rows).indices for rows in swapped])
        add(f"{work}, with another query's passages", "came back empty", len(found), empty)


def languages(run: Run) -> None:
    every = run.sets("xquad")
    for language in dict.fromkeys(rows[0]["lang"] for rows in every):
        found = [rows for rows in every if rows[0]["lang"] == language]
        results = [run.filter(rows) for rows in found]
        add, work = run.report.add, f"XQuAD, {language}"
        good, rest = (_flat(_kept(found, results, label)) for label in (1, 0))
        add(work, "AUROC", len(good + rest), _auroc(found, results), at_least=0.93)
        add(work, "relevant passages kept", len(good), np.mean(good))
        add(work, "other passages pruned", len(rest), 1 - np.mean(rest))


def compression(run: Run) -> None:
    found = run.sets("hotpotqa")
    kept = [[p.text for p in run.filter(rows, compress=True).kept] for rows in found]
    left = sum(map(len, _flat(kept))) / sum(len(row["document"]) for row in _flat(found))
    survived = [
        any(rows[0]["answer"] in text for text in texts)
        for rows, texts in zip(found, kept, strict=True)
        if rows[0]["answer"] not in {"yes", "no"}
        and any(rows[0]["answer"] in row["document"] for row in rows)
    ]
    add, work = run.report.add, "Compression, HotpotQA"
    add(work, "characters removed", len(found), 1 - left, at_least=0.7)
    add(work, "answers that survive", len(survived), np.mean(survived), at_least=0.88)


def sufficiency(run: Run) -> None:
    single = [(rows, rows[0]["label"]) for rows in run.sets("squad2")]
    # Each question twice: whole, and less one needed paragraph, which takes turns.
    paired = [
        case
        for number, (whole, *lacking) in enumerate(map(with_and_without, run.sets("musique")))
        for case in (whole, lacking[number % len(lacking)])
    ]
    for name, cases, goal in (("SQuAD 2.0", single, 0.8), ("MuSiQue", paired, 0.7)):
        labels = np.array([label for _, label in cases])
        scores = np.array([run.filter(rows, sufficiency=True).sufficiency for rows, _ in cases])
        add, work = run.report.add, f"Sufficiency, {name}"
        add(work, "AUROC", len(cases), roc_auc_score(labels, scores), at_least=goal)
        for measure, label in (("answerable, at 0.5 or more", 1), ("unanswerable, the same", 0)):
            add(work, measure, sum(labels == label), np.mean(scores[labels == label] >= 0.5))


def _bm25(query: str, texts: Sequence[str]) -> list[float]:
    """With each term counted once."""
    held = [terms(text) for text in texts]
    counts, usual = Counter(_flat(held)), np.mean([len(own) for own in held])
    return [
        sum(math.log(1 + (len(held) - counts[t] + 0.5) / (counts[t] + 0.5)) for t in found)
        / (1 + 1.2 * (0.25 + 0.75 * len(own) / usual))
        for own in held
        for found in [sorted(own & terms(query))]
    ]


def answers(run: Run) -> None:
    """Its own table is printed last."""
    found, reader = run.sets("hotpotqa"), Reader()
    whole = [[f"{row['title']}: {row['document']}" for row in rows] for rows in found]

    def tokens(contexts: Iterable[list[str]]) -> float:
        return float(np.mean([sum(map(reader.count, texts)) for texts in contexts]))

    def filtered(**settings: object) -> list[list[str]]:
        results = (run.filter(rows, **settings) for rows in found)
        return [[f"{p.metadata['title']}: {p.text}" for p in result.kept] for result in results]

    def top(scores: list[list[float]], budget: float) -> tuple[int, list[list[str]]]:
        """The k whose tokens are nearest to the budget. Passages stay in their order."""
        options = {
            k: [
                [texts[n] for n in sorted(np.argsort(own)[::-1][:k])]
                for texts, own in zip(whole, scores, strict=True)
            ]
            for k in range(1, 11)
        }
        return min(options.items(), key=lambda item: abs(tokens(item[1]) - budget))

    methods = {"No filter": whole, "jevfilter": filtered()}
    methods["jevfilter, with compression"] = filtered(compress=True)
    lexical = [_bm25(rows[0]["query"], texts) for rows, texts in zip(found, whole, strict=True)]
    reranked = [[v.confidence for v in run.filter(rows).verdicts] for rows in found]
    peers = []
    for ours in list(methods)[1:]:
        for name, scores in (("BM25", lexical), ("the same reranker", reranked)):
            k, contexts = top(scores, tokens(methods[ours]))
            methods[peer := f"Top {k} by {name}"] = contexts
            peers.append((ours, peer))
    f1 = {
        name: 100
        * np.array(
            [
                answer_f1(reader.answer(rows[0]["query"], texts), rows[0]["answer"])
                for rows, texts in zip(found, contexts, strict=True)
            ]
        )
        for name, contexts in methods.items()
    }
    for ours, peer in (("jevfilter", "No filter"), *peers):
        gains = f1[ours] - f1[peer]
        error = 1.96 * gains.std(ddof=1) / math.sqrt(len(gains))
        goal = -1 if peer == "No filter" else 0 if ours == "jevfilter" else None
        measure = f"F1 above “{peer}” (± {error:.1f})"
        run.report.add(ours, measure, len(gains), gains.mean(), at_least=goal)
    print("\n| Passages given to the reader | Answer F1 | Tokens |\n|---|---|---|")
    for name, contexts in methods.items():
        print(f"| {name} | {f1[name].mean():.1f} | {tokens(contexts):,.0f} |")


def main() -> int:
    parts = {p.__name__: p for p in (sets, languages, compression, sufficiency, answers)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder of labelled sets")
    parser.add_argument("--judge")
    parser.add_argument("--rows", choices=["held-out", "tuning", "all"], default="held-out")
    parser.add_argument("--only", default=",".join(parts), help="default: %(default)s")
    parser.add_argument("--scores", type=Path, help="a file to keep scores in, and to resume from")
    args = parser.parse_args()
    run = Run(ScoreCache(resolve_judge(args.judge), args.scores), args.data, args.rows, Report())
    for name in args.only.split(","):
        parts[name](run)
    return int(run.report.missed > 0)


if __name__ == "__main__":
    sys.exit(main())
