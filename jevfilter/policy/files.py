"""Reads policy files, and the built-in policies that they include."""

import functools
import os
import tomllib
from importlib import resources
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from jevfilter._util.problems import describe, suggestion
from jevfilter.core.errors import PolicyError
from jevfilter.policy import detectors
from jevfilter.policy.guarantees import MAX_LOG_ODDS, Calibration, log_odds
from jevfilter.policy.rules import HEADS, NOT_WORDING, THRESHOLDS, TRUSTED, FilterRule, Rule
from jevfilter.policy.tables import FORMAT_VERSION, Policy
from jevfilter.policy.toml_file import TomlFile

BUILT_IN = ("relevance", "safety", "spam", "injection", "groundedness", "pii", "secrets")

# Each of these answers in place of `question`. Kept under a new wording, it would override it.
_FOLLOW_THE_QUESTION = ("statements", "unless", "bias", "reranker", "search", "by_set")
_ASKING = {"question", "labels", *detectors.KEYS}


def load(source: str | os.PathLike[str]) -> Policy:
    """Load a built-in policy or a file."""
    if isinstance(source, str) and source in BUILT_IN:
        return _built_in(source)
    path = Path(source)
    hint = "" if path.suffix else f" Nor is it built in. {suggestion(path.name, BUILT_IN)}"
    return _parse(TomlFile.read(path, "policy", PolicyError, hint), path.stem)


@functools.cache
def _built_in(name: str) -> Policy:
    """Its file has raw thresholds, which suit any judge. The default judge's map is added here."""
    policy = _parse(TomlFile(_packaged(name), name, "policy", PolicyError), name)
    fitted = tomllib.loads(_packaged("calibrations"))

    def calibrated(rule: Rule) -> Rule:
        if isinstance(rule, FilterRule) and rule.by_set:
            by_set = rule.by_set.model_copy(update={"weights": fitted_weights()["by_set"]})
            rule = rule.model_copy(update={"by_set": by_set})
        if rule.head:
            thresholds = fitted_weights("heads")
            usual = thresholds.get(rule.head) or thresholds[name]
            return _on_heads(rule, thresholds["screen"] if isinstance(rule, FilterRule) else usual)
        own = fitted["policies"].get(name) or fitted_weights("support").get(name)
        if not own or rule.wording not in own["wordings"]:
            return rule
        calibration = Calibration(
            fingerprint=own.get("fingerprint", fitted["fingerprint"]),
            wording=rule.wording,
            log_odds=own["log_odds"],
        )
        levels = {k: log_odds(v) for k in THRESHOLDS if (v := getattr(rule, k, None)) is not None}
        return rule.calibrated(calibration, levels, digits=6)

    tables = {
        key: table.model_copy(update={"rules": {n: calibrated(r) for n, r in table.rules.items()}})
        for key in ("filter", "moderation")
        if (table := getattr(policy, key))
    }
    return policy.model_copy(update=tables)


def _on_heads(rule: Rule, thresholds: dict[str, float]) -> Rule:
    """A head's confidence needs no map. Other judges go back to the file's thresholds."""
    calibration = Calibration(
        fingerprint=HEADS,
        wording=rule.wording,
        log_odds=((-MAX_LOG_ODDS, -MAX_LOG_ODDS), (MAX_LOG_ODDS, MAX_LOG_ODDS)),
        raw_thresholds=tuple((value, getattr(rule, key)) for key, value in thresholds.items()),
    )
    return rule.model_copy(update={**thresholds, "calibration": calibration})


@functools.cache
def fitted_weights(file: str = "fitted") -> dict[str, Any]:
    """A packaged file of fitted values, by default the filter's. Each is read once."""
    return tomllib.loads(_packaged(file))


def _packaged(name: str) -> str:
    return (resources.files(__package__) / "builtin" / f"{name}.toml").read_text("utf-8")


def _parse(file: TomlFile, default_name: str) -> Policy:
    table = file.table(FORMAT_VERSION)
    for section in ("filter", "moderation"):
        if isinstance(table.get(section), dict):
            _include(file, section, table[section])
    try:
        return Policy.model_validate({"name": default_name} | table, context=TRUSTED)
    except ValidationError as error:
        raise PolicyError(describe(error, Policy, file.where)) from None


def _include(file: TomlFile, section: str, table: dict[str, Any]) -> None:
    """Put the included rules into the table, beneath what the file says of them."""
    place = (section, "include")
    for key in table:
        if key != "include" and "'include'" in suggestion(key, ["include"]):
            raise file.mistake((section, key), "unknown key. Did you mean 'include'?")
    names = table.pop("include", [])
    rules: dict[str, Any] = {}
    for name in names if isinstance(names, list) else [names]:
        if name not in BUILT_IN:
            hint = suggestion(str(name), BUILT_IN)
            raise file.mistake(place, f"{name!r} is not a built-in policy. {hint}")
        included = getattr(_built_in(name), section)
        if included is None:
            raise file.mistake(place, f"{name!r} has no [{section}] rules. Remove it here.")
        rules |= included.rules
    own = table.get("rules", {})
    if not isinstance(own, dict):
        return
    for name, rule in own.items():
        if isinstance(rule, dict) and name in rules:
            rule = _overridden(rules[name], rule)
        elif isinstance(rule, dict) and not rule.keys() & _ASKING and rules:
            hint = suggestion(name, rules)
            raise file.mistake(
                (section, "rules", name),
                f"a new rule needs a `question`, and no included rule has this name. {hint}",
            )
        rules[name] = rule
    table["rules"] = rules


def _overridden(base: Rule, own: dict[str, Any]) -> dict[str, Any]:
    stale = set(_FOLLOW_THE_QUESTION if own.keys() & _ASKING else ())
    if "threshold" in own:
        stale.add("by_set")
    if own.keys() - NOT_WORDING:
        base = base.uncalibrated()
        stale.add("head")
    rule = base.model_dump(exclude_unset=True, exclude=stale) | own
    # An included threshold gives way to the file's, so that new defaults break no file.
    block, review = (rule.get(key) for key in THRESHOLDS)
    if isinstance(block, int | float) and isinstance(review, int | float) and review > block:
        rule["review_threshold"] = own.get("review_threshold", block)
    return rule
