"""Models as JSON, for Redis and for files. A lone surrogate comes back as it was."""

import json
from typing import TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import PydanticSerializationError

from jevfilter.core.questions import Request

M = TypeVar("M", bound=BaseModel)


def encode(value: BaseModel, exclude: set[str] | None = None) -> bytes:
    try:
        return value.__pydantic_serializer__.to_json(value, exclude=exclude)
    except PydanticSerializationError:  # A lone surrogate. Escapes could join two into a pair.
        text = json.dumps(value.model_dump(exclude=exclude), ensure_ascii=False)
        return text.encode(errors="surrogatepass")


def encode_request(request: Request) -> bytes:
    """All that shapes the answer, and nothing else, since caches hash it."""
    return encode(request, {"tenant", "lane", "timeout"})


def decode(model: type[M], data: bytes) -> M | None:
    try:
        return model.model_validate_json(data)
    except ValidationError:
        try:
            return model.model_validate(json.loads(data))  # This parser takes lone surrogates.
        except (ValueError, RecursionError):
            return None
