"""Our questions in Jev's wire format, and its answers in ours. Nothing that comes is trusted."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeGuard

from jevfilter.core.answers import Answer, NotJudged, Outcome, strayed
from jevfilter.core.questions import Choice, Question, Score, YesNo
from jevfilter.text.strings import one_line, without_surrogates

MAX_LEVELS = 10

# vLLM's route turns a control token inside a text into the real thing, and the tokenizer is not
# known here. These are the shapes that chat models use.
_CONTROL = re.compile(
    r"<(?=[|｜][^<>\s]{1,40}>|[^<>\s|]{1,40}\|>|/?(?:s|[be]os|pad|unk|mask|think|unused\d+"
    r"|(?:start|end)_of_\w{1,20}|tool_\w{1,20})>)|\[(?=/?INST\])"
)


def as_text(text: str) -> str:
    """Put a space inside whatever looks like a chat model's control token."""
    return _CONTROL.sub(r"\g<0> ", without_surrogates(text))


def question(ours: Question) -> dict[str, Any]:
    asked = {"instructions": _line(ours.text)}
    if isinstance(ours, Choice):
        meanings = {_line(o): _line(ours.descriptions.get(o, "")) or None for o in ours.options}
        return asked | {"type": "choice", "criteria": meanings}
    if isinstance(ours, Score):
        return asked | {"type": "score", "criteria": list(map(_line, ours.levels))}
    return asked | {"type": "noul"}


def outcome(ours: Question, reply: Mapping[str, Any], key: str) -> Outcome:
    answer = _table(_table(reply.get("answers")).get(key))
    given = _table(answer.get("probabilities"))
    shares: list[object] = []
    if isinstance(ours, YesNo):
        if answer.get("type") == "noul" and _is_probability(yes := answer.get("noul")):
            shares = [yes, 1 - yes]
    elif answer.get("type") == ours.type:
        is_choice = isinstance(ours, Choice)
        keys = [_line(label) if is_choice else str(n) for n, label in enumerate(ours.labels)]
        if len(given) == len(keys):
            shares = [given.get(key) for key in keys]
    mass = _table(_table(reply.get("diagnostics")).get(key)).get("label_mass")
    if mass is None:
        return from_shares(ours, shares)
    if not isinstance(mass, float | int) or not 0 <= mass <= 1.02:
        return NotJudged(cause="bad_answer", message="the labels' mass is not a probability")
    return strayed(mass) or from_shares(ours, shares, off_label=max(0, 1 - mass))


def from_shares(
    ours: Question, shares: Sequence[object], off_label: float | None = None
) -> Outcome:
    """Check a provider's probabilities. Providers round them, so the sum may be a little off."""
    numbers = [share for share in shares if _is_probability(share)]
    total = math.fsum(numbers)
    if not len(numbers) == len(shares) == len(ours.labels) or not 0.95 <= total <= 1.05:
        return NotJudged(cause="bad_answer", message="the provider gave no valid answer")
    probabilities = {label: p / total for label, p in zip(ours.labels, numbers, strict=True)}
    return Answer(probabilities=probabilities, off_label=off_label)


def _is_probability(value: object) -> TypeGuard[float]:
    return isinstance(value, float | int) and not isinstance(value, bool) and 0 <= value <= 1


def _table(value: object) -> Mapping[str, Any]:
    return value if isinstance(value, dict) else {}


def _line(text: str) -> str:
    return as_text(one_line(text))
