"""Cohere's rerank endpoints, whose shape Jina and vLLM share."""

from typing import Annotated, Any

from fastapi import Request, Response
from pydantic import Field

from jevfilter.services.server import middleware
from jevfilter.services.server.backend import MAX_TEXTS, Call
from jevfilter.services.server.errors import ApiError
from jevfilter.services.server.ranking import Document, Mark, ranked, text_of

Documents = Annotated[list[Document], Field(max_length=MAX_TEXTS)] | Document


class CohereError(middleware.Reply):
    id: str
    message: str
    detail: str
    """The same, where Jina's clients look."""


def _shape(error: ApiError) -> tuple[int, object]:
    status = 400 if error.status == 422 else error.status
    return status, {"id": middleware.new_id(), "message": error.message, "detail": error.message}


router = middleware.router("Cohere, Jina and vLLM", _shape, CohereError)


class Rerank(middleware.Body):
    model_config = middleware.example(
        query="Where is Paris?", documents=["Tyres wear out.", "Paris is in France."], top_n=1
    )

    model: str | None = None
    """Any name. The server's judge answers."""

    query: str | dict[str, Any]

    documents: Documents = Field(union_mode="left_to_right")
    """Strings, or objects with `text`."""

    top_n: int | None = Field(default=None, ge=0)
    """0 stands for all."""

    rank_fields: list[str] | None = Field(default=None, max_length=100)
    """The fields of each document to read. By default, `text`."""

    return_documents: bool | None = None


class RerankResult(middleware.Reply):
    index: int
    relevance_score: float
    document: dict[str, Any] | None = None
    """With `return_documents`."""
    jevfilter: Mark | None = None


class Reranked(middleware.Reply):
    model_config = middleware.example(
        id="1",
        results=[{"index": 1, "relevance_score": 0.99}],
        meta={"api_version": {"version": "2"}},
        model="jevfilter",
        usage={"prompt_tokens": 12, "total_tokens": 12},
    )

    id: str
    results: list[RerankResult]
    """The best first."""
    meta: dict[str, Any]
    model: str
    usage: dict[str, int]
    """An estimate."""


@router.post("/v2/rerank", response_model=Reranked)
async def rerank(body: Rerank, request: Request) -> Response:
    """Sort documents by their relevance to a query. All of each is read."""
    return await reranked(Call.of(request), body, "2")


@router.post("/v1/rerank", response_model=Reranked)
async def rerank_v1(body: Rerank, request: Request) -> Response:
    """The same."""
    return await reranked(Call.of(request), body, "1")


async def reranked(call: Call, body: Rerank, version: str, returns: bool = False) -> Response:
    """`returns` is the default of `return_documents`."""
    if body.documents is None:
        raise ApiError(400, "invalid", "documents: must be a list")
    documents = body.documents if isinstance(body.documents, list) else [body.documents]
    fields = list(dict.fromkeys(body.rank_fields or ["text"]))
    texts = [one if isinstance(one, str) else text_of(one, fields) for one in documents]
    results = await ranked(call, text_of(body.query), texts, "relevance_score")
    results = results[: body.top_n or None]
    if returns if body.return_documents is None else body.return_documents:
        for result in results:
            document = documents[result["index"]]
            result["document"] = document if isinstance(document, dict) else {"text": document}
    tokens = call.reservation.size // 4
    return middleware.reply(
        {
            "id": middleware.new_id(),
            "results": results,
            "meta": {"api_version": {"version": version}},
            "model": body.model or "jevfilter",
            "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
        }
    )
