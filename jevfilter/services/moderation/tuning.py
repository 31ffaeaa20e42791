"""Tries other thresholds on a policy, and on the verdicts that it has given."""

import functools
import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from sqlalchemy import select

from jevfilter.core.errors import ConfigError
from jevfilter.core.verdicts import ModerationVerdict
from jevfilter.pipeline.replay import redecided
from jevfilter.policy import Policy
from jevfilter.services.moderation.audit import stored_policy
from jevfilter.services.moderation.database import Database
from jevfilter.services.moderation.schema import items
from jevfilter.services.moderation.tenants import Tenant

LATEST = 2000
_LISTED = 50

Thresholds = Mapping[str, tuple[float | None, float]]
"""By rule: from where it reviews, and from where it fires."""


@dataclass
class Replayed:
    checked: int = 0
    unknown: int = 0
    """Verdicts that lack an answer which the policy needs."""
    moves: Counter[tuple[str, str]] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)
    """The first few ids, with their new actions."""


def retuned(policy: Policy, thresholds: Thresholds) -> Policy:
    """A guarantee is about the old thresholds, so it goes."""
    if not thresholds:
        return policy
    table = policy.for_moderation()
    rules = dict(table.rules)
    for name, (review, threshold) in thresholds.items():
        if name not in rules or (review or 0) > threshold:
            raise ConfigError("a rule is unknown, or reviews from above its threshold")
        moved = {"review_threshold": review, "threshold": threshold, "guarantee": None}
        rules[name] = rules[name].model_copy(update=moved)
    tuned = table.model_copy(update={"rules": rules, "guarantee": None})
    return policy.model_copy(update={"moderation": tuned})


def replayed(
    database: Database, name: str, tenant: Tenant, live: Policy, tuned: Policy
) -> Replayed:
    """Of a tenant's latest items, those in the channels that have the `live` policy."""
    found, columns = Replayed(), items.c["id", "action", "verdict", "details"]
    latest = select(*columns).where(items.c.tenant == name, items.c.verdict.is_not(None))
    with database.reading() as connection:
        policy_of = functools.cache(functools.partial(stored_policy, connection))
        for row in connection.execute(latest.order_by(items.c.at.desc()).limit(LATEST)).all():
            if tenant.policy_for(json.loads(row.details or "{}").get("channel")) is not live:
                continue
            old = ModerationVerdict.model_validate_json(row.verdict)
            try:
                new = redecided(old, was, tuned) if (was := policy_of(old.policy)) else None
            except ConfigError:  # Its guarantee is for another judge than answered then.
                new = None
            found.checked += 1
            found.unknown += not new
            if new and new.action != row.action:
                found.moves[row.action, new.action] += 1
                if len(found.examples) < _LISTED:
                    found.examples[row.id] = new.action
    return found
