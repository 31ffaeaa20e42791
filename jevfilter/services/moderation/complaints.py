"""Users' reports and authors' appeals. They send an item to review, and leave its action."""

import time
from typing import Any

from sqlalchemy import Connection, delete, exists, func, insert, select

from jevfilter.core.errors import RejectedError
from jevfilter.core.verdicts import ModerationVerdict
from jevfilter.services.moderation import records, triage
from jevfilter.services.moderation.audit import ERASED, stored_policy
from jevfilter.services.moderation.database import Database
from jevfilter.services.moderation.details import Complaint
from jevfilter.services.moderation.history import History, details_of, first_action, histories
from jevfilter.services.moderation.holds import RELEASED
from jevfilter.services.moderation.items import Item
from jevfilter.services.moderation.schema import complaints, items, reviews

NOT_BLOCKED = ("not_blocked", "only a blocked item can be appealed")


def register(database: Database, tenant: str, complaint: Complaint) -> bool:
    """Say whether the item is known. One counts once for each reporter and version.

    Raises:
        RejectedError: The item was erased, or there is no block to appeal.
    """
    reporter = complaint.reporter if complaint.kind == "report" else ""
    own = complaints.c.tenant == tenant, complaints.c.id == complaint.id
    locked = select(items).where(items.c.tenant == tenant, items.c.id == complaint.id)
    with database.writing() as connection:
        if not (row := connection.execute(locked.with_for_update()).first()):
            return False
        if not row.verdict:
            raise RejectedError(*ERASED)
        same = complaints.c.reporter == reporter, complaints.c.version == row.version
        if connection.scalar(select(exists().where(*own, *same))):
            return True
        if not reporter and (row.decided or first_action(row)) != "block":
            raise RejectedError(*NOT_BLOCKED)
        values = {"tenant": tenant, "id": row.id, "reporter": reporter, "version": row.version}
        values |= {"at": time.time(), "reason": complaint.reason, "note": complaint.note or None}
        connection.execute(insert(complaints).values(values))

        (history,) = histories(connection, [row])
        waiting = _taken_out(connection, history, complaint)
        if reporter:
            count = select(func.count(complaints.c.reporter.distinct()))
            waiting["reports"] = connection.scalar(count.where(*own, complaints.c.reporter != ""))
        else:
            waiting["appealed"] = history.standing[-1].reviewer if history.standing else ""
            if waiting["reviewer"] == waiting["appealed"]:
                waiting |= RELEASED
        connection.execute(insert(reviews).values(records.placed(waiting)))
    return True


def _taken_out(connection: Connection, history: History, complaint: Complaint) -> dict[str, Any]:
    """Its row of `reviews`, or a new one. A reason that names a rule brings its severity."""
    row = history.row
    verdict = ModerationVerdict.model_validate_json(row.verdict)
    policy = stored_policy(connection, verdict.policy)
    gone = delete(reviews).where(reviews.c.tenant == row.tenant, reviews.c.id == row.id)
    if old := connection.execute(gone.returning(reviews)).first():
        waiting = old._asdict()
    else:
        text = Item.stored(row.id, row.content).text if row.content else ""
        rule, severity = triage.gravest(policy, verdict)
        waiting = records.waiting(row.tenant, row.id, time.time(), details_of(row), text)
        waiting |= {"cause": complaint.kind, "rule": rule, "wave": row.wave}
        waiting["severity"] = "normal" if severity == "low" else severity
    if reason := complaint.reason:
        named = triage.rules_behind(policy, verdict).get(reason)
        severity = triage.highest([waiting["severity"], triage.severity_of(reason, named)])
        if named and (not waiting["rule"] or severity != waiting["severity"]):
            waiting["rule"] = reason
        waiting["severity"] = severity
    return waiting
