"""Makes one policy of several, or of a policy and a caller's settings."""

import logging
from collections.abc import Sequence
from typing import Any

from pydantic import ValidationError

from jevfilter._util.problems import describe
from jevfilter.core.errors import ConfigError, PolicyError
from jevfilter.policy.rules import TRUSTED, Rule
from jevfilter.policy.tables import FilterPolicy, Policy, Table

logger = logging.getLogger("jevfilter")


def combined(policies: Sequence[Policy]) -> Policy:
    """Every rule of every policy applies. It has the tables that all of them have."""
    if len(policies) == 1:
        return policies[0]
    names, tables = [policy.name for policy in policies], {}
    for kind in ("filter", "moderation"):
        if policies and all(each := [getattr(policy, kind) for policy in policies]):
            tables[kind] = _merged(names, each)
    if not tables:
        raise PolicyError(f"the policies {names} must all have [filter], or all [moderation].")
    return Policy.model_validate({"name": "+".join(names)} | tables)


def _merged(names: Sequence[str], tables: Sequence[Table]) -> dict[str, Any]:
    merged: dict[str, Any] = {"rules": {}}
    for policy, table in zip(names, tables, strict=True):
        if table.guarantee:
            logger.warning("The guarantee of %s does not hold beside another policy.", policy)
        for key, value in table.model_dump(
            exclude={"rules", "guarantee"}, exclude_defaults=True
        ).items():
            if merged.setdefault(key, value) != value:
                raise PolicyError(f"the policies {names} differ in `{key}`. Set it in only one.")
        for name, rule in table.rules.items():
            _add(merged["rules"], name, rule, policy)
    return merged


def _add(rules: dict[str, Any], name: str, rule: Rule, origin: str) -> None:
    """A rule never replaces another. If its name is taken, it becomes `ORIGIN.NAME`."""
    while rules.setdefault(name, rule) != rule:
        name = f"{origin}.{name}"


def adjusted(policy: Policy, threshold: float | None, screen: bool, **settings: Any) -> Policy:
    """Write a filter's arguments into its policy, so that a verdict names what ran."""
    section, given = policy.for_filter(), {k: v for k, v in settings.items() if v is not None}
    if not (given or screen or threshold is not None):
        return policy
    rules: dict[str, Any] = dict(section.rules)
    if screen:
        built_in = Policy.load("injection").for_filter().rules["injection"]
        if not any((r.wording, r.action) == (built_in.wording, "drop") for r in rules.values()):
            _add(rules, "injection", built_in, "built-in")
    if threshold is not None:
        rules[section.ranking_rule] = dict(rules[section.ranking_rule]) | {
            "threshold": threshold,
            "by_set": None,
        }
    try:
        table = FilterPolicy.model_validate(
            dict(section) | given | {"rules": rules}, context=TRUSTED
        )
    except ValidationError as error:
        raise ConfigError(describe(error, FilterPolicy, lambda place: place[-1])) from None
    return policy.model_copy(update={"filter": table})
