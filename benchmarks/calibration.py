"""Whether guarantees hold, and whether calibrated confidences read as probabilities.

    python benchmarks/calibration.py DATA_FOLDER

Each set's real scores stand for a whole population, so the truth about any threshold is known.
Calibration sets are drawn from it with replacement: whole queries, where it has queries.
"""

from __future__ import annotations

import argparse
import math
import sys
from dataclasses import replace

import numpy as np
from scipy.stats import binom

from common import Report
from jevfilter.calibration import fitting, search
from jevfilter.calibration.evaluation import outcomes_of
from jevfilter.calibration.metrics import figure
from jevfilter.calibration.search import Sample
from jevfilter.policy.guarantees import Target
from labelled import Sets

DRAWS, RISK, MIN_HELD, MAX_GAP = 1000, 0.05, 0.935, 0.02
PROMISES = (
    ("sms_spam", "recall", 0.95, 1000),
    ("sms_spam", "false_positive_rate", 0.01, 1000),
    ("sms_spam", "precision", 0.9, 2000),
    ("moderation", "recall", 0.9, 500),
    ("moderation", "false_positive_rate", 0.05, 500),
    ("trecqa", "recall", 0.9, 100),
    ("scifact", "recall", 0.85, 150),
)
TITLES = {
    "trecqa": "TrecQA",
    "sms_spam": "SMS spam",
    "moderation": "Moderation set",
    "boolq": "BoolQ",
    "scifact": "SciFact",
}


def drawn(pool: Sample, members: list[np.ndarray], size: int, rng: np.random.Generator) -> Sample:
    picks = [members[n] for n in rng.integers(len(members), size=size)]
    rows = np.concatenate(picks)
    units = np.repeat(np.arange(size), list(map(len, picks)))
    return Sample(pool.scores[rows], pool.labels[rows], units)


def true_error(pool: Sample, measure: str, threshold: float) -> float:
    """Worked out plainly, with none of the code under test."""
    acted, good = pool.scores >= threshold, pool.labels == 1
    among = {"recall": good, "precision": acted, "false_positive_rate": ~good}[measure]
    wrong = ~acted if measure == "recall" else acted & ~good
    sizes, errors = np.bincount(pool.units, among), np.bincount(pool.units, among & wrong)
    return float(np.mean(errors[sizes > 0] / sizes[sizes > 0])) if sizes.any() else 0


def exact_binomial(sample: Sample, target: Target) -> float | None:
    """The textbook tolerance limit: an order statistic of one class."""
    is_recall = target.measure == "recall"
    scores = np.sort(sample.scores[sample.labels == is_recall])
    may_miss = (binom.cdf(np.arange(len(scores)), len(scores), target.error_rate) <= RISK).sum() - 1
    if may_miss < 0:
        return None
    return scores[may_miss] if is_recall else np.nextafter(scores[-1 - may_miss], math.inf)


def promises(sets: Sets) -> int:
    print("| Set | Target | Drawn | Ours holds | Naive holds | Ours prunes | Naive | Binomial |")
    print("|---" * 8 + "|")
    missed = 0
    for name, measure, value, size in PROMISES:
        table, scored = sets.scored(name, "all")
        scores = fitting.all_log_odds(scored.overall(table))
        pool = Sample(scores, scored.columns.labels, scored.columns.units)
        members = [np.flatnonzero(pool.units == unit) for unit in np.unique(pool.units)]
        target, rng = Target(measure=measure, value=value, action="keep"), np.random.default_rng(0)
        ways = {
            "ours": lambda sample, t: search.threshold(sample, [t], RISK),
            "naive": lambda sample, t: search.threshold(sample, [t], None),
        }
        if pool.is_by_row and measure != "precision":
            ways["exact"] = exact_binomial
        # With no threshold nothing is promised, and nothing gained: all is kept, or none blocked.
        safe = -math.inf if measure == "recall" else math.inf
        held, pruned = {}, {}
        samples = [drawn(pool, members, size, rng) for _ in range(DRAWS)]
        for way, choose in ways.items():
            found = [safe if (t := choose(sample, target)) is None else t for sample in samples]
            held[way] = np.mean([true_error(pool, measure, t) <= target.error_rate for t in found])
            pruned[way] = np.mean([(scores < threshold).mean() for threshold in found])
        is_missed = held["ours"] < MIN_HELD
        is_missed |= abs(pruned["ours"] - pruned.get("exact", pruned["ours"])) > MAX_GAP
        missed += is_missed
        cells = [TITLES[name], f"{measure.replace('_', ' ')} {value:g}"]
        cells.append(f"{size:,} {'rows' if pool.is_by_row else 'queries'}")
        cells += [f"{share:.1%}" for share in (held["ours"], held["naive"], *pruned.values())]
        cells[-1] += ", **missed**" if is_missed else ""
        print("|", " | ".join(cells), "|" + " |" * (3 - len(ways)))
    return missed


def probabilities(sets: Sets) -> int:
    report = Report()
    for name in ("trecqa", "sms_spam", "moderation", "boolq"):
        table, scored = sets.scored(name, "held-out")
        columns, raw = scored.columns, scored.overall(table)
        shipped, _ = outcomes_of(table.without_guarantee(scored.fingerprint), scored)
        fitted = fitting.cross_fitted(raw, columns.truth, columns.units)
        base_rate = np.full(len(raw), columns.truth.mean())
        ours, *others = (replace(shipped, confidences=c) for c in (fitted, raw, base_rate))
        even = np.ones(len(raw))
        error = figure(ours.calibration_error, columns.units, None)
        measure = (
            f"calibration error, cross-fitted ({error.low:.3f} to {error.high:.3f}; "
            f"raw {others[0].calibration_error(even):.3f})"
        )
        report.add(TITLES[name], measure, len(raw), error.value, at_most=0.05)
        briers = [other.brier(even) for other in others]
        brier = ours.brier(even)
        measure = (
            f"Brier score, times the better of raw and base rate ({brier:.4f}; "
            f"{briers[0]:.4f} and {briers[1]:.4f})"
        )
        report.add(TITLES[name], measure, len(raw), brier / min(briers), at_most=1)
        if any(rule.calibration for rule in table.rules.values()):
            measure = "calibration error of the built-in policy"
            report.add(TITLES[name], measure, len(raw), shipped.calibration_error(even))
    return report.missed


def main() -> int:
    sets = Sets(argparse.ArgumentParser(description=__doc__.splitlines()[0]))
    missed = probabilities(sets)
    print()
    return int(missed + promises(sets) > 0)


if __name__ == "__main__":
    sys.exit(main())
