"""Cuts a long tool result down to what bears on the user's question."""

import contextlib
import json
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import BaseMessage, ToolMessage

from jevfilter import RelevanceFilter
from jevfilter.text.units import units_of
from langchain_jevfilter._content import Content, main_text

_CHUNK_CHARACTERS = 800


async def pruned(
    relevance: RelevanceFilter,
    message: ToolMessage,
    conversation: Sequence[BaseMessage],
    tenant: str,
) -> ToolMessage:
    """A JSON array keeps whole items, and other text keeps sentences. Other JSON is left whole."""
    asked = [turn for turn in conversation if turn.type == "human"]
    if not asked or Content(asked[-1]).unreadable or Content(message).unreadable:
        return message  # What bears on the question cannot be judged.
    turns = list(map(main_text, asked))
    text, data = message.text, None
    with contextlib.suppress(ValueError, RecursionError):
        data = json.loads(text)
    is_text = isinstance(message.content, str) or all(
        isinstance(b, str) or b.get("type") == "text" for b in message.content
    )
    if not is_text or isinstance(data, dict):
        return message
    is_array = isinstance(data, list)
    parts = (
        [json.dumps(item, ensure_ascii=False) for item in data]
        if isinstance(data, list)
        else _chunks(text)
    )
    result = await relevance.with_settings(compress=not is_array).afilter(
        turns[-1], parts, history=turns[:-1], tenant=tenant
    )
    kept = [passage.text for passage in result.kept]
    left = f"[{', '.join(kept)}]" if is_array else "\n\n".join(kept)
    if len(left) >= len(text) or not result.counts["kept"] > result.counts["not_judged"]:
        return message
    if not is_array:
        left += "\n\n[The parts that did not bear on the question were left out.]"
    metadata: dict[str, Any] = {"jevfilter_pruned": result.counts | {"characters": len(text)}}
    return message.model_copy(
        update={"content": left, "response_metadata": message.response_metadata | metadata}
    )


def _chunks(text: str) -> list[str]:
    """Cut between sentences, and never inside a table or a block of code."""
    starts = [0]
    for unit in units_of(text):
        if unit.span.start - starts[-1] >= _CHUNK_CHARACTERS and not unit.header:
            starts.append(unit.span.start)
    return [text[a:b].strip() for a, b in zip(starts, [*starts[1:], len(text)], strict=True)]
