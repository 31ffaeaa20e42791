"""What the rerank dialects share: reading documents, and ranking those that were not judged."""

from collections.abc import Sequence
from typing import Any, Literal

from jevfilter.core.answers import Cause, NotJudged
from jevfilter.core.errors import NotJudgedError
from jevfilter.services.runtime.health import ABOUT_THE_TEXT, OUTAGES
from jevfilter.services.server import middleware
from jevfilter.services.server.backend import Call
from jevfilter.services.server.errors import ApiError

Document = str | dict[str, Any] | None

_NO_TEXT = NotJudged(cause="bad_input", message="it has neither `text` nor any of `rank_fields`")
_MEDIA = NotJudged(cause="unreadable", message="it holds an image, a sound or a file")


class Mark(middleware.Reply):
    """On a document that was not judged. Its score only puts it where the policy would."""

    judged: Literal[False]
    action: Literal["keep", "drop"]
    """Kept, it gets the policy's threshold. Dropped, it gets 0."""
    cause: Cause
    error: str


def text_of(document: Document, fields: Sequence[str] = ("text",)) -> str | NotJudged:
    """Read a string, Cohere's and Jina's objects, or vLLM's parts."""
    if isinstance(document, str):
        return document
    document = document or {}
    if present := [name for name in fields if document.get(name) is not None]:
        if len(fields) == 1:
            return middleware.as_text(document[present[0]])
        return "\n".join(f"{name}: {middleware.as_text(document[name])}" for name in present)
    if not isinstance(parts := document.get("content"), list):
        return _MEDIA if "image" in document else _NO_TEXT
    texts = [part.get("text") if isinstance(part, dict) else part for part in parts]
    readable = [text for text in texts if isinstance(text, str)]
    return "\n".join(readable) if len(readable) == len(texts) else _MEDIA


async def ranked(
    call: Call, query: str | NotJudged, texts: Sequence[str | NotJudged], key: str
) -> list[dict[str, Any]]:
    """Give each document's `index`, with its score under `key`, the best first.

    An outage fails the request, since clients then retry it.
    """
    if not isinstance(query, str):
        raise ApiError(400, "invalid", "the query must be text")
    if texts and texts[0] is _NO_TEXT and all(text is _NO_TEXT for text in texts):
        raise ApiError(400, "invalid", "no document has `text`, or any of `rank_fields`")
    await call.reserve(len(texts))
    scores, failures = await call.backend.relevance._scores(query, texts, call.tenant)
    order = sorted(range(len(texts)), key=scores.__getitem__, reverse=True)
    results: list[dict[str, Any]] = [{"index": index, key: scores[index]} for index in order]
    for result in results if failures else ():
        if found := failures.get(result["index"]):
            why, action = found
            is_the_judges = why.cause not in ABOUT_THE_TEXT
            if why.cause in OUTAGES or (is_the_judges and len(failures) == len(texts)):
                raise NotJudgedError(why)
            # Any other message may name our own servers.
            error = f"not judged ({why.cause})" if is_the_judges else why.message
            result["jevfilter"] = {"judged": False, "action": action, "cause": why.cause}
            result["jevfilter"]["error"] = error
    return results
