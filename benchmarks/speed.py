"""Compares the relevance filter with sentence-transformers' CrossEncoder, and measures memory.

    python benchmarks/speed.py DATA_FOLDER

Both run the same model on the same queries and cores, taking turns. It exits with 1 if a target
is missed.
"""

from __future__ import annotations

import argparse
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from common import Report, load
from jevfilter import RelevanceFilter
from jevfilter.judges.local.models import DEFAULTS

PASSAGES = 20
ROUNDS = 5

Query = tuple[str, list[str]]

EVERY_MODEL = """
from jevfilter import Choice, LocalJudge, Request, YesNo
questions = {
    "relevance": YesNo(text="Is it relevant?", search_query="river"),
    "statement": YesNo(text="Is it wet?", statements=["It is wet."], combine="max"),
    "topic": Choice(text="What is this about?", options=["rivers", "cars"]),
    "question": YesNo(text="Is it wet?"),
}
text = "The river runs slowly past the old mill and under the bridge. " * 80
responses = LocalJudge().ask_many([Request(text=text, questions=questions)] * 4)
assert all(answer.judged for response in responses for answer in response.answers.values())
"""


def queries(data: Path, name: str, count: int) -> list[Query]:
    """Give each of the first queries 20 passages: its own, then those that follow in the file."""
    rows = load(data, name)
    starts = {row["query"]: index for index, row in reversed(list(enumerate(rows)))}
    return [
        (query, [row["document"] for row in rows[start : start + PASSAGES]])
        for query, start in sorted(starts.items(), key=lambda item: item[1])[:count]
    ]


def seconds(run: Callable[[str, list[str]], object], work: list[Query]) -> float:
    start = time.perf_counter()
    for query, passages in work:
        run(query, passages)
    return time.perf_counter() - start


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder of labelled sets")
    data = parser.parse_args().data
    report = Report()

    subprocess.run([sys.executable, "-c", EVERY_MODEL], check=True)
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * unit / 1e9
    report.add("All four models, on full windows", "peak memory, GB", 4, peak, at_most=3)

    from sentence_transformers import CrossEncoder  # After the child, which would inherit its peak.

    model, revision = DEFAULTS["relevance"].split("@")
    peer = CrossEncoder(model, revision=revision, device="cpu")
    ours = RelevanceFilter("local").filter

    def theirs(query: str, passages: list[str]) -> object:
        return peer.predict([(query, passage) for passage in passages])

    for name, title, count in (("trecqa", "TrecQA", 15), ("scifact", "SciFact", 4)):
        work = queries(data, name, count)
        for run in (theirs, ours):
            seconds(run, work[:1])
        ratios = [seconds(theirs, work) / seconds(ours, work) for _ in range(ROUNDS)]
        measure = f"times CrossEncoder's speed (range {min(ratios):.2f} to {max(ratios):.2f})"
        median = statistics.median(ratios)
        report.add(f"Relevance, {title}", measure, count * PASSAGES, median, at_least=3)
    return int(report.missed > 0)


if __name__ == "__main__":
    sys.exit(main())
