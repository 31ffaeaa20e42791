"""The base of a judge that stores or records another's answers."""

from abc import abstractmethod

from jevfilter.core.answers import JudgeInfo, Response
from jevfilter.core.questions import Request
from jevfilter.judges.base import Judge


class JudgeWrapper(Judge):
    def __init__(self, judge: Judge) -> None:
        self._judge = judge

    @property
    def name(self) -> str:
        return self._judge.name

    async def adescribe(self) -> JudgeInfo:
        return await self._judge.adescribe()

    async def aask(self, request: Request) -> Response:
        """The judge inside has the deadline and the checks, and loads a model only if need be."""
        return await self.answer(request)

    @abstractmethod
    async def answer(self, request: Request) -> Response: ...
