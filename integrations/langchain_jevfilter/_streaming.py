"""A chat model around another, which lets a reply out one judged sentence at a time."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import aclosing, closing
from typing import Any, Self

from langchain_core.language_models import BaseChatModel, LangSmithParams
from langchain_core.language_models.chat_models import agenerate_from_stream, generate_from_stream
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.messages.ai import add_ai_message_chunks
from langchain_core.outputs import ChatGenerationChunk, ChatResult

from jevfilter import ModerationVerdict
from jevfilter._util import sync
from jevfilter.text.sentences import sentences
from langchain_jevfilter._content import Content

Check = Callable[[object], Awaitable[ModerationVerdict | None]]

_LOOK_BACK_CHARACTERS = 400
"""How much of what is out already is judged again with each sentence, which may complete it."""
_NEW_WORD = re.compile(r"(?<=\S)(?=\s)|(?<=[。！？])")


class StoppedError(Exception):
    def __init__(self, verdict: ModerationVerdict) -> None:
        super().__init__("the reply was flagged")
        self.verdict = verdict


def said_in(messages: Sequence[BaseMessage]) -> list[AIMessage]:
    return [message for message in messages if isinstance(message, AIMessage)]


class _Gate:
    """Holds chunks until a sentence ends. A tool call, and all after it, waits for the end."""

    def __init__(self, check: Check) -> None:
        self._check = check
        self._held: list[AIMessageChunk] = []
        self._released = self._tail = ""
        self._is_shut = False

    async def take(self, message: BaseMessage) -> list[ChatGenerationChunk]:
        if Content(message).unreadable:  # Asked now, since LangChain may fail to merge it.
            await self._require(message)
        released = []
        for chunk in _pieces(message):
            self._is_shut |= bool(chunk.tool_call_chunks)
            if not self._is_shut and self._has_ended(chunk.text):
                released += await self.release()
            self._held.append(chunk)
            self._tail = (self._tail + chunk.text)[-_LOOK_BACK_CHARACTERS:]
        return released

    async def release(self) -> list[ChatGenerationChunk]:
        held, self._held = self._held, []
        if held:
            whole = add_ai_message_chunks(*held)
            content = Content(whole)
            is_plain = content.text == whole.text and not content.unreadable
            text = (self._released + whole.text).strip()
            await self._require(text if is_plain else [text, whole])
            self._released, self._tail = _last_sentences(self._released + whole.text), ""
        return [ChatGenerationChunk(message=chunk) for chunk in held]

    async def _require(self, value: object) -> None:
        if verdict := await self._check(value):
            raise StoppedError(verdict)

    def _has_ended(self, following: str) -> bool:
        """Whether what is held ends a sentence, which only the next character can tell."""
        if not (self._tail.strip() and following):
            return False
        spans = sentences(f"{self._tail}{following[0]}x")
        return len(spans) > 1 and spans[-2].end == len(self._tail.rstrip())


def _last_sentences(text: str) -> str:
    """Whole ones, since half a sentence can read as its opposite."""
    starts = (s.start for s in sentences(text) if len(text) - s.start <= _LOOK_BACK_CHARACTERS)
    return text[next(starts, len(text)) :]


def _pieces(message: BaseMessage) -> list[AIMessageChunk]:
    """Divide a chunk of plain text between words, so that a sentence can end inside it."""
    if not isinstance(message, AIMessageChunk):  # From a model that does not stream.
        message = AIMessageChunk(**{k: v for k, v in message if k != "type"})
    chunk = message.model_copy(update={"id": None}) if _is_generated(message.id) else message
    if not isinstance(chunk.content, str):
        return [chunk]
    *first, last = [part for part in _NEW_WORD.split(chunk.content) if part] or [""]
    return [
        *(AIMessageChunk(content=part, id=chunk.id) for part in first),
        chunk.model_copy(update={"content": last}),
    ]


def _is_generated(message_id: str | None) -> bool:
    return bool(message_id and message_id.startswith("lc_"))


class GatedModel(BaseChatModel):
    """Callbacks see only this model's run, so no stream gets a token from the one inside."""

    inner: Any
    original: BaseChatModel
    check: Check

    @property
    def _llm_type(self) -> str:
        return self.original._llm_type

    def _get_ls_params(self, stop: list[str] | None = None, **kwargs: Any) -> LangSmithParams:
        return self.original._get_ls_params(stop, **kwargs)

    def bind_tools(self, tools: Any, **kwargs: Any) -> Self:
        return self.model_copy(update={"inner": self.inner.bind_tools(tools, **kwargs)})

    def _stream(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> Iterator[ChatGenerationChunk]:
        gate = _Gate(self.check)
        with closing(self.inner.stream(messages, {"callbacks": []}, stop=stop, **kwargs)) as chunks:
            for chunk in chunks:
                yield from sync.run(gate.take(chunk))
        yield from sync.run(gate.release())

    async def _astream(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        gate = _Gate(self.check)
        stream = self.inner.astream(messages, {"callbacks": []}, stop=stop, **kwargs)
        async with aclosing(stream) as chunks:
            async for chunk in chunks:
                for released in await gate.take(chunk):
                    yield released
        for released in await gate.release():
            yield released

    def _generate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        return generate_from_stream(self._stream(messages, stop, **kwargs))

    async def _agenerate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        return await agenerate_from_stream(self._astream(messages, stop, **kwargs))
