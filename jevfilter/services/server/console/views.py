"""Items and verdicts as the page shows them."""

import itertools
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sqlalchemy import Row

from jevfilter.core.answers import Finding, Span
from jevfilter.core.verdicts import ModerationVerdict, RuleResult
from jevfilter.policy.rules import Rule
from jevfilter.services.moderation import triage
from jevfilter.services.moderation.audit import stored_policy
from jevfilter.services.moderation.history import exported, first_action, histories
from jevfilter.services.moderation.items import Item, image_hashes
from jevfilter.services.moderation.lookups import Lookups

_EXCERPT_CHARACTERS = 300
_AUTHORS_LATEST = 10
_MOST_MARKS = _MOST_EVENTS = 200
_EVENT = ("kind", "action", "by", "at", "reason", "note", "version")


def listed(row: Row[Any], characters: int = _EXCERPT_CHARACTERS) -> dict[str, Any]:
    verdict = json.loads(row.verdict)
    text = Item.stored(row.id, row.content).text if row.content else ""
    return {
        "id": row.id,
        "revision": row.revision,
        "at": row.at,
        "author": row.author,
        "action": row.decided or first_action(row),
        "decided": bool(row.decided),
        "rule": None if row.action == "allow" else verdict["rule"],
        "excerpt": text[:characters] + ("…" if 0 < characters < len(text) else ""),
    }


def shown(lookups: Lookups, row: Row[Any]) -> dict[str, Any]:
    verdict, waiting = ModerationVerdict.model_validate_json(row.verdict), lookups.waiting(row.id)
    rules = triage.rules_behind(stored_policy(lookups.connection, verdict.policy), verdict)
    item = Item.stored(row.id, row.content) if row.content else None
    found: dict[str, Any] = (
        listed(row, 0) | json.loads(row.details or "{}") | {"weight": row.weight}
    )
    found |= judged(verdict, rules, item.text if item else None)
    if item:
        found |= {"context": item.context or item.query, "sources": item.sources or ()}
        found["images"] = len(image_hashes(row.content))
    if waiting:
        found["waiting"] = {
            n: getattr(waiting, n) for n in ("cause", "rule", "reports", "appealed")
        }
    if row.wave:
        found |= {"wave": row.wave, "wave_size": lookups.wave_size(row.wave)}
    if row.author:
        latest = lookups.latest(row.author, _AUTHORS_LATEST + 1)
        found["record"] = [listed(own, 0) for own in latest if own.id != row.id][:_AUTHORS_LATEST]
    (history,) = histories(lookups.connection, [row], with_complaints=True)
    events = list(exported(history))
    # However many reports there are, every verdict and decision is shown.
    reports = itertools.count(1)
    found["history"] = [
        {name: event[name] for name in _EVENT}
        | {"text": event["text"] if event["kind"] == "verdict" and history.versions else None}
        for event in events
        if event["kind"] != "report" or next(reports) <= _MOST_EVENTS
    ]
    return found


def judged(
    verdict: ModerationVerdict, rules: Mapping[str, Rule], text: str | None
) -> dict[str, Any]:
    spans = [verdict.span] if verdict.fired and verdict.span and not verdict.findings else []
    return {
        "verdict": verdict.model_dump(include={"action", "rule", "fired", "policy", "fingerprint"}),
        "rules": results(verdict.rules, rules, text),
        "findings": findings(verdict.findings, text),
        "parts": None if text is None else parts(text, [*spans, *verdict.findings[:_MOST_MARKS]]),
    }


def results(
    found: Mapping[str, RuleResult], rules: Mapping[str, Rule], text: str | None
) -> list[dict[str, Any]]:
    return [
        {"name": name, "confidence": result.confidence, "threshold": result.threshold}
        | {"error": result.not_judged and result.not_judged.message}
        | {"span": _excerpt(text, result.span)}
        | (
            rules[name].model_dump(include={"question", "action", "review_threshold"})
            if name in rules
            else {}
        )
        for name, result in found.items()
    ]


def findings(found: Sequence[Finding], text: str | None) -> list[dict[str, Any]]:
    return [
        {"rule": f.rule, "kind": f.kind, "text": _excerpt(text, f)} for f in found[:_MOST_MARKS]
    ]


def parts(text: str, marked: Iterable[Span | Finding]) -> list[str]:
    """Plain and marked in turn. It is cut here, since JavaScript counts characters otherwise."""
    edges = [0]
    for start, end in sorted((span.start, span.end) for span in marked):
        if len(edges) > 1 and start <= edges[-1]:
            edges[-1] = max(edges[-1], end)
        else:
            edges += [start, end]
    return [text[a:b] for a, b in itertools.pairwise([*edges, len(text)])]


def _excerpt(text: str | None, span: Span | Finding | None) -> str | None:
    return text[span.start : span.end][:_EXCERPT_CHARACTERS] if text and span else None
