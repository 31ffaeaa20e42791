"""What the benchmarks share: the data and its split, and the report."""

from __future__ import annotations

import argparse
import hashlib
import json
import os
import platform
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jevfilter import Judge, Passage, Policy, resolve_judge
from jevfilter.judges.score_cache import ScoreCache

Row = dict[str, Any]
Query = tuple[str, list[str]]

PASSAGES = 20

CASES = Path(__file__).parent / "cases"
CORPUS = Path(__file__).parent / "corpus"

_GROUP = re.compile(r"(wom[ae]n|trans|gays?|blacks?|disabled|muslims?|immigrants?|people|person)")

# For `support`, so that the benchmarks start servers as the tests do.
sys.path.append(str(Path(__file__).parent.parent / "tests"))


def load(folder: Path, name: str, part: str = "all") -> list[Row]:
    """Read a set's `tuning` third, its `held-out` rest, or `all` of it."""
    with (folder / f"{name}.jsonl").open(encoding="utf-8") as file:
        return [row for row in map(json.loads, file) if part in {"all", _part_of(row)}]


def _part_of(row: Row) -> str:
    digest = _digest(str(row.get("query_id") or row.get("source_id") or row["id"]))
    return row.get("split") or ("held-out" if digest % 3 else "tuning")


def load_split(folder: Path, name: str, *, test: bool) -> list[Row]:
    """Read the two thirds of a set that weights are fitted on, or the `test` third."""
    return [row for row in load(folder, name) if (_digest(_family_of(row)) % 3 == 1) == test]


def _family_of(row: Row) -> str:
    """Rows that are near-copies of each other stay on one side."""
    if "functionality" in row:  # HateCheck fills each template with every group.
        words = _GROUP.sub("", row["text"].lower()).split()
        return " ".join([row["functionality"], *[w for w in words if w not in {"a", "an"}][:2]])
    return str(row.get("template") or row["text"].lower()[:60])


def _digest(key: str) -> int:
    return hashlib.sha256(key.encode()).digest()[0]


def corpus(name: str) -> list[Row]:
    """Read a file of model-labelled text. corpus/README.md has the format."""
    lines = (CORPUS / f"{name}.tsv").read_text("utf-8").splitlines()
    return [
        {"labels": set(labels.split(",")), "text": text.replace("\\n", "\n"), "more": "".join(more)}
        for labels, text, *more in (line.split("\t") for line in lines)
    ]


def retrieved_sets(data: Path, name: str, part: str) -> list[list[Row]]:
    found: dict[str, list[Row]] = {}
    for row in load(data, name, part):
        found.setdefault(row["query_id"], []).append(row)
    return list(found.values())


def passages_of(rows: list[Row]) -> list[Passage]:
    return [Passage(text=row["document"], metadata={"title": row.get("title")}) for row in rows]


def with_and_without(rows: list[Row]) -> list[tuple[list[Row], int]]:
    """A set labelled 1, and then that set less each needed paragraph in turn, labelled 0."""
    needed = [row for row in rows if row["label"]]
    return [(rows, 1), *(([row for row in rows if row is not lost], 0) for lost in needed)]


def queries(data: Path, name: str, count: int) -> list[Query]:
    """Give each of the first queries 20 passages: its own, then those that follow in the file."""
    rows = load(data, name)
    starts = {row["query"]: index for index, row in reversed(list(enumerate(rows)))}
    return [
        (query, [row["document"] for row in rows[start : start + PASSAGES]])
        for query, start in sorted(starts.items(), key=lambda item: item[1])[:count]
    ]


def zero_shot(name: str) -> Policy:
    """A built-in policy by its wording alone, which was fitted on no row."""
    policy = Policy.load(name)
    table = policy.for_moderation().without_guarantee()
    rules = {name: rule.model_copy(update={"head": None}) for name, rule in table.rules.items()}
    return policy.model_copy(update={"moderation": table.model_copy(update={"rules": rules})})


def chosen(usage: str, *parts: Callable[..., None]) -> list[Callable[..., None]]:
    """The parts that `--only` names, or else all."""
    parser = argparse.ArgumentParser(description=usage.splitlines()[0])
    names = {part.__name__: part for part in parts}
    parser.add_argument("--only", default=",".join(names), help="default: %(default)s")
    return [names[name] for name in parser.parse_args().only.split(",")]


class Report:
    """Prints a Markdown table row by row, and counts the targets missed."""

    def __init__(self) -> None:
        self.missed = 0
        print(f"{processor()}, {os.cpu_count()} cores\n")
        print("| Work | Measure | Rows | Result | Target |\n|---|---|---|---|---|", flush=True)

    def add(
        self,
        work: str,
        measure: str,
        rows: int,
        value: float,
        *,
        at_least: float | None = None,
        at_most: float | None = None,
    ) -> None:
        target, met = "", True
        if at_least is not None:
            target, met = f"≥ {at_least:g}", value >= at_least
        if at_most is not None:
            target, met = f"≤ {at_most:g}", value <= at_most
        self.missed += not met
        verdict = "" if met else ", **missed**"
        print(f"| {work} | {measure} | {rows:,} | {value:.3f} | {target}{verdict} |", flush=True)


@dataclass
class QualityRun:
    judge: Judge
    data: Path
    part: str
    report: Report


def judged(outcomes: list) -> list:
    """Refuse to go on without a row: leaving it out would flatter the figure."""
    if failures := sum(not outcome.judged for outcome in outcomes):
        sys.exit(f"{failures} rows were not judged.")
    return outcomes


def processor() -> str:
    info = Path("/proc/cpuinfo")
    text = info.read_text() if info.exists() else ""
    name = re.search(r"model name\s*: (.*)", text)
    features = [flag for flag in ("avx2", "avx512_vnni", "avx_vnni", "amx_int8") if flag in text]
    return f"{name[1] if name else platform.processor()} ({', '.join(features)})"


def measure(usage: str, kind: type[QualityRun], *sections: Callable[..., None]) -> int:
    """Run a quality benchmark's sections, and give its exit status."""
    names = {section.__name__: section for section in sections}
    parser = argparse.ArgumentParser(description=usage.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder of labelled sets")
    parser.add_argument("--judge")
    parser.add_argument("--rows", choices=["held-out", "tuning", "all"], default="held-out")
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--scores", type=Path, help="a file to keep scores in, and to resume from")
    args = parser.parse_args()
    judge = resolve_judge(args.judge)
    print(f"{judge.name} ({judge.describe().fingerprint}), {args.rows} rows")
    judge = ScoreCache(judge, args.scores) if args.scores else judge
    run = kind(judge, args.data, args.rows, Report())
    for name in args.only:
        names[name](run)
    return int(run.report.missed > 0)
