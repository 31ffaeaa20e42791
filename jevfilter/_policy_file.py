"""Reads policy files, and the built-in policies that they include."""

from __future__ import annotations

import functools
import os
import re
import tomllib
from importlib import resources
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from jevfilter._encoding import unicode_encoding
from jevfilter._problems import Place, describe, suggestion
from jevfilter.errors import PolicyError
from jevfilter.guarantees import Calibration, log_odds
from jevfilter.policy import FORMAT_VERSION, Policy
from jevfilter.rules import NOT_WORDING, THRESHOLDS, Rule

BUILT_IN = ("relevance", "safety", "spam", "injection", "groundedness")
MAX_BYTES = 1_000_000

_KEY = re.compile(r"""\s*(\[?)\s*([\w."' -]+?)\s*[\]=]""")
# Each of these answers in place of `question`. Kept under a new wording, it would override it.
_FOLLOW_THE_QUESTION = ("statements", "unless", "bias", "reranker")


def load(source: str | os.PathLike[str]) -> Policy:
    """Load a built-in policy or a file."""
    if isinstance(source, str) and source in BUILT_IN:
        return _built_in(source)
    path = Path(source)
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        hint = "" if path.suffix else f" Nor is it built in. {suggestion(path.name, BUILT_IN)}"
        raise PolicyError(f"cannot read the policy {path}: {error.strerror}.{hint}") from None
    if len(data) > MAX_BYTES:
        raise PolicyError(f"{path}: a policy may have at most {MAX_BYTES:,} bytes.")
    try:
        text = data.decode(unicode_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise PolicyError(f"{path}, line {line}: not UTF-8. Save the file as UTF-8.") from None
    return _PolicyFile(re.sub(r"\r\n?", "\n", text), str(path)).parse(path.stem)


@functools.cache
def _built_in(name: str) -> Policy:
    """Its file has raw thresholds, which suit any judge. The default judge's map is added here."""
    policy = _PolicyFile(_packaged(name), name).parse(name)
    fitted = tomllib.loads(_packaged("calibrations"))

    def calibrated(rule: Rule) -> Rule:
        own = fitted["policies"].get(name)
        if not own or rule.wording not in own["wordings"]:
            return rule
        calibration = Calibration(
            fingerprint=fitted["fingerprint"], wording=rule.wording, log_odds=own["log_odds"]
        )
        levels = {k: log_odds(v) for k in THRESHOLDS if (v := getattr(rule, k, None)) is not None}
        return rule.calibrated(calibration, levels, digits=6)

    tables = {
        key: table.model_copy(update={"rules": {n: calibrated(r) for n, r in table.rules.items()}})
        for key in ("filter", "moderation")
        if (table := getattr(policy, key))
    }
    return policy.model_copy(update=tables)


def _packaged(name: str) -> str:
    return (resources.files("jevfilter") / "policies" / f"{name}.toml").read_text("utf-8")


class _PolicyFile:
    def __init__(self, text: str, origin: str) -> None:
        self._text = text
        self._origin = origin

    def parse(self, default_name: str) -> Policy:
        try:
            table = tomllib.loads(self._text)
        except ValueError as error:
            raise PolicyError(f"{self._origin}: not valid TOML: {error}.") from None
        except RecursionError:
            raise PolicyError(f"{self._origin}: nested too deeply to be a policy.") from None
        self._check_version(table.get("version"))
        for section in ("filter", "moderation"):
            if isinstance(table.get(section), dict):
                self._include(section, table[section])
        try:
            return Policy.model_validate({"name": default_name} | table)
        except ValidationError as error:
            raise PolicyError(describe(error, Policy, self._where)) from None

    def _check_version(self, version: Any) -> None:
        if type(version) is int and version > FORMAT_VERSION:
            raise self._error(
                ("version",),
                f"this jevfilter reads formats up to {FORMAT_VERSION}, not {version}. Upgrade it.",
            )
        if type(version) is not int or version < 1:
            raise self._error(("version",), f"start the file with `version = {FORMAT_VERSION}`.")

    def _include(self, section: str, table: dict[str, Any]) -> None:
        """Put the included rules into the table, beneath what the file says of them."""
        place = (section, "include")
        for key in table:
            if key != "include" and "'include'" in suggestion(key, ["include"]):
                raise self._error((section, key), "unknown key. Did you mean 'include'?")
        names = table.pop("include", [])
        rules: dict[str, Any] = {}
        for name in names if isinstance(names, list) else [names]:
            if name not in BUILT_IN:
                hint = suggestion(str(name), BUILT_IN)
                raise self._error(place, f"{name!r} is not a built-in policy. {hint}")
            included = getattr(_built_in(name), section)
            if included is None:
                raise self._error(place, f"{name!r} has no [{section}] rules. Remove it here.")
            rules |= included.rules
        own = table.get("rules", {})
        if not isinstance(own, dict):
            return
        for name, rule in own.items():
            if isinstance(rule, dict) and name in rules:
                stale = _FOLLOW_THE_QUESTION if "question" in rule else ()
                base = rules[name] if rule.keys() <= NOT_WORDING else rules[name].uncalibrated()
                rule = base.model_dump(exclude_unset=True, exclude=set(stale)) | rule
            elif isinstance(rule, dict) and "question" not in rule and rules:
                hint = suggestion(name, rules)
                raise self._error(
                    (section, "rules", name),
                    f"a new rule needs a `question`, and no included rule has this name. {hint}",
                )
            rules[name] = rule
        table["rules"] = rules

    def _error(self, place: Place, message: str) -> PolicyError:
        return PolicyError(f"{self._where(place)}: {message}")

    def _where(self, place: Place) -> str:
        """Name the file, the line that comes nearest to `place`, and its keys."""
        lines = (self._lines.get(place[:length]) for length in range(len(place), 0, -1))
        line = next(filter(None, lines), None)
        return f"{self._origin}{f', line {line}' if line else ''}: {'.'.join(place)}"

    @functools.cached_property
    def _lines(self) -> dict[Place, int]:
        lines: dict[Place, int] = {}
        table: Place = ()
        for number, line in enumerate(self._text.split("\n"), 1):
            if match := _KEY.match(line[:200].strip()):
                keys = tuple(key.strip("\"' ") for key in match[2].split("."))
                table, place = (keys, keys) if match[1] else (table, table + keys)
                for length in range(1, len(place) + 1):
                    lines.setdefault(place[:length], number)
        return lines
