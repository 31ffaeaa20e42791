"""What a proof found, one check at a time, and what that adds up to."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from jevfilter.calibration.metrics import Figure

Status = Literal["passed", "measured", "warning", "failed", "incomplete", "not measured"]
"""`measured` is a figure that had no bound to meet. `incomplete` is one that lacks some rows."""


@dataclass(frozen=True)
class Check:
    status: Status
    subject: str
    found: str
    advice: str = ""

    is_expected: bool = True
    """False for what could not have been measured with these flags, or on this kind of judge."""

    @property
    def is_missing(self) -> bool:
        return self.is_expected and self.status in {"incomplete", "not measured"}


@dataclass(frozen=True)
class Bound:
    name: str
    """`throughput`, or `POLICY.METRIC`."""
    side: Literal["at least", "at most"]
    value: float

    def check(self, figure: Figure | None) -> Check:
        subject = f"{self.name} {self.side} {self.value:g}"
        if figure is None:
            return Check("not measured", subject, "there is no such figure in this run")
        excess = figure.value - self.value
        holds = excess >= 0 if self.side == "at least" else excess <= 0
        return Check("passed" if holds else "failed", subject, f"it is {figure.value:.4g}")


def skipped(subject: str, why: str, advice: str = "") -> Check:
    return Check("not measured", subject, why, advice, is_expected=False)


def verdict(checks: Sequence[Check]) -> str:
    """Say "Proved" alone only when nothing is left out."""
    lists = ""
    for status in ("failed", "incomplete", "not measured", "warning"):
        if subjects := [check.subject for check in checks if check.status == status]:
            lists += f" {status.capitalize()}: {'; '.join(subjects)}."
    if any(check.status == "failed" or check.is_missing for check in checks):
        return f"Not proved.{lists}"
    is_whole = all(check.status != "not measured" for check in checks)
    return f"{'Proved' if is_whole else 'Proved in part'}.{lists}"
