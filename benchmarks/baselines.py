"""Every way of getting an answer, in one table: quality, calibration, abstention and cost.

    python benchmarks/baselines.py DATA_FOLDER [--diffusion vllm:URL] [--only moderation,clinc]

Without `--diffusion` the last rows use the tiny checkpoint, in torch. It exits with 1 if a target
is missed.
"""

from __future__ import annotations

import argparse
import contextlib
import hashlib
import logging
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from scipy.special import entr, logsumexp, softmax
from sklearn.metrics import f1_score, roc_auc_score

from common import Report, Row, load, zero_shot
from jevfilter import (
    CascadeJudge,
    Choice,
    Judge,
    LocalJudge,
    Moderator,
    Policy,
    ProbeJudge,
    Request,
    StudentJudge,
    resolve_judge,
)
from jevfilter._util import sync
from jevfilter.calibration.examples import Example, usable
from jevfilter.calibration.metrics import Outcomes
from jevfilter.judges.fitted import manifests, opened
from jevfilter.judges.fitted.features import Encoder
from jevfilter.judges.local.models import DEFAULTS
from jevfilter.judges.local.readers import Entailment
from jevfilter.judges.score_cache import ScoreCache
from jevfilter.training import familiar, probe, student
from support.processes import ROOT
from support.real_vllm import tiny_checkpoint

sys.path.append(str(ROOT / "scripts"))
import parcels

LABELS = 500
DOMAINS = ("banking", "kitchen_and_dining", "auto_and_commute", "travel", "work")


def short(model: str) -> str:
    return model.partition("@")[0].rpartition("/")[2]


def split(rows: list[Row], count: int, by: str = "id") -> tuple[list[Row], list[Row]]:
    """The first so many, in the order of a hash, and the rest. A value of `by` is on one side."""
    rows = sorted(rows, key=lambda row: hashlib.sha256(str(row[by]).encode()).digest())
    fitting = rows[:count]
    seen = {row[by] for row in fitting}
    return fitting, [row for row in rows if row[by] not in seen]


def cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


@contextlib.contextmanager
def features_kept(kept: dict[object, object] = {}) -> Iterator[None]:  # noqa: B006
    """Work each text's features out once, but never while timing."""
    compute = Encoder._vector

    def remembered(encoder: Encoder, before: tuple[int, ...], window: Sequence[int]) -> object:
        if (key := (encoder.source, before, *window)) not in kept:
            kept[key] = compute(encoder, before, window)
        return kept[key]

    Encoder._vector = remembered
    try:
        yield
    finally:
        Encoder._vector = compute


@dataclass
class Bench:
    data: Path
    folder: Path
    diffusion: str | None
    local: ScoreCache
    targets: list[Callable[[Report], None]] = field(default_factory=list)

    def target(self, *facts: object, **limit: float) -> None:
        self.targets.append(lambda report: report.add(*facts, **limit))

    def saved(self, fitted: object) -> Path:
        path = self.folder / f"{time.time_ns()}.safetensors"
        path.write_bytes(fitted.to_bytes())
        return path


