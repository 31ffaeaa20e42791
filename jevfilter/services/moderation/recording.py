"""Turns a job and its verdict into all that is stored of it. It does no I/O."""

import random

from jevfilter.core.serialization import encode
from jevfilter.core.verdicts import ModerationVerdict
from jevfilter.policy import Policy
from jevfilter.services.moderation import search, triage
from jevfilter.services.moderation.in_flight import Job
from jevfilter.services.moderation.items import Revision
from jevfilter.services.moderation.records import Record
from jevfilter.services.moderation.tenants import Tenant
from jevfilter.text.sketches import sketch

_DERIVED = {"fired"}  # Not part of the stored format.


def record_of(
    job: Job,
    tenant: Tenant,
    policy: Policy,
    verdict: ModerationVerdict,
    shadow: ModerationVerdict | None,
) -> Record:
    settings, entry, item, action = tenant.settings, job.entry, job.item, verdict.action
    stored = encode(verdict, _DERIVED).decode()
    record = Record(
        Revision(entry.tenant, item.id, action, entry.position, stored, details=item.details),
        job.digest,
        job.content if settings.store_text else None,
        encode(shadow, _DERIVED).decode() if shadow else None,
        weight=None,
        text=item.text,
        burst=policy.for_moderation().burst,
    )
    if action == "review":
        record.weight = 1.0
    elif settings.store_text and random.random() < settings.sample:
        record.weight = 1 / settings.sample
    if action != "allow":
        record.rule, record.severity = triage.gravest(policy, verdict)
    if settings.store_text:
        record.words = search.row(entry.tenant, item.id, item.text)
        record.images = item.images
    # The same words may go with any picture, so a post that has one is decided by itself.
    if (settings.store_text or record.burst) and not item.images:
        record.sketch = sketch(item.text)
    return record
