"""The requests on which judges are compared and timed."""

import itertools
import random
from collections.abc import Sequence

from jevfilter.core.answers import Response
from jevfilter.core.questions import Request
from jevfilter.core.serialization import encode_request
from jevfilter.judges import doctor
from jevfilter.judges.base import Judge
from jevfilter.judges.wrapper import JudgeWrapper


class Recorder(JudgeWrapper):
    """A judge around another, which keeps each distinct request that was answered in full."""

    def __init__(self, judge: Judge, timeout: float | None) -> None:
        super().__init__(judge)
        self._timeout = timeout
        self._answered: dict[bytes, Request] = {}

    async def answer(self, request: Request) -> Response:
        request = request.model_copy(update={"timeout": self._timeout})
        response = await self._judge.aask(request)
        if all(outcome.judged for outcome in response.answers.values()):
            self._answered[encode_request(request)] = request
        return response

    @property
    def requests(self) -> list[Request]:
        """In a random order, which is the same in every run."""
        requests = [self._answered[key] for key in sorted(self._answered)]
        random.Random(0).shuffle(requests)
        return requests


def mixed(lists: Sequence[Sequence[Request]], count: int) -> list[Request]:
    """Take from each list in turn, so that a small file counts as much as a large one."""
    turns = itertools.chain.from_iterable(itertools.zip_longest(*lists))
    return list(itertools.islice(filter(None, turns), count))


def made_up(count: int, timeout: float | None) -> list[Request]:
    """Distinct notes like the doctor's, each with its three questions."""
    truths = itertools.cycle(doctor.TRUTHS)
    return [
        doctor.request(f"Order {number}. {doctor.note(*next(truths))}", timeout)
        for number in range(1, count + 1)
    ]
