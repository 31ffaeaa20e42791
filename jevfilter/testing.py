"""A judge that follows a script, for testing code that uses jevfilter without a model."""

import asyncio
from collections.abc import Callable, Mapping

from jevfilter.core.answers import Answer, JudgeInfo, NotJudged, Outcome, Span
from jevfilter.core.questions import Question, Request
from jevfilter.judges.base import Judge

__all__ = ["ScriptedJudge"]

Reply = float | str | Mapping[str, float] | Outcome | Exception | None


class ScriptedJudge(Judge):
    """Answers from a table or a function, and records what it was asked.

    A table maps a piece of text to the reply for any text that contains it, and the first match
    wins. A function gets the request and a question's name. A reply is the probability of
    `yes`, a label, a whole distribution, an `Answer`, a `NotJudged`, an exception to raise, or
    `None` to leave the question out.

        ScriptedJudge({"Paris": 0.9, "outage": ConnectionError()}, default=0.0)
        ScriptedJudge(lambda request, name: 0.99 if name == "hate" else 0.0)
    """

    def __init__(
        self,
        script: Mapping[str, Reply] | Callable[[Request, str], Reply] | None = None,
        *,
        default: Reply = None,
        delay: float = 0,
    ) -> None:
        self._script = script or {}
        self._default = default
        self._delay = delay
        self.requests: list[Request] = []
        """Every request so far."""

    async def adescribe(self) -> JudgeInfo:
        return JudgeInfo(fingerprint="scripted")

    async def answer(self, request: Request) -> Mapping[str, Outcome]:
        self.requests.append(request)
        await asyncio.sleep(self._delay)
        return {
            name: _outcome(reply, question, request.text)
            for name, question in request.questions.items()
            if (reply := self._reply(request, name)) is not None
        }

    def _reply(self, request: Request, name: str) -> Reply:
        if callable(self._script):
            return self._script(request, name)
        matches = (reply for piece, reply in self._script.items() if piece in request.text)
        return next(matches, self._default)


def _outcome(
    reply: float | str | Mapping[str, float] | Outcome | Exception, question: Question, text: str
) -> Outcome:
    if isinstance(reply, Exception):
        raise reply
    if isinstance(reply, Answer | NotJudged):
        return reply
    if isinstance(reply, str):
        reply = {label: float(label == reply) for label in question.labels}
    elif not isinstance(reply, Mapping):
        reply = {"yes": reply, "no": 1 - reply}
    return Answer(probabilities=reply, span=Span(start=0, end=len(text)))
