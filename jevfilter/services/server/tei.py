"""text-embeddings-inference's rerank endpoint. vLLM serves Jina's shape on the same path."""

from fastapi import Request, Response
from pydantic import Field

from jevfilter.policy.guarantees import log_odds
from jevfilter.services.server import cohere, middleware
from jevfilter.services.server.backend import Call
from jevfilter.services.server.errors import ApiError
from jevfilter.services.server.ranking import Mark, ranked, text_of

_TYPES = {429: "Overloaded", 500: "Backend", 503: "Unhealthy"}


class TeiError(middleware.Reply):
    error: str
    error_type: str


def _shape(error: ApiError) -> tuple[int, object]:
    status = 422 if error.status == 400 else error.status
    return status, {"error": error.message, "error_type": _TYPES.get(status, "Validation")}


router = middleware.router("text-embeddings-inference", _shape, TeiError)


class TeiRerank(cohere.Rerank):
    model_config = middleware.example(
        query="Where is Paris?", texts=["Tyres wear out.", "Paris is in France."]
    )

    texts: middleware.Texts | None = None

    documents: cohere.Documents = Field(default=None, union_mode="left_to_right")
    """In place of `texts`, for a reply in the shape of `/v1/rerank`, with the documents."""

    raw_scores: bool = False
    """Give log-odds."""

    return_text: bool = False


class Rank(middleware.Reply):
    model_config = middleware.example(index=1, score=0.99)

    index: int
    score: float
    text: str | None = None
    """With `return_text`."""
    jevfilter: Mark | None = None


@router.post("/rerank", response_model=list[Rank] | cohere.Reranked)
async def rerank_texts(body: TeiRerank, request: Request) -> Response:
    """Sort texts by their relevance to a query. All of each is read, whatever `truncate` says."""
    call = Call.of(request)
    if (body.texts is None) == (body.documents is None):
        raise ApiError(422, "invalid", "send either `texts` or `documents`")
    if body.texts is None:
        return await cohere.reranked(call, body, "1", returns=True)
    results = (await ranked(call, text_of(body.query), body.texts, "score"))[: body.top_n or None]
    for result in results:
        if body.raw_scores:
            result["score"] = log_odds(result["score"])
        if body.return_text:
            result["text"] = body.texts[result["index"]]
    return middleware.reply(results)
