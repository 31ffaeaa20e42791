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

from jevfilter import Judge, Passage

Row = dict[str, Any]
Query = tuple[str, list[str]]

PASSAGES = 20

CASES = Path(__file__).parent / "cases"

# For `support`, so that the benchmarks start servers as the tests do.
sys.path.append(str(Path(__file__).parent.parent / "tests"))


def load(folder: Path, name: str, part: str = "all") -> list[Row]:
    """Read a set's `tuning` third, its `held-out` rest, or `all` of it."""
    with (folder / f"{name}.jsonl").open(encoding="utf-8") as file:
        return [row for row in map(json.loads, file) if part in {"all", _part_of(row)}]


def _part_of(row: Row) -> str:
    digest = hashlib.sha256(str(row.get("query_id") or row["id"]).encode()).digest()
    return row.get("split") or ("held-out" if digest[0] % 3 else "tuning")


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
