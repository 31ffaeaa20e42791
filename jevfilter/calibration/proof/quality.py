"""Fits a built-in policy's calibration on half of the labelled rows, and measures on the rest."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

from jevfilter.calibration import fitting
from jevfilter.calibration.evaluation import Evaluation, evaluate
from jevfilter.calibration.examples import Columns, Example
from jevfilter.calibration.proof.checks import Check, Status
from jevfilter.calibration.scoring import Scored, score
from jevfilter.core.errors import ConfigError
from jevfilter.judges.base import Judge
from jevfilter.policy import FilterPolicy, Table
from jevfilter.policy.guarantees import Calibration, digest

METRICS = (
    "auroc",
    "recall",
    "false_positive_rate",
    "precision",
    "calibration_error",
    "block_recall",
    "block_false_positive_rate",
    "tokens_saved",
)
MIN_OF_A_CLASS = 5
"""In each half."""


@dataclass(frozen=True)
class Split:
    """One file's rows, for one built-in policy."""

    policy: str
    source: str
    table: Table
    to_fit: Sequence[Example]
    held_out: Sequence[Example]
    bad_rows: int

    @property
    def subject(self) -> str:
        return f"Quality, {self.policy}"


@dataclass(frozen=True)
class Quality:
    split: Split
    calibrated: Table
    fitted_rows: int

    unusable: int
    """Rows that are bad, or that were left out of the scores."""

    before: Evaluation
    after: Evaluation

    @property
    def check(self) -> Check:
        def value(evaluation: Evaluation, name: str, form: str) -> str:
            figure = evaluation.figures[name]
            return format(figure.value, form) if figure else "undefined"

        def change(name: str, form: str) -> str:
            return f"{value(self.before, name, form)} to {value(self.after, name, form)}"

        found = (
            f"AUROC is {value(self.after, 'auroc', '.3f')} on {self.after.rows:,} held-out rows. "
            f"Calibration takes recall from {change('recall', '.1%')}, false alarms from "
            f"{change('false_positive_rate', '.1%')}, and the calibration error from "
            f"{change('calibration_error', '.3f')}"
        )
        auroc, advice = self.after.figures["auroc"], ""
        status: Status = "measured"
        if auroc is None or auroc.value <= 0.5:
            status = "failed"
            advice = "That is no better than chance, so no policy is written. Are labels reversed? "
        elif auroc.low is None or auroc.low <= 0.5:
            status, advice = "warning", "These rows cannot tell that from chance. Label more. "
        elif not self._is_better_calibrated:
            advice = "On these rows the built-in policy is as well calibrated, so prefer it. "
        if self.unusable:
            status = "failed" if status == "failed" else "incomplete"
            advice += (
                f"Rows that are bad or have no score, and are in no figure: {self.unusable:,}."
            )
        return Check(status, self.split.subject, found, advice.strip())

    @property
    def _is_better_calibrated(self) -> bool:
        before, after = (e.outcomes.calibration_error(e.weights) for e in (self.before, self.after))
        return after < before


def halves(examples: Sequence[Example]) -> tuple[list[Example], list[Example]]:
    """Deal out whole queries or groups, so that each half gets its share of positive rows.

    Texts about the same sources stay together too. The rows' order makes no difference.
    """
    examples = [
        replace(e, group=digest(e.sources)) if e.sources and e.group is None else e
        for e in examples
    ]
    Columns(examples)  # It refuses a query whose rows are in several groups.
    units: dict[Hashable, list[Example]] = {}
    for example in examples:
        units.setdefault(example.unit, []).append(example)

    def place(rows: Sequence[Example]) -> tuple[float, str]:
        return sum(row.label == 1 for row in rows) / len(rows), digest(repr(rows[0].unit))

    dealt = sorted(units.values(), key=place)
    to_fit, held_out = ([row for rows in dealt[n::2] for row in rows] for n in (0, 1))
    _check_enough(to_fit, held_out)
    return to_fit, held_out


async def measure(judge: Judge, split: Split) -> Quality:
    """An outage is raised."""
    table, examples = split.table, [*split.to_fit, *split.held_out]
    scored = await score({None: judge}, table, examples)
    to_fit, held_out = _part(scored, split.to_fit), _part(scored, split.held_out)
    _check_enough(to_fit.examples, held_out.examples)
    fitted = calibrated(table, to_fit)
    return Quality(
        split=split,
        calibrated=fitted,
        fitted_rows=len(to_fit.examples),
        unusable=split.bad_rows + len(examples) - len(scored.examples),
        before=evaluate(table, held_out, "before", 0, None, METRICS),
        after=evaluate(fitted, replace(held_out, standings=()), "after", 0, None, METRICS),
    )


def calibrated(table: Table, scored: Scored) -> Table:
    """Give a built-in table this judge's map, in place of the default judge's.

    Its thresholds are probabilities already, so they stay. The decision by the set reads raw
    scores, which no map moves, so a filter goes by its threshold instead.
    """
    table = table.by_passage() if isinstance(table, FilterPolicy) else table
    columns, fingerprints = scored.columns, table.by_rule(scored.fingerprint)
    points = fitting.fit(scored.overall(table), columns.truth, columns.weights)
    rules: Mapping[str, object] = {
        name: rule.model_copy(
            update={
                "calibration": Calibration(
                    fingerprint=fingerprints[name],
                    wording=rule.wording,
                    log_odds=points,
                    raw_thresholds=rule.calibration.raw_thresholds if rule.calibration else (),
                    spread=fitting.spread_of(scored.of_rule(name), columns.units, columns.weights),
                )
            }
        )
        for name, rule in table.rules.items()
    }
    return table.model_copy(update={"rules": rules})


def _part(scored: Scored, examples: Sequence[Example]) -> Scored:
    wanted = set(examples)
    kept = [n for n, example in enumerate(scored.examples) if example in wanted]
    return Scored(
        [scored.examples[n] for n in kept],
        [scored.raw[n] for n in kept],
        scored.fingerprint,
        standings=[scored.standings[n] for n in kept],
    )


def _check_enough(*parts: Sequence[Example]) -> None:
    for label, kind in ((1, "positive"), (0, "negative")):
        counts = [sum(example.label == label for example in part) for part in parts]
        if min(counts) < MIN_OF_A_CLASS:
            raise ConfigError(
                f"the half to fit on has {counts[0]} {kind} rows, and the half to measure on "
                f"{counts[1]}. Each needs {MIN_OF_A_CLASS}, and a query or a group is never "
                "divided. Label more rows, or name the labels that count with --positive."
            )
