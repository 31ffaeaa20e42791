"""Replaces findings in every string of a message."""

from typing import TypeVar, cast

from langchain_core.messages import BaseMessage

from jevfilter import Moderator, Policy
from jevfilter.policy import ModerationPolicy
from langchain_jevfilter._content import Content

M = TypeVar("M", bound=BaseMessage)


class Redactor:
    def __init__(self, moderator: Moderator) -> None:
        table = moderator.policy.for_moderation()
        rules = {name: table.rules[name] for name in table.redacting}
        self._moderator = Moderator(
            moderator.judge, policy=Policy(moderation=ModerationPolicy(rules=rules))
        )

    async def redacted(self, message: M) -> M:
        """The same object if nothing was found. What cannot be read stays, for the guard."""
        replacements = {}
        for text in dict.fromkeys(Content(message).strings):
            redacted = (await self._moderator.amoderate(text)).redacted
            if redacted is not None and redacted != text:
                replacements[text] = redacted
        if not replacements:
            return message
        return cast(M, Content(message, replacements=replacements).value)
