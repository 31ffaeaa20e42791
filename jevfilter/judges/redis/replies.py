"""A worker's reply, which also carries what was found in a text that was read in part.

Clients refuse an unknown field, but ignore an answer that they did not ask for. So the part
goes as a further answer, and a client of an earlier release sees only the failure.
"""

from collections.abc import Iterator

from jevfilter.core import serialization
from jevfilter.core.answers import NotJudged, Outcome, Response
from jevfilter.core.questions import Request
from jevfilter.judges.base import checked_outcome
from jevfilter.text.partial import found_in, partly_judged

_PART = "partial:"


def encode_reply(request: Request, response: Response) -> bytes:
    parts: dict[str, Outcome] = {}
    for name, failure in _failures(request, response):
        if found := found_in(failure, request.questions[name].watch):
            parts[_PART + name] = found
    return serialization.encode(_updated(response, parts))


def decode_reply(request: Request, reply: bytes) -> Response | None:
    if not (response := serialization.decode(Response, reply)):
        return None
    restored: dict[str, Outcome] = {}
    for name, failure in _failures(request, response):
        question = request.questions[name]
        found = checked_outcome(question, response.answers.get(_PART + name))
        if found.judged:
            restored[name] = partly_judged(failure, found, question.watch)
    return _updated(response, restored)


def _failures(request: Request, response: Response) -> Iterator[tuple[str, NotJudged]]:
    """Leave out a question if another has the name that its part would take."""
    asked = request.questions
    for name, outcome in response.answers.items():
        if not outcome.judged and name in asked and _PART + name not in asked:
            yield name, outcome


def _updated(response: Response, answers: dict[str, Outcome]) -> Response:
    if not answers:
        return response
    return response.model_copy(update={"answers": {**response.answers, **answers}})
