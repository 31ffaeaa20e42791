"""Speed beside the usual ways of doing the same work, and how it grows with the work.

    python benchmarks/speed.py DATA_FOLDER [--only relevance,moderation] [--vllm URL]

Peers run the same model on the same rows and cores, taking turns with us. It exits with 1 if a
target is missed.
"""

from __future__ import annotations

import argparse
import functools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

import feeding
from common import PASSAGES, Query, Report, load, queries, zero_shot
from jevfilter import LocalJudge, Moderator, RelevanceFilter
from jevfilter.judges.checkpoint import Checkpoint
from jevfilter.judges.fitted.manifests import EMBEDDER
from jevfilter.judges.local.models import DEFAULTS
from jevfilter.judges.score_cache import ScoreCache
from jevfilter.pipeline.passages import estimate_tokens
from peers import exported

SETS = (("trecqa", "TrecQA", 15), ("scifact", "SciFact", 3))
ROUNDS = 3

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


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def timed(*works: Callable[[], object], rounds: int) -> np.ndarray:
    """A row of times for each. They take turns."""
    return np.array([[seconds(work) for work in works] for _ in range(rounds)]).T


def in_turns(*works: Callable[[], object], rounds: int = ROUNDS) -> np.ndarray:
    """The median time of each."""
    return np.median(timed(*works, rounds=rounds), axis=1)


def each(run: Callable[[str, list[str]], object], work: Sequence[Query]) -> Callable[[], object]:
    run(*work[0])
    return lambda: [run(*query) for query in work]


def folder_of(model: str) -> str:
    return str(Checkpoint(model).download())


def peak_mb(*arguments: object) -> float:
    """A new process's own peak. Linux carries its parent's over into `ru_maxrss`."""
    program = "import os, subprocess as s, sys; p = s.Popen(sys.argv[1:], stdout=s.DEVNULL); "
    program += "_, status, usage = os.wait4(p.pid, 0); assert not status; print(usage.ru_maxrss)"
    command = [sys.executable, "-c", program, sys.executable, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, check=True)
    return int(done.stdout) * (1 if sys.platform == "darwin" else 1024) / 1e6


def relevance(report: Report, args: argparse.Namespace) -> None:
    from sentence_transformers import CrossEncoder

    encoder = CrossEncoder(folder_of(DEFAULTS["relevance"]), device="cpu")
    feed, padded = exported.feeder(), exported.session(exported.dynamic_int8())
    for name, title, count in SETS:
        work = queries(args.data, name, count)
        ours, cross, batch = timed(
            each(RelevanceFilter("local").filter, work),
            each(lambda query, texts: encoder.predict([(query, text) for text in texts]), work),
            each(lambda query, texts: padded(feed(query, texts)), work),
            rounds=9,  # Each is short, and so is noisy.
        )
        for peer, theirs, goal in (("CrossEncoder", cross, 4), ("a padded int8 batch", batch, 1.2)):
            low, ratio, high = np.quantile(theirs / ours, [0, 0.5, 1])
            measure = f"times the speed of {peer} (range {low:.2f} to {high:.2f})"
            report.add(f"Relevance, {title}", measure, count * PASSAGES, ratio, at_least=goal)


def chunks(report: Report, args: argparse.Namespace) -> None:
    """We read all of each chunk, and the peer its first 512 tokens."""
    from sentence_transformers import CrossEncoder

    encoder = CrossEncoder(folder_of(DEFAULTS["relevance"]), device="cpu")
    work = [
        (query, [" ".join(texts[n:] + texts[:n])[:4000] for n in range(0, PASSAGES, 2)])
        for query, texts in queries(args.data, "scifact", 3)
    ]
    ours, theirs = timed(
        each(RelevanceFilter("local").filter, work),
        each(lambda query, texts: encoder.predict([(query, text) for text in texts]), work),
        rounds=9,
    )
    low, ratio, high = np.quantile(theirs / ours, [0, 0.5, 1])
    measure = f"times the speed of CrossEncoder (range {low:.2f} to {high:.2f})"
    report.add("Relevance, 4,000 characters", measure, 30, ratio, at_least=1)


def moderation(report: Report, args: argparse.Namespace) -> None:
    """The peer is `safety` by its wording: eight passes for each window, as at commit 8aba1ec."""
    policies = zero_shot("safety"), "safety", ["safety", "spam", "injection"]
    moderators = [Moderator("local", policy=policy) for policy in policies]
    posts = [row["text"] for row in load(args.data, "olid")[:40]]
    long = "\n\n".join(row["passage"] for row in load(args.data, "boolq"))[:100_000]
    for title, texts, goal, rounds in (
        ("tweets", posts, 4, 3),
        ("100,000 characters", [long], 6, 1),
    ):
        for moderator in moderators[1:]:
            moderator.moderate_many([*posts, "Wie geht es dir heute?"])
        moderators[0].moderate("Load.")
        works = (functools.partial(moderator.moderate_many, texts) for moderator in moderators)
        theirs, ours, all_three = in_turns(*works, rounds=rounds)
        add, work = report.add, f"`safety`, {title}"
        add(work, "times the speed by its wording", len(texts), theirs / ours, at_least=goal)
        add(
            work,
            "times the time, with `spam` and `injection`",
            len(texts),
            all_three / ours,
            at_most=1.25,
        )


