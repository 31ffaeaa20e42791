"""Says why some rows cannot show a target, and what would."""

from collections.abc import Sequence

import numpy as np

from jevfilter.calibration import search
from jevfilter.calibration.examples import Example
from jevfilter.calibration.search import Sample
from jevfilter.policy.guarantees import Target


def explained(
    sample: Sample, target: Target, risk: float | None, examples: Sequence[Example]
) -> str:
    lines = [f"these rows cannot show that {target}."]
    if risk is not None:
        needed = search.cases_needed(target, risk)
        have, where = _cases(sample, target, examples)
        label = 0 if target.measure == "false_positive_rate" else 1
        unit = "rows" if sample.is_by_row else "queries or groups that have a row"
        lines.append(
            f"That takes at least {needed:,} independent {unit} labelled {label}, without an "
            f"error among them. There are {have:,}{where}."
        )
        if have >= needed:
            lines.append("With the errors here, it takes more of them or a better judge.")
    errors, cases = sample.curve(target.measure)
    if target.is_about_misses and errors[0] > 1e-9:
        lines.append(
            f"Even at a threshold of 0, {errors[0] / cases[0]:.1%} are lost to top_k, the "
            "token budget or other rules."
        )
    best = search.best_possible(sample, target, risk)
    lines.append(f"They can show that {best}." if best else "Nor can they show any lower one.")
    return "\n".join(lines)


def _cases(sample: Sample, target: Target, examples: Sequence[Example]) -> tuple[int, str]:
    """How many cases count towards a target, in the stratum that has fewest."""
    counts = sample.labels == (0 if target.measure == "false_positive_rate" else 1)
    if sample.strata is None:
        return len(set(sample.units[counts])), ""
    firsts = np.unique(sample.strata, return_index=True)[1]
    have, first = min(
        (len(set(sample.units[counts & (sample.strata == sample.strata[n])])), n) for n in firsts
    )
    return have, f" in the stratum {examples[first].stratum!r}"
