"""Reads a JSON body, compressed or not, without ever holding more than the limit."""

import codecs
import contextlib
import io
import json
import zlib
from collections.abc import Callable
from typing import TypeVar

import zstandard
from fastapi import Request
from pydantic import BaseModel, ValidationError
from starlette.requests import ClientDisconnect

from jevfilter._util.deadlines import Deadline
from jevfilter.services.server.errors import ApiError, invalid
from jevfilter.text.strings import without_surrogates

MAX_DEPTH = 200
"""The parser's own."""

READ_SECONDS = 30

M = TypeVar("M", bound=BaseModel)

_MAX_WINDOW_BYTES = 2**23  # What RFC 9659 allows zstd in HTTP.


async def read(request: Request, limit: int, count: Callable[[int], object] = int) -> bytes:
    """`count` is told of the bytes as they arrive, and of those that expanding adds."""
    headers = request.headers
    length = headers.get("content-length", "")
    if length.isdecimal() and int(length) > limit:
        raise _too_large(limit)
    chunks, size, has_more = [], 0, True
    try:
        with Deadline(READ_SECONDS):
            while has_more:
                if (message := await request.receive())["type"] == "http.disconnect":
                    raise ClientDisconnect
                chunks.append(chunk := message.get("body", b""))
                if (size := size + len(chunk)) > limit:
                    raise _too_large(limit)
                count(len(chunk))
                has_more = message.get("more_body", False)
    except TimeoutError:
        raise ApiError(408, "timeout", f"the body took over {READ_SECONDS} seconds") from None
    data = b"".join(chunks)
    encoding = headers.get("content-encoding", "identity").strip().lower()
    if encoding != "identity":
        if len(data := _expanded(data, encoding, limit + 1)) > limit:
            raise _too_large(limit)
        count(max(0, len(data) - size))
    return data


def parse(model: type[M], data: bytes) -> M:
    try:
        return model.model_validate_json(data.removeprefix(codecs.BOM_UTF8))
    except ValidationError as error:
        problems = error.errors(include_url=False, include_context=False, include_input=False)
    if problems[0]["type"] == "json_invalid":
        if "recursion" in problems[0]["msg"]:
            problems[0]["msg"] = f"nested deeper than the limit of {MAX_DEPTH} levels"
        elif mended := _without_lone_surrogates(data):
            return parse(model, mended)
    raise invalid(problems)


def _without_lone_surrogates(data: bytes) -> bytes | None:
    """JavaScript leaves one when it cuts a string inside an emoji. It is read as U+FFFD."""
    with contextlib.suppress(ValueError, RecursionError):
        text = json.dumps(json.loads(data), ensure_ascii=False)
        if (mended := without_surrogates(text)) != text:
            return mended.encode()
    return None


def _expanded(data: bytes, encoding: str, most: int) -> bytes:
    try:
        if encoding == "zstd":
            zstd = zstandard.ZstdDecompressor(max_window_size=_MAX_WINDOW_BYTES)
            return zstd.stream_reader(io.BytesIO(data), read_across_frames=True).read(most)
        if encoding in {"gzip", "x-gzip", "deflate"}:
            inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
            expanded = inflater.decompress(data, most)
            if len(expanded) < most and (inflater.unused_data or not inflater.eof):
                raise zlib.error
            return expanded
    except (zlib.error, zstandard.ZstdError):
        raise ApiError(400, "invalid", f"the body is not valid {encoding}") from None
    raise ApiError(415, "invalid", "Content-Encoding must be gzip, deflate or zstd")


def _too_large(limit: int) -> ApiError:
    return ApiError(413, "too_large", f"the body is over the limit of {limit:,} bytes")
