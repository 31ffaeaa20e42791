"""Calibrates the built-in policies for the default judge, and rewrites their file of maps.

    python benchmarks/fit_built_ins.py DATA_FOLDER

It sees only the tuning third of each set. Run it whenever the judge's fingerprint or a built-in
rule's wording changes. What is still current is left as it is.
"""

from __future__ import annotations

import argparse
import tomllib
from pathlib import Path

import jevfilter
from jevfilter import Policy
from jevfilter.calibration.fitting import fit
from jevfilter.calibration.policy_text import commented
from labelled import Sets

FITTED_ON = {
    "relevance": "trecqa",
}


def main() -> None:
    path = Path(jevfilter.__file__).parent / "policy/builtin/calibrations.toml"
    sets = Sets(argparse.ArgumentParser(description=__doc__.splitlines()[0]))
    old = tomllib.loads(path.read_text("utf-8"))
    policies = old["policies"] if old["fingerprint"] == sets.judge.describe().fingerprint else {}
    for policy, name in FITTED_ON.items():
        loaded = Policy.load(policy)
        wordings = [rule.wording for rule in (loaded.moderation or loaded.filter).rules.values()]
        if policies.get(policy, {}).get("wordings") == wordings:
            continue
        table, scored = sets.scored(name, "tuning")
        policies[policy] = {
            "rows": len(scored.examples),
            "wordings": [rule.wording for rule in table.rules.values()],
            "log_odds": fit(scored.overall(table), scored.columns.truth),
        }
    fitted = {"version": 1, "fingerprint": sets.judge.describe().fingerprint, "policies": policies}
    path.write_text(commented(fitted, "Written by benchmarks/fit_built_ins.py."), "utf-8")


if __name__ == "__main__":
    main()
