"""`jevfilter eval`: measures a policy on labelled rows, with one judge or several."""

import argparse
import json
import logging
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from jevfilter._util.problems import suggestion
from jevfilter.calibration import measures, report
from jevfilter.calibration.evaluation import Evaluation, evaluate
from jevfilter.calibration.metrics import Figure
from jevfilter.cli.commands import labelled
from jevfilter.cli.commands.status_codes import FAILED, NOT_JUDGED, OK
from jevfilter.cli.io.progress import notices
from jevfilter.cli.io.writing import check_output, save
from jevfilter.core.errors import ConfigError
from jevfilter.judges.resolve import resolve_judge

logger = logging.getLogger("jevfilter")


def run(args: argparse.Namespace) -> int:
    judges = [resolve_judge(name) for name in args.judge or [None]]
    if args.price and len(args.price) != len(judges):
        raise ConfigError("give one --price for each --judge, in the same order.")
    for path in (args.output, args.report):
        check_output(path, args.file)
    with notices():
        rows = labelled.read(args)
        meanings = measures.FILTER if rows.kind == "filter" else measures.MODERATION
        for name, _ in [*args.min, *args.max]:
            if name not in meanings:
                raise ConfigError(f"there is no metric {name!r}. {suggestion(name, meanings)}")
        evaluations = []
        for judge, price in zip(judges, args.price or [None] * len(judges), strict=True):
            scored, seconds = rows.scored(judge, args.scores, rows.table)
            evaluations.append(evaluate(rows.table, scored, judge.name, seconds, price))
        misses = list(_misses(evaluations, args))
        for miss in misses:
            logger.error(miss)

    as_json = json.dumps(report.as_json(rows.policy.label, evaluations), indent=2)
    is_text = args.format == "text" if args.format else sys.stdout.isatty()
    print("\n".join(_lines(evaluations)) if is_text else as_json)
    if args.output:
        save(args.output, f"{as_json}\n".encode())
    if args.report:
        page = report.as_html(Path(args.file).name, rows.policy.label, meanings, evaluations)
        save(args.report, page.encode())
    if misses:
        return FAILED
    return NOT_JUDGED if rows.bad_rows or any(e.not_judged for e in evaluations) else OK


def _misses(evaluations: Sequence[Evaluation], args: argparse.Namespace) -> Iterator[str]:
    for evaluation in evaluations:
        for bounds, sign, side in ((args.min, 1, "below"), (args.max, -1, "above")):
            for name, bound in bounds:
                found = evaluation.figures.get(name)
                if found is None:
                    yield f"{evaluation.judge}: {name} could not be measured."
                elif sign * found.value < sign * bound:
                    yield f"{evaluation.judge}: {name} is {found.value:.4g}, {side} {bound:g}."


def _lines(evaluations: Sequence[Evaluation]) -> Iterator[str]:
    for number, e in enumerate(evaluations, 1):
        scale = "calibrated" if e.is_calibrated else "raw confidences"
        yield f"{number}. {e.judge}: {e.rows:,} rows, {e.cases:,} independent, {scale}"
    yield f"\n{'':<27}" + "".join(f"{f'{n}.':<26}" for n in range(1, len(evaluations) + 1)).rstrip()
    for name in evaluations[0].figures:
        yield f"{name:<27}" + "".join(f"{_cell(e.figures[name]):<26}" for e in evaluations).rstrip()
    yield "\nIn brackets: 95% intervals."


def _cell(figure: Figure | None) -> str:
    if figure is None:
        return "undefined"
    if figure.low is None:
        return f"{figure.value:.3g}"
    return f"{figure.value:.3f} ({figure.low:.3f} to {figure.high:.3f})"
