"""Gives a policy's table new thresholds that meet targets, with its maps and its guarantee."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jevfilter.calibration import fitting, search
from jevfilter.calibration.bounds import Flags, Floats
from jevfilter.calibration.scoring import Scored
from jevfilter.calibration.search import Sample
from jevfilter.calibration.shortfall import explained
from jevfilter.core.errors import ConfigError, JevFilterError
from jevfilter.policy import FilterPolicy, ModerationPolicy, Table
from jevfilter.policy.guarantees import (
    Calibration,
    Guarantee,
    Measure,
    Target,
    log_odds,
    probability_of,
)
from jevfilter.policy.rules import FilterRule, Rule

ACTIONS = {"keep": ["keep"], "flag": ["review", "block"], "block": ["block"]}

Levels = dict[str, float]
"""A threshold for each rule, as raw log-odds."""


class ShortfallError(JevFilterError):
    """The rows do not support the targets. The message says what they would."""


def targets_for(table: Table, values: Mapping[Measure, float]) -> list[Target]:
    """In moderation, recall is about all that is flagged, and the others about what is blocked."""
    if isinstance(table, FilterPolicy):
        return [Target(measure=m, value=value, action="keep") for m, value in values.items()]
    if "complete" in values:
        raise ConfigError("--complete is for rows with a `query`.")
    blocks = any(rule.action == "block" for rule in table.rules.values())
    return [
        Target(measure=m, value=value, action="block" if blocks and m != "recall" else "flag")
        for m, value in values.items()
    ]


def check_certifiable(table: Table) -> None:
    if all(rule.detects for rule in table.rules.values()):
        raise ConfigError("these rules find things or do not, so they have no threshold to choose.")
    keeping = sum(rule.action == "keep" for rule in table.rules.values())
    if isinstance(table, FilterPolicy) and table.min_keep and keeping > 1:
        raise ConfigError("`min_keep` cannot be calibrated with several rules that keep.")


def certify(
    table: Table,
    scored: Scored,
    targets: Sequence[Target],
    confidence: float,
    *,
    group: str | None = None,
    strata: str | None = None,
    labelled_by: str | None = None,
    rule: str | None = None,
) -> Table:
    """`group` and `strata` name the columns that the examples' own came from.

    With `rule`, the table holds only that one, and the promise names it.
    """
    columns = scored.columns
    is_estimate = columns.weights is not None and columns.strata is None
    risk = None if is_estimate else (1 - confidence) / len(targets)
    table = table.without_guarantee(scored.fingerprint)
    finder = _Finder(scored, targets, risk)
    points = fitting.fit(scored.overall(table), columns.truth, columns.weights)

    def calibrated(name: str, **levels: float) -> Any:
        spread = fitting.spread_of(scored.of_rule(name), columns.units, columns.weights)
        own = table.rules[name]
        fingerprint = table.by_rule(scored.fingerprint)[name]
        calibration = Calibration(
            fingerprint=fingerprint, wording=own.wording, log_odds=points, spread=spread
        )
        return own.calibrated(calibration, levels)

    if isinstance(table, FilterPolicy):
        level = finder.find(_keep_scores(table, scored), "keep")
        name = table.ranking_rule
        if table.by_set:  # The rule's own threshold then only names the reason.
            ranking = calibrated(
                name, threshold=_raw_level(table.rules[name], table.rules[name].threshold)
            )
            changed = {name: _with_line(ranking, probability_of(level))}
        else:
            changed = {name: calibrated(name, threshold=level)}
    else:
        flag, block = _moderation_levels(table, scored, finder)
        changed = {
            name: calibrated(
                name, threshold=block.get(name, flag[name]), review_threshold=flag[name]
            )
            for name, own in table.rules.items()
            if not own.detects
        }
    final = table.model_copy(update={"rules": {**table.rules, **changed}})
    finder.confirm(scored.replay(final)[0])

    lengths = [len(example.text) for example in scored.examples]
    sizes = list(map(len, scored.batches))
    is_filter = isinstance(final, FilterPolicy)
    guarantee = Guarantee(
        rule=rule,
        targets=tuple(targets),
        confidence=None if is_estimate else confidence,
        per=group or ("query" if is_filter else None),
        strata=strata,
        labelled_by=labelled_by,
        fingerprint=scored.fingerprint,
        settings=final.settings,
        labels=columns.digest,
        characters=(min(lengths), max(lengths)),
        passages=(min(sizes), max(sizes)) if final.has_limits else None,
        metadata=tuple(scored.examples[0].metadata),
    )
    return final.model_copy(update={"guarantee": guarantee})


def _with_line(rule: FilterRule, threshold: float) -> FilterRule:
    by_set = rule.by_set and rule.by_set.model_copy(update={"threshold": threshold})
    return rule.model_copy(update={"by_set": by_set})


def _keep_scores(table: FilterPolicy, scored: Scored) -> Floats:
    """The highest threshold at which each passage is kept, with every other rule and limit applied.

    Passages are admitted best first, so a threshold only cuts short what is kept at 0.
    """
    name = table.ranking_rule
    lenient = table.rules[name].model_copy(update={"threshold": 0.0, "calibration": None})
    rules = {**table.rules, name: _with_line(lenient, 0)}
    actions, raw = scored.replay(table.model_copy(update={"rules": rules}))
    if table.by_set:
        raw = np.array([standing.score if standing else 0 for standing in scored.standings])
    scores = np.where(np.equal(actions, "keep"), fitting.all_log_odds(raw), -math.inf)
    for batch in scored.batches if table.min_keep else ():
        kept = sorted((n for n in batch if actions[n] == "keep"), key=lambda n: -raw[n])
        scores[kept[: table.min_keep]] = math.inf
    return scores


def _moderation_levels(
    table: ModerationPolicy, scored: Scored, finder: _Finder
) -> tuple[Levels, Levels]:
    """Move all the rules' thresholds by the same log-odds, which keeps the balance between them."""
    flag, block = {}, {}
    for name, rule in table.rules.items():
        lowest = rule.threshold if rule.review_threshold is None else rule.review_threshold
        flag[name] = _raw_level(rule, lowest)
        if rule.action == "block":
            block[name] = _raw_level(rule, rule.threshold)
    for action, levels in (("flag", flag), ("block", block)):
        if finder.has_target(action):
            excess = [
                fitting.all_log_odds(scored.of_rule(name)) - level for name, level in levels.items()
            ]
            scores = np.max(excess, axis=0)
            for name in levels:  # What a detector finds is acted on at any threshold.
                if table.rules[name].detects:
                    scores[scored.of_rule(name) > 0] = math.inf
            shift = finder.find(scores, action)
            levels.update({name: level + shift for name, level in levels.items()})
    # Where they cross, the one without a target gives way. Flagging more never costs recall.
    if finder.has_target("block"):
        return {n: min(level, block.get(n, math.inf)) for n, level in flag.items()}, block
    return flag, {name: max(level, flag[name]) for name, level in block.items()}


