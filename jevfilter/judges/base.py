"""The one interface between those who ask and the models that answer."""

import logging
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Iterable, Mapping
from contextlib import aclosing

from pydantic import ValidationError

from jevfilter._util import sync
from jevfilter._util.concurrency import as_ready, in_order
from jevfilter._util.cores import charge_to
from jevfilter._util.deadlines import Deadline
from jevfilter._util.model import trusted
from jevfilter.core.answers import Answer, JudgeInfo, NotJudged, Outcome, Response
from jevfilter.core.errors import ConfigError, MissingExtraError, NotJudgedError, not_judged
from jevfilter.core.questions import Question, Request, YesNo
from jevfilter.judges import images

logger = logging.getLogger("jevfilter")

_YES_NO = ("yes", "no")


class Judge(ABC):
    """Answers questions about texts.

    To write one, implement `answer` and `adescribe`. The `ask` methods add the guarantees:
    every question gets exactly one outcome, within a deadline, and one request fails alone.
    Only a mistake in the set-up, such as a missing model, is raised.
    """

    @abstractmethod
    async def answer(self, request: Request) -> Mapping[str, Outcome] | Response:
        """Do the work for one request. Callers use `ask` instead.

        A judge whose fingerprint can change returns a `Response`, which says what answered.
        """

    @abstractmethod
    async def adescribe(self) -> JudgeInfo:
        """Give the fingerprint, limits and capacity. It is called often, so keep it cheap."""

    async def prepare(self, request: Request) -> None:  # noqa: B027  (optional to override)
        """Load whatever the request needs. Its deadline starts afterwards."""

    def default_timeout(self, request: Request) -> float:
        """Seconds for a request that names no timeout: a minute, and more for long texts."""
        return 60 + len(request.text) * len(request.questions) / 200

    @property
    def name(self) -> str:
        """A name that is safe to log."""
        return type(self).__name__

    def __repr__(self) -> str:
        return f"<judge {self.name}>"

    async def aask(self, request: Request) -> Response:
        """Answer one request."""
        info = await self.adescribe()
        text, questions = request.text, request.questions  # A model's fields are slow to read.
        charge_to(request.tenant, len(text))
        timeout = request.timeout or self.default_timeout(request)
        try:
            _check_limits(len(text) + len(request.context), questions, info)
            if request.images and (problem := _problem_with_images(request, info)):
                raise NotJudgedError(problem)
            await self.prepare(request)
            with Deadline(timeout):
                outcomes = await self.answer(request)
            return _checked(questions, outcomes, info.fingerprint)
        except (ConfigError, MissingExtraError):
            raise
        except TimeoutError:
            failure = NotJudged(cause="timeout", message=f"no answer within {timeout:g} seconds")
        except Exception as error:
            failure = explain(error)
        return Response(answers=dict.fromkeys(questions, failure), fingerprint=info.fingerprint)

    async def aask_many(self, requests: Iterable[Request]) -> list[Response]:
        """Answer requests concurrently, and return the responses in the same order."""
        return await in_order(self.aask, requests, (await self.adescribe()).capacity)

    async def astream(
        self, requests: Iterable[Request]
    ) -> AsyncGenerator[tuple[int, Response], None]:
        """Yield each request's index and response as soon as it is ready."""
        capacity = (await self.adescribe()).capacity
        async with aclosing(as_ready(self.aask, requests, capacity)) as stream:
            async for item in stream:
                yield item

    ask = sync.blocking(aask)
    ask_many = sync.blocking(aask_many)
    describe = sync.blocking(adescribe)


def explain(error: Exception) -> NotJudged:
    """Turn a judge's exception into an outcome, leaving out its message: it may quote the text."""
    if isinstance(error, NotJudgedError):
        return error.outcome
    kind = type(error).__name__
    logger.debug("A judge raised %s", kind, exc_info=error)
    if isinstance(error, ConnectionError):
        return NotJudged(cause="unavailable", message=f"the judge is out of reach ({kind})")
    if isinstance(error, ValidationError):
        return NotJudged(cause="bad_answer", message="the judge's answer is malformed")
    return NotJudged(cause="error", message=f"the judge raised {kind}")


def _check_limits(size: int, questions: Mapping[str, Question], info: JudgeInfo) -> None:
    most = info.max_characters
    if size > most:
        raise _too_long("text", size, "characters", most)
    for question in questions.values():
        if len(question.text) > most:
            raise _too_long("question", len(question.text), "characters", most)
        if type(question) is not YesNo and len(question.labels) > info.max_labels:
            raise _too_long("question", len(question.labels), "labels", info.max_labels)


def _problem_with_images(request: Request, info: JudgeInfo) -> NotJudged | None:
    if images.ROLE not in info.roles:
        return info.problem or images.BLIND
    return images.problem_with(request.images)


def _too_long(what: str, size: int, unit: str, limit: int) -> NotJudgedError:
    return not_judged("too_long", f"the {what} has {size:,} {unit}, over the limit of {limit:,}")


def _checked(
    questions: Mapping[str, Question], outcomes: Mapping[str, Outcome] | Response, fingerprint: str
) -> Response:
    if type(outcomes) is not dict and isinstance(outcomes, Response):  # The second test is slow.
        fingerprint, outcomes = outcomes.fingerprint, outcomes.answers
    answers = {}
    for name, question in questions.items():
        outcome = outcomes.get(name)
        labels = _YES_NO if type(question) is YesNo else question.labels
        is_sound = type(outcome) is Answer and tuple(outcome.probabilities) == labels
        answers[name] = outcome if is_sound else checked_outcome(question, outcome)
    return trusted(Response, {"answers": answers, "fingerprint": fingerprint})


def checked_outcome(question: Question, outcome: object) -> Outcome:
    """Give an answer with the question's labels in their order, or else a failure."""
    if isinstance(outcome, NotJudged):
        return outcome
    if not isinstance(outcome, Answer):
        return NotJudged(cause="bad_answer", message="the judge left the question out")
    if outcome.probabilities.keys() != set(question.labels):
        return NotJudged(cause="bad_answer", message="the judge answered with other labels")
    ordered = {label: outcome.probabilities[label] for label in question.labels}
    return outcome.model_copy(update={"probabilities": ordered})
