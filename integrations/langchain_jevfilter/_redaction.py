"""Replaces findings in every string of a message."""

from typing import Any, TypeVar

from langchain_core.messages import AIMessage, BaseMessage

from jevfilter import Moderator, Policy
from jevfilter.policy import ModerationPolicy

M = TypeVar("M", bound=BaseMessage)

_NOT_TEXT = {"type", "id", "name", "signature", "base64", "mime_type"}


class Redactor:
    def __init__(self, moderator: Moderator) -> None:
        table = moderator.policy.for_moderation()
        rules = {name: table.rules[name] for name in table.redacting}
        self._moderator = Moderator(
            moderator.judge, policy=Policy(moderation=ModerationPolicy(rules=rules))
        )

    async def redacted(self, message: M) -> M:
        """The same object if nothing was found."""
        update = {"content": await self._in(message.content)}
        if isinstance(message, AIMessage):
            update["additional_kwargs"] = await self._in(message.additional_kwargs)
            update["tool_calls"] = [
                call | {"args": await self._in(call["args"], is_data=True)}
                for call in message.tool_calls
            ]
        is_same = all(getattr(message, key) == value for key, value in update.items())
        return message if is_same else message.model_copy(update=update)

    async def _in(self, value: Any, *, is_data: bool = False) -> Any:
        if isinstance(value, str):
            redacted = (await self._moderator.amoderate(value)).redacted
            return value if redacted is None else redacted
        if isinstance(value, list):
            return [await self._in(item, is_data=is_data) for item in value]
        if isinstance(value, dict):
            return {
                key: item
                if key in _NOT_TEXT and not is_data
                else await self._in(item, is_data=is_data or key in {"args", "input"})
                for key, item in value.items()
            }
        return value
