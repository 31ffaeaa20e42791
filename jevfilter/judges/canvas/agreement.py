"""Whether two engines give the same numbers, going by their probes. Pure.

A fingerprint must be equal on every kind of card, so it cannot hold measured numbers. They travel
beside it, in a judge's roles, and are stored with a calibration as `FINGERPRINT~PROBE`.
"""

import math
import re
from collections.abc import Iterable, Mapping, Sequence

from jevfilter.core.answers import JudgeInfo

PROBED = "probed"
"""The role whose value is `FINGERPRINT~PROBE`."""

FORMER = "former"
"""The role whose value is the fingerprint that earlier releases gave this very server.
A pool of workers lists those of all its servers."""

TOLERANCE = 0.3
"""The mean difference in log-probability up to which two probes agree."""

_STEPS_PER_NAT = 10
_PROBE = re.compile("([0-9a-f]{2})+")


def encode(log_probabilities: Iterable[float]) -> str:
    """A byte for each number. Below about -25 they all count as the same."""
    return bytes(min(max(round(-v * _STEPS_PER_NAT), 0), 255) for v in log_probabilities).hex()


def distance(one: str, other: str) -> float:
    if len(one) != len(other) or not (_PROBE.fullmatch(one) and _PROBE.fullmatch(other)):
        return math.inf
    gaps = [abs(a - b) for a, b in zip(bytes.fromhex(one), bytes.fromhex(other), strict=True)]
    return sum(gaps) / len(gaps) / _STEPS_PER_NAT


def agree(one: str, other: str) -> bool:
    """Compare two probes, or two values of `PROBED`."""
    (name, _, probe), (other_name, _, other_probe) = one.rpartition("~"), other.rpartition("~")
    return name == other_name and distance(probe, other_probe) <= TOLERANCE


def as_stored(answered_by: str, info: JudgeInfo, stored: str = "") -> str:
    """The fingerprint for evidence: the stored one if this judge suits it, and else its own."""
    if answered_by != info.fingerprint or PROBED not in info.roles:
        return answered_by
    stored, probed = stored.partition(";")[0], info.roles[PROBED]
    is_former = stored in info.roles.get(FORMER, "").split()
    return stored if is_former or agree(stored, probed) else probed


def pooled(workers: Sequence[Mapping[str, str]]) -> dict[str, str] | None:
    """These roles for workers that share a fingerprint, oldest first. `None` if they disagree."""
    probed = [roles[PROBED] for roles in workers if PROBED in roles]
    if not probed:
        return {}
    if not all(agree(probed[0], other) for other in probed):
        return None
    formers = sorted({roles.get(FORMER, "") for roles in workers})
    return {PROBED: probed[0], FORMER: " ".join(formers)}
