"""Writes a proof as one HTML page, and its policies as TOML. Neither holds any row's text."""

import datetime
import platform

from jevfilter.calibration import measures
from jevfilter.calibration.policy_text import to_toml
from jevfilter.calibration.proof.checks import verdict
from jevfilter.calibration.proof.quality import METRICS, Quality
from jevfilter.calibration.proof.run import Proof
from jevfilter.calibration.report import images_of, rendered
from jevfilter.core.version import __version__
from jevfilter.policy import FilterPolicy, Policy

PAGE = "report.html"


def policy_file(policy: str) -> str:
    return f"{policy}.toml"


def files_of(proof: Proof) -> dict[str, str]:
    """By name."""
    usable = [one for one in proof.qualities if one.check.status != "failed"]
    files = {policy_file(one.split.policy): _policy(one) for one in usable}
    page = rendered(
        "proof/report.html",
        proof=proof,
        verdict=verdict(proof.checks),
        made=f"{datetime.datetime.now(datetime.UTC):%Y-%m-%d %H:%M} UTC",
        client=f"jevfilter {__version__}, {platform.system()} {platform.machine()}",
        metrics=METRICS,
        meanings=measures.FILTER | measures.MODERATION,
        files={one.split.policy: policy_file(one.split.policy) for one in usable},
        images={one.split.policy: images_of([one.before, one.after]) for one in proof.qualities},
    )
    return files | {PAGE: page}


def _policy(quality: Quality) -> str:
    table = quality.calibrated
    policy = Policy(filter=table) if isinstance(table, FilterPolicy) else Policy(moderation=table)
    comment = (
        f"The built-in policy {quality.split.policy}, calibrated by `jevfilter prove` on "
        f"{quality.fitted_rows:,} rows. It is a fit for one judge, with no guarantee."
    )
    return to_toml(policy, comment)
