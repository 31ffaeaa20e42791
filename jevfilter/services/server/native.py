"""Our own routes. They can say "not judged", so they follow the policy where the dialects fail."""

from typing import Literal

from fastapi import Request, Response
from pydantic import ConfigDict, Field

from jevfilter._util.model import Probability
from jevfilter.core.verdicts import ModerationVerdict, PassageVerdict
from jevfilter.services.server import examples, middleware
from jevfilter.services.server.backend import Call
from jevfilter.services.server.errors import OwnError, own_shape

router = middleware.router("jevfilter", own_shape, OwnError)


class StrictBody(middleware.Body):
    model_config = ConfigDict(extra="forbid")


class Filtering(StrictBody):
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


class Filtered(StrictBody):
    model_config = middleware.example(
        kept=[1], verdicts=[examples.DROPPED, examples.KEPT], sufficiency=None
    )

    kept: tuple[int, ...]
    """The indices of the documents to pass on."""

    verdicts: tuple[PassageVerdict, ...]
    sufficiency: Probability | None = None
    """If it was asked for and judged, the probability that those answer the query."""


class Content(StrictBody):
    model_config = middleware.example(text="Lovely ride on Sunday!", context="How was the ride?")

    text: str
    context: str = ""
    sources: middleware.Texts | None = None
    query: str = ""
    """The question that the text answers, for a rule about sources."""
    images: middleware.Texts = Field(default_factory=list)
    """Each in base64, or as a data URL."""
    channel: str | None = None
    """Where it was posted. A channel may have a policy of its own."""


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
    verdict = await call.moderator(body.channel).amoderate(
        body.text,
        context=body.context,
        sources=body.sources,
        query=body.query,
        tenant=call.tenant,
        images=middleware.images_in(body.images),
    )
    return middleware.reply(verdict)
