"""Verdicts for /docs. Their numbers only show the shape."""

from typing import Any


def _verdict(rule: str, confidence: float, threshold: float, end: int) -> dict[str, Any]:
    span = {"start": 0, "end": end}
    own = {"judged": True, "confidence": confidence, "rule": rule, "span": span}
    result = {"confidence": confidence, "threshold": threshold, "span": span}
    return own | {
        "rules": {rule: result},
        "policy": f"{rule}@0123456789ab",
        "fingerprint": "local-…",
    }


KEPT = _verdict("relevance", 0.99, 0.5, 19) | {"action": "keep", "reason": "relevant", "index": 1}
DROPPED = _verdict("relevance", 0.01, 0.5, 15) | {"action": "drop", "index": 0}
DROPPED["reason"] = "below_threshold"
ALLOWED = _verdict("spam", 0.01, 0.9, 22) | {"action": "allow", "fired": False}
EVENT = {"v": 1, "tenant": "default", "id": "post-1", "action": "allow", "revision": 0}
EVENT |= {"kind": "verdict", "at": "2026-01-31T12:00:00Z", "verdict": ALLOWED}


def shown(example: object) -> dict[int | str, dict[str, Any]]:
    """A route's `responses`, for a model that has no example of its own."""
    return {200: {"content": {"application/json": {"example": example}}}}
