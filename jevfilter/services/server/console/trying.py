"""A lead's calls for tuning: trying a text, replaying thresholds, and the policy as a file."""

from dataclasses import replace
from typing import Any

from fastapi import Request, Response
from pydantic import Field

from jevfilter._util.model import Probability
from jevfilter._util.pools import DATABASE
from jevfilter.calibration.policy_text import to_toml
from jevfilter.core.errors import ConfigError
from jevfilter.pipeline.filter import RelevanceFilter
from jevfilter.pipeline.moderator import Moderator
from jevfilter.policy import Policy
from jevfilter.services.moderation import triage
from jevfilter.services.moderation.lookups import Lookups
from jevfilter.services.moderation.tuning import replayed, retuned
from jevfilter.services.server import middleware
from jevfilter.services.server.backend import Call
from jevfilter.services.server.console import views
from jevfilter.services.server.console.session import ForTenant, Session, new_router
from jevfilter.services.server.errors import ApiError

router = new_router()

_COMMENT = "Thresholds set by hand in the console. `jevfilter calibrate` gives them a guarantee."


class Tuning(ForTenant):
    channel: str | None = None
    thresholds: dict[str, tuple[Probability | None, Probability]] = Field(default_factory=dict)


class Post(Tuning):
    text: str
    context: str = ""
    sources: middleware.Texts = Field(default_factory=list)


class Retrieval(ForTenant):
    query: str
    passages: middleware.Texts
    threshold: Probability | None = None


@router.post("/review/try-post")
async def try_post(body: Post, request: Request) -> Response:
    """Nothing is recorded."""
    call = await _admitted(request, body, 1)
    policy, backend = _tuned(call, body), call.backend
    moderator = Moderator(backend.judge, policy=policy, timeout=backend.timeout)
    verdict = await moderator.amoderate(
        body.text, context=body.context, sources=body.sources, tenant=call.tenant
    )
    found = views.judged(verdict, triage.rules_behind(policy, verdict), body.text)
    more = {"channels": list(call.settings.channels), "needs_sources": moderator.needs_sources}
    return middleware.reply(found | more)


@router.post("/review/try-passages")
async def try_passages(body: Retrieval, request: Request) -> Response:
    call = await _admitted(request, body, len(body.passages))
    relevance: RelevanceFilter = call.backend.relevance.with_settings(threshold=body.threshold)
    result = await relevance.afilter(body.query, body.passages, tenant=call.tenant)
    table = relevance.policy.for_filter()
    passages = [
        {"action": verdict.action, "reason": verdict.reason}
        | {"rules": views.results(verdict.rules, table.rules, text)}
        | {"findings": views.findings(verdict.findings, text)}
        | {"parts": views.parts(text, verdict.findings or filter(None, [verdict.span]))}
        for verdict, text in zip(result.verdicts, body.passages, strict=True)
    ]
    found: dict[str, Any] = {"passages": passages, "file": to_toml(relevance.policy, _COMMENT)}
    found |= {"threshold": table.rules[table.ranking_rule].threshold, "by_set": bool(table.by_set)}
    return middleware.reply(found)


@router.post("/review/tune")
def tune(body: Tuning, request: Request) -> Response:
    """Give the past verdicts that these thresholds would change, and the policy with them."""
    session = Session.of(request, body.tenant, lead=True)
    call = replace(Call.of(request), tenant=session.tenant)
    tuned, live = _tuned(call, body), call.settings.policy_for(body.channel)
    found = replayed(session.database, call.tenant, call.settings, live, tuned)
    with session.database.reading() as connection:
        rows = Lookups(connection, call.tenant).by_ids(list(found.examples))
    reply: dict[str, Any] = {"checked": found.checked, "unknown": found.unknown}
    reply["moves"] = [[*move, count] for move, count in sorted(found.moves.items())]
    reply["examples"] = [
        views.listed(r) | {"was": r.action, "now": found.examples[r.id]} for r in rows
    ]
    return middleware.reply(reply | {"file": to_toml(tuned, _COMMENT)})


async def _admitted(request: Request, body: ForTenant, texts: int) -> Call:
    session = await DATABASE.run(Session.of, request, body.tenant, lead=True)
    call = replace(Call.of(request), tenant=session.tenant)
    await call.reserve(texts)
    return call


def _tuned(call: Call, body: Tuning) -> Policy:
    try:
        return retuned(call.settings.policy_for(body.channel), body.thresholds)
    except ConfigError as error:
        raise ApiError(422, "invalid", str(error)) from None