def _raw_level(rule: Rule, threshold: float) -> float:
    return log_odds(rule.calibration.invert(threshold) if rule.calibration else threshold)


class _Finder:
    def __init__(self, scored: Scored, targets: Sequence[Target], risk: float | None) -> None:
        self._columns = scored.columns
        self._examples = scored.examples
        self._targets = targets
        self._risk = risk
        self._expected: dict[str, Flags] = {}

    def has_target(self, action: str) -> bool:
        return any(target.action == action for target in self._targets)

    def find(self, scores: Floats, action: str) -> float:
        columns = self._columns
        weights = columns.weights if self._risk is None else None
        sample = Sample(scores, columns.labels, columns.units, weights, columns.strata)
        targets = [target for target in self._targets if target.action == action]
        found = search.threshold(sample, targets, self._risk)
        if found is None:
            alone = [t for t in targets if search.threshold(sample, [t], self._risk) is None]
            raise ShortfallError(
                "\n".join(explained(sample, t, self._risk, self._examples) for t in alone)
                or "each target can be met alone, but no threshold meets them together. Relax one."
            )
        self._expected[action] = scores >= found
        return found

    def confirm(self, actions: Sequence[str]) -> None:
        """The policy as written must do what was tested. It may only flag more, for recall."""
        for target in self._targets:
            tested = self._expected[target.action]
            acted = np.isin(actions, ACTIONS[target.action])
            may_add = target.is_about_misses
            if (tested & ~acted).any() or (not may_add and (acted & ~tested).any()):
                raise ShortfallError(
                    "the scores at the threshold are too close together for a policy to tell "
                    "apart. Try a slightly different target."
                )
