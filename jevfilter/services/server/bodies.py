"""Reads a JSON body, compressed or not, without ever holding more than the limit."""

import asyncio
import codecs
import io
import zlib
from typing import TypeVar

import zstandard
from fastapi import Request
from pydantic import BaseModel, ValidationError

from jevfilter.services.server.errors import ApiError, invalid

MAX_DEPTH = 200
"""The parser's own."""

READ_SECONDS = 30

M = TypeVar("M", bound=BaseModel)

_MAX_WINDOW_BYTES = 2**23  # What RFC 9659 allows zstd in HTTP.


async def read(request: Request, limit: int) -> bytes:
    headers = request.headers
    length = headers.get("content-length", "")
    if length.isdecimal() and int(length) > limit:
        raise _too_large(limit)
    chunks, size = [], 0
    try:
        async with asyncio.timeout(READ_SECONDS):
            async for chunk in request.stream():
                chunks.append(chunk)
                if (size := size + len(chunk)) > limit:
                    raise _too_large(limit)
    except TimeoutError:
        raise ApiError(408, "timeout", f"the body took over {READ_SECONDS} seconds") from None
    data = b"".join(chunks)
    encoding = headers.get("content-encoding", "identity").strip().lower()
    if encoding != "identity" and len(data := _expanded(data, encoding, limit + 1)) > limit:
        raise _too_large(limit)
    return data


def parse(model: type[M], data: bytes) -> M:
    try:
        return model.model_validate_json(data.removeprefix(codecs.BOM_UTF8))
    except ValidationError as error:
        problems = error.errors(include_url=False, include_context=False, include_input=False)
        if problems[0]["type"] == "json_invalid" and "recursion" in problems[0]["msg"]:
            problems[0]["msg"] = f"nested deeper than the limit of {MAX_DEPTH} levels"
        raise invalid(problems) from None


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
