"""A tenant's figures for a period. Unlike the queue's, these queries read all of that period."""

import json
import time
from collections import Counter
from typing import Any

from sqlalchemy import Connection, Integer, case, cast, func, select

from jevfilter.services.moderation.database import Database
from jevfilter.services.moderation.estimates import Labels, Share
from jevfilter.services.moderation.schema import distinct, items, reviews

_AGES = {"Under 1 hour": 1, "1 to 4 hours": 4, "4 to 24 hours": 24, "1 to 7 days": 168}
_OLDER = "Over 7 days"
_WAITING = reviews.join(items, (reviews.c.tenant == items.c.tenant) & (reviews.c.id == items.c.id))


def overview(database: Database, tenant: str, start: float, step: float) -> dict[str, Any]:
    """From `start` until now, with the volume in bars of `step` seconds."""
    period = items.c.tenant == tenant, items.c.at >= start, items.c.verdict.is_not(None)
    with database.reading() as connection:
        volume = _volume(connection, period, start, step)
        allowed = sum(bar["allow"] for bar in volume)
        return {
            "volume": volume,
            "backlog": _backlog(connection, tenant),
            "overturns": _overturns(connection, period),
            "misses": _misses(connection, period, allowed),
        }


def longest_wait(database: Database) -> float:
    """In seconds, for any tenant."""
    tenant = distinct(reviews.c.tenant)
    first = select(func.min(reviews.c.at)).where(reviews.c.tenant == tenant).scalar_subquery()
    with database.reading() as connection:
        times = connection.execute(select(tenant, first)).all()
    return max((time.time() - at for _, at in times if at), default=0)


def waiting_by_action(database: Database, tenant: str, since: float) -> dict[str, int]:
    query = select(items.c.action, func.count()).select_from(_WAITING).group_by(items.c.action)
    with database.reading() as connection:
        rows = connection.execute(query.where(reviews.c.tenant == tenant, items.c.at >= since))
        return {row[0]: row[1] for row in rows}


def _volume(connection: Connection, period: Any, start: float, step: float) -> list[dict[str, Any]]:
    steps = (items.c.at - start) / step
    whole = (
        steps if connection.dialect.name == "sqlite" else func.floor(steps)
    )  # PostgreSQL rounds.
    query = select(cast(whole, Integer).label("bar"), items.c.action, func.count()).where(*period)
    counts = {
        (bar, action): n for bar, action, n in connection.execute(query.group_by("bar", "action"))
    }
    return [
        {"start": start + bar * step}
        | {action: counts.get((bar, action), 0) for action in ("allow", "review", "block")}
        for bar in range(int((time.time() - start) / step) + 1)
    ]


def _backlog(connection: Connection, tenant: str) -> dict[str, Any]:
    now = time.time()
    age = case(*((reviews.c.at > now - 3600 * h, name) for name, h in _AGES.items()), else_=_OLDER)
    query = select(age.label("age"), func.count(), func.min(reviews.c.at))
    rows = connection.execute(query.where(reviews.c.tenant == tenant).group_by("age")).all()
    counts = {row[0]: row[1] for row in rows}
    return {
        "ages": [[name, counts.get(name, 0)] for name in (*_AGES, _OLDER)],
        "oldest_seconds": max((now - row[2] for row in rows), default=None),
    }


def _overturns(connection: Connection, period: Any) -> list[dict[str, Any]]:
    """Of the flagged items that a person decided, those that they allowed."""
    counts: Counter[tuple[str, str]] = Counter()
    query = select(*items.c["verdict", "decided"]).where(*period, items.c.decided.is_not(None))
    for stored, decided in connection.execute(query.where(items.c.action != "allow")):
        verdict = json.loads(stored)
        if verdict["rules"][verdict["rule"]]["confidence"] is not None:
            counts[verdict["rule"], decided] += 1
    return [
        {
            "rule": rule,
            "overturned": (n := counts[rule, "allow"]),
            "decided": n + counts[rule, "block"],
        }
        for rule in sorted({rule for rule, _ in counts})
    ]


def _misses(connection: Connection, period: Any, allowed: int) -> dict[str, Any]:
    query = select(*items.c["tenant", "action", "weight", "decided"])
    query = query.where(*period, items.c.action == "allow", items.c.weight.is_not(None))
    share, fair = Share(), Labels()
    for row in filter(fair.is_fair, connection.execute(query.order_by(items.c.at, items.c.id))):
        share.add(row)
    return {"allowed": allowed, "labels": share.labels, "estimate": share.among(allowed)}
