"""Asks a judge and its reference the same requests, and compares their probabilities."""

import statistics
from collections.abc import Sequence

from jevfilter._util.concurrency import in_order
from jevfilter._util.progress import counted
from jevfilter.calibration.proof.checks import Check, Status
from jevfilter.core.answers import Answer, NotJudged, Outcome
from jevfilter.core.names import join_name, split_name
from jevfilter.core.questions import Request
from jevfilter.judges.base import Judge

SUBJECT = "Agreement"

_DECLINED = {"too_long", "bad_input", "unreadable", "off_label", "abstained"}
"""The causes that lie in the request, and that two sound judges can share."""


def default_reference(judge: Judge) -> str | None:
    """Only a quantised local judge has an obvious one: its own models, unquantised."""
    head, options = judge.name.partition("?")[0], split_name(judge.name)[1]
    if head.partition(":")[0] not in {"local", "classifier"} or "precision" in options:
        return None
    return join_name(head, options | {"precision": "float32"})


async def compare(
    judge: Judge, reference: Judge, requests: Sequence[Request], tolerance: float
) -> Check:
    ours, theirs = await _outcomes(judge, requests), await _outcomes(reference, requests)
    gaps, flips, declined, failures = [], 0, 0, []
    for own, other in zip(ours, theirs, strict=True):
        if isinstance(own, Answer) and isinstance(other, Answer):
            gaps.append(max(abs(p - other.probabilities[k]) for k, p in own.probabilities.items()))
            flips += own.label != other.label
        elif all(isinstance(o, NotJudged) and o.cause in _DECLINED for o in (own, other)):
            declined += 1
        elif isinstance(own, NotJudged):
            failures.append(f"the judge: {own.message}")
        elif isinstance(other, NotJudged):
            failures.append(f"the reference: {other.message}")

    notes = [f"Neither judge takes {declined:,} of the questions."] if declined else []
    if failures:
        notes.append(f"Not compared: {len(failures):,} answers, the first from {failures[0]}.")
    if not gaps:
        return Check(
            "not measured", SUBJECT, "no question got an answer from both", " ".join(notes)
        )
    over = sum(gap > tolerance for gap in gaps)
    found = (
        f"{len(gaps):,} answers differ from those of {reference.name} by at most {max(gaps):.2g}, "
        f"and {statistics.fmean(gaps):.2g} on average. {over:,} are over the tolerance of "
        f"{tolerance:g}, and {flips:,} have another likeliest label"
    )
    if (await judge.adescribe()).fingerprint == (await reference.adescribe()).fingerprint:
        notes.append("Both have one fingerprint, so this checks only the way to the model.")
    if over:
        notes.append("See that both have the same weights, read method and window settings.")
    status: Status = "failed" if over else "incomplete" if failures else "passed"
    return Check(status, SUBJECT, found, " ".join(notes))


async def _outcomes(judge: Judge, requests: Sequence[Request]) -> list[Outcome]:
    ask = counted(judge.aask, f"{judge.name} answered", len(requests), "requests")
    responses = await in_order(ask, requests, (await judge.adescribe()).capacity)
    return [outcome for response in responses for outcome in response.answers.values()]
