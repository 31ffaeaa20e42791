"""Our own routes. They can say "not judged", so they follow the policy where the dialects fail."""

from typing import Literal

from fastapi import Request, Response
from pydantic import ConfigDict, Field

from jevfilter._util.model import Probability
from jevfilter._util.pools import DATABASE
from jevfilter.core.verdicts import ModerationVerdict, PassageVerdict
from jevfilter.services.moderation.audit import Audit, Known
from jevfilter.services.moderation.client import ModerationClient
from jevfilter.services.moderation.items import Item, ModerationEvent, checked_id, digest_of
from jevfilter.services.server import examples, middleware
from jevfilter.services.server.backend import Call
from jevfilter.services.server.errors import ApiError, OwnError, own_shape

router = middleware.router("jevfilter", own_shape, OwnError)


class _Body(middleware.Body):
    model_config = ConfigDict(extra="forbid")


class Filtering(_Body):
    """What is left out takes its value from the server's policy."""

    model_config = middleware.example(
        query="Where is Paris?", documents=["Tyres wear out.", "Paris is in France."]
    )

    query: str
    documents: middleware.Texts
    history: middleware.Texts = Field(default_factory=list)
    threshold: Probability | None = None
    top_k: int | None = Field(default=None, ge=0)
    min_keep: int | None = Field(default=None, ge=0)
    token_budget: int | None = Field(default=None, ge=0)
    order: Literal["original", "ranked"] | None = None
    screen_injection: bool = False
    compress: bool | None = None
    sufficiency: bool | None = None
    dedupe: bool | None = None


class Filtered(_Body):
    model_config = middleware.example(
        kept=[1], verdicts=[examples.DROPPED, examples.KEPT], sufficiency=None
    )

    kept: tuple[int, ...]
    """The indices of the documents to pass on."""

    verdicts: tuple[PassageVerdict, ...]
    sufficiency: Probability | None = None
    """If it was asked for and judged, the probability that those answer the query."""


class Content(_Body):
    model_config = middleware.example(text="Lovely ride on Sunday!", context="How was the ride?")

    text: str
    context: str = ""
    sources: middleware.Texts | None = None
    query: str = ""
    """The question that the text answers, for a rule about sources."""


class Submission(Content):
    model_config = middleware.example(id="post-1", text="Lovely ride on Sunday!")

    id: str
    """Yours. Submitting it again is harmless."""


class Submitted(_Body):
    model_config = middleware.example(id="post-1")

    id: str


@router.post("/v1/filter", response_model=Filtered)
async def filter_documents(body: Filtering, request: Request) -> Response:
    """Keep or drop each document."""
    call = Call.of(request)
    await call.reserve(len(body.documents))
    settings = body.model_dump(exclude={"query", "documents", "history"})
    relevance = call.backend.relevance.with_settings(**settings)
    result = await relevance.afilter(
        body.query, body.documents, history=body.history, tenant=call.tenant
    )
    return middleware.reply(
        Filtered(kept=result.indices, verdicts=result.verdicts, sufficiency=result.sufficiency)
    )


@router.post(
    "/v1/moderate", response_model=ModerationVerdict, responses=examples.shown(examples.ALLOWED)
)
async def moderate(body: Content, request: Request) -> Response:
    """Allow, review or block a text, now. Nothing is recorded."""
    call = Call.of(request)
    await call.reserve(1)
    verdict = await call.moderator.amoderate(
        body.text, context=body.context, sources=body.sources, query=body.query, tenant=call.tenant
    )
    return middleware.reply(verdict)


@router.post("/v1/moderation/items", status_code=202, response_model=Submitted)
async def submit(body: Submission, request: Request) -> Response:
    """Put an item on the moderation queue."""
    call, item = Call.of(request), Item(body.id, body.text, body.context, body.sources, body.query)
    known = await _known(call, item.id)
    if rejection := known and known.rejection(digest_of(item.content)):
        raise rejection
    if not known:
        client = ModerationClient(call.backend.redis, tenant=call.tenant)
        await client.asubmit(
            item.text, id=item.id, context=item.context, sources=item.sources, query=item.query
        )
    return middleware.reply(Submitted(id=item.id), 202)


@router.get(
    "/v1/moderation/items/{id:path}",
    response_model=ModerationEvent,
    responses=examples.shown(examples.EVENT),
)
async def fetch(id: str, request: Request) -> Response:
    """Give an item's latest event. Until it has a verdict, and as a dead letter, it is a 404."""
    known = await _known(Call.of(request), id)
    if not known:
        raise ApiError(404, "no_verdict", "that id has no verdict", retry_after=1)
    if not known.revision:
        raise ApiError(410, "erased", "that id was erased")
    return middleware.reply(known.revision.event())


async def _known(call: Call, item_id: str) -> Known | None:
    audit = Audit(call.backend.database)
    return (await DATABASE.run(audit.known, call.tenant, [checked_id(item_id)])).get(item_id)
