"""`jevfilter calibrate`: writes a policy that meets targets, and says what it promises."""

import argparse
import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple, cast, get_args

import numpy as np

from jevfilter._util.problems import suggestion
from jevfilter.calibration import certify, coverage, fitting
from jevfilter.calibration.evaluation import outcomes_of
from jevfilter.calibration.policy_text import to_toml
from jevfilter.calibration.scoring import Scored
from jevfilter.cli.commands import labelled
from jevfilter.cli.commands.status_codes import FAILED, NOT_JUDGED, OK
from jevfilter.cli.io.progress import notices
from jevfilter.cli.io.writing import check_output, save
from jevfilter.core.errors import ConfigError
from jevfilter.judges.base import Judge
from jevfilter.judges.resolve import resolve_judge
from jevfilter.policy import FilterPolicy, ModerationPolicy, Policy, Table
from jevfilter.policy.guarantees import Measure
from jevfilter.policy.rules import ModerationRule

logger = logging.getLogger("jevfilter")

_CASES_TO_CROSS_FIT = 20


class _Result(NamedTuple):
    table: Table
    scored: Scored
    bad_rows: int


def run(args: argparse.Namespace) -> int:
    values = {m: getattr(args, m) for m in get_args(Measure) if getattr(args, m) is not None}
    if not values:
        raise ConfigError(
            "give a target: --recall, --complete, --precision or --false-positive-rate."
        )
    check_output(args.output, args.file)
    judge = resolve_judge(args.judge)
    with notices():
        try:
            if args.rule:
                policy, results = _by_rule(args, values, judge)
            else:
                results = [_calibrated(args, values, judge, rows := labelled.read(args))]
                policy = rows.policy.model_copy(update={rows.kind: results[0].table})
        except certify.ShortfallError as error:
            logger.error("No policy was written: %s", error)
            return FAILED
    print(*("\n".join(_summary(one.table, one.scored)) for one in results), sep="\n\n")
    if args.output:
        promises = " ".join(str(one.table.guarantee) for one in results)
        comment = f"{promises} Changing a rule or a limit here voids that."
        save(args.output, to_toml(policy, comment).encode(errors="replace"))
        print(f"\nWrote {args.output}.")
    return NOT_JUDGED if any(one.scored.not_judged or one.bad_rows for one in results) else OK


def _calibrated(
    args: argparse.Namespace,
    values: Mapping[Measure, float],
    judge: Judge,
    rows: labelled.Labelled,
    rule: str | None = None,
) -> _Result:
    table = rows.table
    if isinstance(table, FilterPolicy) and not (args.by_set or args.complete):
        table = table.by_passage()
    elif args.by_set and not (isinstance(table, FilterPolicy) and table.by_set):
        raise ConfigError("--by-set needs a filter policy that sets no `threshold` of its own.")
    targets = certify.targets_for(table, values)
    certify.check_certifiable(table)
    coverage.check_recorded(rows.examples, rows.unlabelled_actions)
    # Without its old calibrations, it gets the latest version of each step.
    scored, _ = rows.scored(judge, args.scores, table.without_guarantee())
    if isinstance(table, ModerationPolicy) and not args.random_sample:
        coverage.check_replayed(table, scored)
    _warn_if_inverted(table, scored)
    table = certify.certify(
        table,
        scored,
        targets,
        args.confidence,
        group=args.group_by,
        strata=args.per_stratum,
        labelled_by=rows.labeller,
        rule=rule,
    )
    return _Result(table, scored, rows.bad_rows)


def _by_rule(
    args: argparse.Namespace, values: Mapping[Measure, float], judge: Judge
) -> tuple[Policy, list[_Result]]:
    """Each rule gets its own map, thresholds and guarantee. The others stay as they are."""
    policy = Policy.load(args.policy or "safety")
    table = policy.for_moderation()
    rules, results, columns = dict(table.rules), [], {}
    for given in args.rule:
        name, _, column = (given, "", "") if given in rules else given.partition("=")
        if name not in rules:
            raise ConfigError(f"the policy has no rule {name!r}. {suggestion(name, rules)}")
        columns[name] = column or args.label_column
    if len(set(columns.values())) < len(columns) and not args.label_with:
        raise ConfigError("each rule needs labels of its own. Write --rule NAME=COLUMN.")
    if len(columns) > 1 and args.file == "-":
        raise ConfigError("several rules read the rows several times, so give a file.")
    if table.guarantee:
        logger.warning("The guarantee of the whole policy no longer holds, and is left out.")
    for name, column in columns.items():
        own = argparse.Namespace(**vars(args) | {"label_column": column})
        rows = labelled.read(own, Policy(moderation=table.alone[name]))
        results.append(result := _calibrated(own, values, judge, rows, name))
        update = {"guarantee": result.table.guarantee}
        rules[name] = cast(ModerationRule, result.table.rules[name]).model_copy(update=update)
    return policy.model_copy(update={"moderation": ModerationPolicy(rules=rules)}), results


def _warn_if_inverted(table: Table, scored: Scored) -> None:
    raw, labels = scored.overall(table), scored.columns.labels
    if np.median(raw[labels == 1]) < np.median(raw[labels == 0]):
        logger.warning("Rows labelled 0 score higher than those labelled 1. Are labels reversed?")


def _summary(table: Table, scored: Scored) -> Iterator[str]:
    guarantee, columns = table.guarantee, scored.columns
    assert guarantee
    outcomes, _ = outcomes_of(table, scored)
    weights = np.ones(len(scored.examples)) if columns.weights is None else columns.weights
    measures, cases = outcomes.measures(), len(set(columns.units))

    def share(name: str) -> str:
        return f"{measures[name](weights):.1%}"

    yield str(guarantee)
    yield (
        f"That is for texts like these, of {guarantee.characters[0]:,} to "
        f"{guarantee.characters[1]:,} characters, and the judge {guarantee.fingerprint}."
    )
    yield f"\nOn these {len(weights):,} rows, which make {cases:,} independent cases:"
    acted = np.average(outcomes.acted, weights=weights)
    if isinstance(table, FilterPolicy):
        if table.by_set:
            yield f"  standing   from {table.by_set.threshold:.4f}"
        else:
            yield f"  threshold  {table.rules[table.ranking_rule].threshold:.4f}"
        yield f"  kept       {share('recall_per_query')} of the relevant passages, per query"
        yield f"  complete   {share('complete')} of the queries"
        yield f"  pruned     {1 - acted:.1%} of the passages, {share('tokens_saved')} of the tokens"
    else:
        for name, rule in table.rules.items():
            if rule.detects:
                continue
            blocks = f", block from {rule.threshold:.4f}" if rule.action == "block" else ""
            yield f"  {name}: review from {rule.review_threshold:.4f}{blocks}"
        for done, of in (("flagged", ""), ("blocked", "block_")):
            caught, wrongly = share(f"{of}recall"), share(f"{of}false_positive_rate")
            yield f"  {done}    {caught} of violations, {wrongly} of clean texts"
        yield f"  to review  {1000 * measures['review_share'](weights):.0f} of every 1,000 texts"
    if cases >= _CASES_TO_CROSS_FIT:
        raw = scored.overall(table)
        fitted = fitting.cross_fitted(raw, columns.truth, columns.units, columns.weights)
        before, after = (
            replace(outcomes, confidences=c).calibration_error(weights) for c in (raw, fitted)
        )
        yield f"  calibration error {after:.3f} when cross-fitted, and {before:.3f} raw"
    if outcomes.acted.all():
        yield "\nNo row here falls below the threshold. Lower the target, or try another judge."