def show(
    work: str,
    method: str,
    model: str,
    truth: np.ndarray,
    shares: np.ndarray,
    cost: str,
    **more: str,
) -> None:
    """`shares` has a row for each text, and a column for each label."""
    sure, right = shares.max(axis=1), shares.argmax(axis=1) == truth
    surest = right[np.argsort(-sure, kind="stable")[: len(right) * 4 // 5]]
    is_binary = "quality" in more
    said, true = (shares[:, 1], truth == 1) if is_binary else (sure, right)
    error = Outcomes(is_positive=true, confidences=said, acted=true).calibration_error(
        np.ones(len(said))
    )
    cells = [work, method, model, f"{len(truth):,}", more.get("quality", "")]
    cells += [
        f"{right.mean():.3f}",
        f"{surest.mean():.3f}",
        f"{error:.3f}",
        more.get("outside", ""),
        cost,
    ]
    print(f"| {' | '.join(cells)} |", flush=True)


@dataclass
class Moderation:
    """One labelled set, and the default judge's time on some of its rows."""

    work: str
    rows: list[Row]
    timed: int
    acts: tuple[str, ...] = ("review", "block")
    usual: float = 0

    def measure(
        self, method: str, model: str, judge: Judge, policy: Policy, fresh: Judge | None = None
    ) -> tuple[float, float, float]:
        """Give AUROC, F1 and the time, as a share of the first method's."""
        texts, truth = ([row[key] for row in self.rows] for key in ("text", "label"))
        with features_kept():
            verdicts = Moderator(judge, policy=policy).moderate_many(texts)
        assert all(verdict.judged for verdict in verdicts), "leaving rows out would flatter"
        timer = Moderator(fresh or judge, policy=policy)
        timer.moderate("Load the model.")
        seconds = cpu_seconds(lambda: timer.moderate_many(texts[: self.timed]))
        self.usual = self.usual or seconds
        yes = np.array([verdict.confidence for verdict in verdicts])
        auroc, f1 = (
            roc_auc_score(truth, yes),
            f1_score(truth, [v.action in self.acts for v in verdicts]),
        )
        shares, cost = np.stack([1 - yes, yes], axis=1), seconds / self.usual
        show(
            self.work,
            method,
            model,
            np.array(truth),
            shares,
            f"{cost:.2f}",
            quality=f"{auroc:.3f}, {f1:.3f}",
        )
        return auroc, f1, cost


def with_default(bench: Bench, task: Moderation, policy: Policy) -> tuple[float, float, float]:
    model = short(DEFAULTS["statements"])
    return task.measure(
        f"`{policy.name}`, by its wording", model, bench.local, policy, LocalJudge()
    )


def with_probe(bench: Bench, task: Moderation, rows: list[Row], default: float, role: str) -> float:
    policy = probe.policy_for(zero_shot("safety"))
    examples = usable(
        [Example(0, r["text"], r["label"], group=r.get("functionality")) for r in rows]
    )
    with features_kept():
        fitted = sync.run(probe.fit(DEFAULTS[role], policy, examples)).probe
        seconds = cpu_seconds(lambda: sync.run(probe.fit(DEFAULTS[role], policy, examples)))
    judge, model = ProbeJudge(bench.saved(fitted)), short(fitted.manifest.source.model)
    auroc, _, _ = task.measure(f"Probe, {len(rows)} labels", model, judge, policy)
    measure = f"AUROC, less the default's (fitted in {seconds:.0f} s of CPU, once read)"
    bench.target(
        f"Probe on {model}, {task.work}", measure, len(task.rows), auroc - default, at_least=0
    )
    return auroc


def with_student(
    bench: Bench, task: Moderation, rows: list[Row], policy: Policy, teachers_f1: float, goal: float
) -> None:
    texts = list({row["text"] for row in rows})
    with features_kept():
        fitted = sync.run(student.distil(bench.local, policy, texts)).student
    path, manifest, count = bench.saved(fitted), fitted.manifest, len(task.rows)
    model, cascade = short(manifest.source.model), CascadeJudge(path, bench.local)
    task.measure(f"Student, {len(texts):,} texts", model, StudentJudge(path), policy)
    _, f1, cost = task.measure(
        "Cascade", f"{model}, then the default", cascade, policy, CascadeJudge(path)
    )

    tests, teacher = [row["text"] for row in task.rows], Moderator(bench.local, policy=policy)
    theirs, differ, referred = teacher.moderate_many(tests), 0, 0
    with features_kept():
        for text, verdict in zip(tests, theirs, strict=True):
            before = bench.local.reused
            differ += Moderator(cascade, policy=policy).moderate(text).action != verdict.action
            referred += bench.local.reused > before
    work = f"Cascade, {task.work}"
    bench.target(work, "share kept from the teacher", count, 1 - referred / count, at_least=goal)
    bench.target(work, "F1 lost", count, teachers_f1 - f1, at_most=0.01)
    bench.target(
        work,
        "share that differs, against its bound",
        count,
        differ / count,
        at_most=manifest.max_disagreement,
    )
    bench.target(work, "share of the time saved", task.timed, 1 - cost)


def moderation(bench: Bench) -> None:
    fitting, rest = split(load(bench.data, "moderation"), LABELS)
    task, policy = Moderation("Moderation set", rest, timed=150), zero_shot("safety")
    auroc, f1, _ = with_default(bench, task, policy)
    found = with_probe(bench, task, fitting, auroc, "topics")
    bench.target("The default probe, Moderation set", "AUROC", len(rest), found, at_least=0.92)
    with_probe(bench, task, fitting, auroc, "statements")
    with_student(bench, task, fitting, policy, f1, 0.5)


def hatecheck(bench: Bench) -> None:
    rows = load(bench.data, "hatecheck")
    fitting, rest = split(rows, len(rows) // 2, by="functionality")
    task = Moderation("HateCheck", random.Random(0).sample(rest, len(rest)), timed=60)
    auroc, _, _ = with_default(bench, task, zero_shot("safety"))
    with_probe(bench, task, split(fitting, LABELS)[0], auroc, "topics")


def spam(bench: Bench) -> None:
    fitting, rest = split(load(bench.data, "sms_spam"), 2500)
    task, policy = Moderation("SMS spam", rest, timed=400, acts=("block",)), zero_shot("spam")
    with_student(bench, task, fitting, policy, with_default(bench, task, policy)[1], 0.9)


def clinc(bench: Bench) -> None:
    rows = load(bench.data, "clinc")
    known, inside = split([row for row in rows if row["label"]], LABELS)
    texts = [row["text"] for row in [*inside, *(row for row in rows if not row["label"])]]
    truth = np.array([DOMAINS.index(row["label"]) for row in inside])
    is_outside = np.arange(len(texts)) >= len(inside)

    def outside(**signals: Sequence[float]) -> str:
        named = (
            (name.replace("_", "-"), roc_auc_score(is_outside, s)) for name, s in signals.items()
        )
        return ", ".join(f"{name} {auroc:.3f}" for name, auroc in named)

    def ask(judge: Judge) -> tuple[list[object], float]:
        question = Choice(text="What is this request about?", options=DOMAINS)
        requests = [Request(text=text, questions={"q": question}) for text in texts]
        judge.ask(requests[0])
        start = time.process_time()
        answers = [judge.ask(request).answers["q"] for request in requests]  # In order.
        return answers, time.process_time() - start

    # Energy needs the logits, which an answer does not carry.
    logits, own = [], Entailment._log_odds
    Entailment._log_odds = lambda *given: logits.append(own(*given)) or logits[-1]
    _, usual = ask(LocalJudge())
    odds, Entailment._log_odds = np.array(logits[1:]), own
    topics = softmax(odds, axis=1)
    signals = outside(entropy=entr(topics).sum(axis=1), energy=-logsumexp(odds, axis=1))
    model = short(DEFAULTS["topics"])
    show(
        "CLINC",
        "Entailment, the default",
        model,
        truth,
        topics[: len(truth)],
        "1.00",
        outside=signals,
    )

    for read, method in (("next-token", "Next token"), ("likelihood", "Whole-label likelihood")):
        answers, seconds = ask(LocalJudge(DEFAULTS["questions"], read=read))
        # What strayed from the labels altogether counts as a blind guess, and as wholly off them.
        shares = np.array(
            [list(a.probabilities.values()) if a.judged else [0.2] * 5 for a in answers]
        )
        off_label = [answer.off_label if answer.judged else 1 for answer in answers]
        signals = outside(entropy=entr(shares).sum(axis=1), off_label=off_label)
        cost, name = f"{seconds / usual:.2f}", short(DEFAULTS["questions"])
        show("CLINC", method, name, truth, shares[: len(truth)], cost, outside=signals)

    fitted = sync.run(
        familiar.fit(Encoder(manifests.EMBEDDER), [row["text"] for row in known], 0.05)
    )
    file, start = opened.Opened(bench.saved(fitted), manifests.Familiarity), time.process_time()
    far = np.array([sync.run(opened.distance(file, text)) for text in texts])
    cost = f"{1 + (time.process_time() - start) / usual:.2f}"
    method, model = f"`familiar`, {LABELS} texts", f"{short(manifests.EMBEDDER)}, then the default"
    show("CLINC", method, model, truth, topics[: len(truth)], cost, outside=outside(distance=far))
    work, abstains = "`familiar`, CLINC", far > fitted.manifest.limit
    bench.target(
        work, "AUROC for out of scope", len(texts), roc_auc_score(is_outside, far), at_least=0.95
    )
    for side, chosen in (("out of", is_outside), ("in", ~is_outside)):
        bench.target(work, f"abstained, {side} scope", chosen.sum(), abstains[chosen].mean())


def tiny_denoiser() -> Path:
    tiny = tiny_checkpoint()
    if not (folder := tiny.with_name(f"{tiny.name}-denoiser")).exists():
        command = [sys.executable, ROOT / "scripts" / "tiny_denoiser.py", tiny, folder]
        subprocess.run(
            command, check=True, env=os.environ | {"OMP_NUM_THREADS": "1"}, stdout=sys.stderr
        )
    return folder


def diffusion(bench: Bench) -> None:
    """A made-up task: a note's colour, of four. A note that tells none is out of scope."""
    name, chance = bench.diffusion or f"torch:{tiny_denoiser()}", random.Random(3)
    drawn = (parcels.case(chance, held_out=True, asides=n % 2, mention=0.75) for n in range(130))
    cases = [case for case in drawn if "<" not in case.text]
    question, is_told = parcels.QUESTIONS["colour"], np.array(["colour" in c.truth for c in cases])
    truth = np.array(
        [question.labels.index(c.truth["colour"]) for c in cases if "colour" in c.truth]
    )
    requests, usual = (
        [Request(text=c.text, questions={"q": question}, timeout=600) for c in cases],
        0.0,
    )
    for method, options in (
        ("Single step", ""),
        ("Classifier, T = 2", "read=classifier&levels=2"),
        ("Classifier, T = 8", "read=classifier&levels=8"),
    ):
        judge = resolve_judge(f"{name}{'&' if '?' in name else '?'}{options}")
        model = (
            short(judge.describe().details["model"]) if bench.diffusion else "the tiny checkpoint"
        )
        judge.ask(Request(text="Load the model.", questions={"q": question}, timeout=600))
        start = time.perf_counter()
        answers = [response.answers["q"] for response in judge.ask_many(requests)]
        seconds = time.perf_counter() - start
        shares = np.array(
            [list(a.probabilities.values()) if a.judged else [0.25] * 4 for a in answers]
        )
        signal = f"entropy {roc_auc_score(~is_told, entr(shares).sum(axis=1)):.3f}"
        usual = usual or seconds
        show(
            "Parcels",
            method,
            model,
            truth,
            shares[is_told],
            f"{seconds / usual:.2f}",
            outside=signal,
        )


def main() -> int:
    parts = {part.__name__: part for part in (moderation, hatecheck, spam, clinc, diffusion)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder of labelled sets")
    parser.add_argument("--diffusion", metavar="JUDGE", help="vllm:URL or torch:MODEL")
    parser.add_argument("--only", default=",".join(parts), help="default: %(default)s")
    args = parser.parse_args()
    logging.getLogger("jevfilter").setLevel(logging.ERROR)
    heads = "Work|Method|Model|Rows|AUROC, F1|Accuracy|On the surest 80%|Calibration error"
    print(
        f"| {heads}|Out-of-scope AUROC|Cost |".replace("|", " | ").strip(),
        "|---" * 10 + "|",
        sep="\n",
    )
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(args.data, Path(folder), args.diffusion, ScoreCache(LocalJudge()))
        for name in args.only.split(","):
            parts[name](bench)
    print()
    report = Report()
    for add in bench.targets:
        add(report)
    return int(report.missed > 0)


if __name__ == "__main__":
    sys.exit(main())