def start(report: Report, args: argparse.Namespace) -> None:
    programs = (
        "from jevfilter import RelevanceFilter; "
        "assert RelevanceFilter('local').filter('a', ['b']).verdicts[0].judged",
        "from sentence_transformers import CrossEncoder; "
        f"CrossEncoder({folder_of(DEFAULTS['relevance'])!r}, device='cpu').predict([('a', 'b')])",
    )
    with tempfile.TemporaryDirectory() as folder:
        # Both get bytecode, as after a usual install. Without it, torch is compiled at each start.
        variables = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": folder}
        options = {"check": True, "capture_output": True, "env": variables}
        starts = [
            functools.partial(subprocess.run, [sys.executable, "-c", program], **options)
            for program in programs
        ]
        timed(*starts, rounds=1)
        ours, theirs = in_turns(*starts)
    measure = f"time, as a share of CrossEncoder's ({ours:.1f} and {theirs:.1f} s)"
    report.add("From start to first verdict", measure, 1, ours / theirs, at_most=0.5)


def growth(report: Report, args: argparse.Namespace) -> None:
    ((query, passages),), ours = queries(args.data, "trecqa", 1), RelevanceFilter("local").filter
    text = " ".join(row["document"] for row in load(args.data, "scifact")[:100])
    for what, small, large in (
        ("passages", passages, passages * 10),
        ("characters", [text[:6000]], [text[:60_000]]),
    ):
        few, many = in_turns(each(ours, [(query, small)] * 3), each(ours, [(query, large)]))
        size = len(large) if len(large) > 1 else len(large[0])
        report.add(f"Ten times the {what}", "times the time", size, 3 * many / few, at_most=11)

    with tempfile.TemporaryDirectory() as folder:
        found = []
        for count in (5000, 50_000):
            rows = (json.dumps({"text": f"{passages[n % PASSAGES]} {n}"}) for n in range(count))
            (path := Path(folder, "rows.jsonl")).write_text("\n".join(rows))
            began = time.perf_counter()
            peak = peak_mb(Path(__file__).with_name("instant.py"), 0, 0, "moderate", path)
            found.append((time.perf_counter() - began, peak))
    (few, small_peak), (many, large_peak) = found
    work = "Ten times the rows, with an instant judge"
    report.add(work, "times the time", count, many / few, at_most=11)
    report.add(
        work, f"times the memory ({large_peak:.0f} MB)", count, large_peak / small_peak, at_most=1.1
    )
    report.add(
        "All four models, on full windows",
        "peak memory, GB",
        4,
        peak_mb("-c", EVERY_MODEL) / 1000,
        at_most=3,
    )


def vllm(report: Report, args: argparse.Namespace) -> None:
    feeding.measure(report, args.data, args.vllm)


def end_to_end(report: Report, args: argparse.Namespace) -> None:
    """Also what int8 costs in AUROC. The second table is printed last."""
    from sentence_transformers import SentenceTransformer

    embedder = SentenceTransformer(EMBEDDER.partition("@")[0], device="cpu")

    def similarities(query: str, texts: list[str]) -> np.ndarray:
        vectors = embedder.encode([query, *texts], normalize_embeddings=True)
        return vectors[1:] @ vectors[0]

    lines = ["| Set | Filter | Tokens removed | Relevant passages kept | Time for 20 passages |"]
    lines.append("|---" * 5 + "|")
    for name, title, count in SETS:
        groups: dict[str, list[dict]] = {}
        for row in load(args.data, name, "held-out"):
            groups.setdefault(row["query"], []).append(row)
        work = [(query, [row["document"] for row in rows]) for query, rows in groups.items()]
        truth = np.array([row["label"] == 1 for rows in groups.values() for row in rows])
        tokens = np.array([estimate_tokens(text) for _, texts in work for text in texts])
        judges = (ScoreCache(LocalJudge(precision=kind)) for kind in ("int8", "float32"))
        ours, exact = (
            [v for q in work for v in RelevanceFilter(j).filter(*q).verdicts] for j in judges
        )
        aurocs = [roc_auc_score(truth, [v.confidence for v in found]) for found in (exact, ours)]
        report.add(
            f"Relevance, {title}",
            "AUROC lost to int8",
            len(truth),
            aurocs[0] - aurocs[1],
            at_most=0.005,
        )

        kept = np.array([verdict.action == "keep" for verdict in ours])
        cosines = np.concatenate([similarities(*query) for query in work])
        # The peer's threshold is fitted on these very rows, which favours it.
        similar = cosines >= np.sort(cosines[truth])[-kept[truth].sum()]
        some = queries(args.data, name, count)
        times = in_turns(each(RelevanceFilter("local").filter, some), each(similarities, some))
        for method, stays, taken in (
            ("None", np.ones_like(kept), 0),
            ("jevfilter", kept, times[0]),
            ("Embedding similarity", similar, times[1]),
        ):
            cells = f"{tokens[~stays].sum() / tokens.sum():.0%} | {stays[truth].mean():.1%}"
            lines.append(f"| {title} | {method} | {cells} | {1000 * taken / count:,.0f} ms |")
    print("", *lines, sep="\n")


def main() -> int:
    parts = {
        part.__name__: part
        for part in (relevance, chunks, moderation, start, growth, vllm, end_to_end)
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder of labelled sets")
    parser.add_argument("--only", default=",".join(parts), help="default: %(default)s")
    parser.add_argument(
        "--vllm", metavar="URL", help="also see how well a worker feeds this server"
    )
    args, report = parser.parse_args(), Report()
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    for name in args.only.split(","):
        parts[name](report, args)
    return int(report.missed > 0)


if __name__ == "__main__":
    sys.exit(main())
