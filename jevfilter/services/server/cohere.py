"""Cohere's rerank endpoints."""

from collections.abc import Sequence
from typing import Any

from fastapi import Request, Response
from pydantic import Field

from jevfilter.services.server import middleware
from jevfilter.services.server.backend import MAX_TEXTS, Call
from jevfilter.services.server.errors import ApiError


def _shape(error: ApiError) -> tuple[int, object]:
    status = 400 if error.status == 422 else error.status
    return status, {"id": middleware.new_id(), "message": error.message}


router = middleware.router("Cohere", _shape)


class _Rerank(middleware.Body):
    model: str | None = None
    """Any name. The server's judge answers."""

    query: str
    top_n: int | None = Field(default=None, ge=1)


class RerankV2(_Rerank):
    documents: middleware.Texts


class RerankV1(_Rerank):
    documents: list[str | dict[str, Any]] = Field(max_length=MAX_TEXTS)

    rank_fields: list[str] | None = Field(default=None, max_length=100)
    """The fields of each document to read. By default, `text`."""

    return_documents: bool | None = None


@router.post("/v2/rerank")
async def rerank(body: RerankV2, request: Request) -> Response:
    """Sort documents by their relevance to a query. All of each is read."""
    return _reply("2", await _ranked(Call.of(request), body, body.documents))


@router.post("/v1/rerank")
async def rerank_v1(body: RerankV1, request: Request) -> Response:
    """The same, for documents that may be objects."""
    documents = [{"text": d} if isinstance(d, str) else d for d in body.documents]
    fields = list(dict.fromkeys(body.rank_fields or ["text"]))
    texts = [d if isinstance(d, str) else _text(d, fields) for d in body.documents]
    results = await _ranked(Call.of(request), body, texts)
    if body.return_documents:
        results = [result | {"document": documents[result["index"]]} for result in results]
    return _reply("1", results)


def _text(document: dict[str, Any], fields: Sequence[str]) -> str:
    present = [name for name in fields if document.get(name) is not None]
    if not present:
        raise ApiError(400, "invalid", "a document has neither `text` nor any of `rank_fields`")
    if len(fields) == 1:
        return middleware.as_text(document[present[0]])
    return "\n".join(f"{name}: {middleware.as_text(document[name])}" for name in present)


async def _ranked(call: Call, body: _Rerank, texts: Sequence[str]) -> list[dict[str, Any]]:
    await call.reserve(len(texts))
    scores = await call.backend.relevance._scores(body.query, texts, call.tenant)
    order = sorted(range(len(texts)), key=scores.__getitem__, reverse=True)
    return [{"index": index, "relevance_score": scores[index]} for index in order[: body.top_n]]


def _reply(version: str, results: object) -> Response:
    meta = {"api_version": {"version": version}}
    return middleware.reply({"id": middleware.new_id(), "results": results, "meta": meta})
