"""One of LangChain's decision models as a judge."""

from collections.abc import Mapping

from langchain_core import decisions

from jevfilter import Choice, ConfigError, Judge, JudgeInfo, Request, Score, Span
from jevfilter._util.concurrency import in_order
from jevfilter.core.answers import Outcome
from jevfilter.core.questions import Question
from jevfilter.judges.jev_format import from_shares
from jevfilter.text.windows import combine, cut_by_words

_WINDOWS_AT_ONCE = 4


class DecisionModelJudge(Judge):
    """Sends questions to a `BaseDecisionModel`.

    Its tokenizer is unknown, so a long text is cut into windows of `window_words` words.
    """

    def __init__(self, model: decisions.BaseDecisionModel, *, window_words: int = 1000) -> None:
        if window_words < 10:
            raise ConfigError("window_words: must be at least 10.")
        self._model = model
        self._window_words = window_words

    @property
    def name(self) -> str:
        return f"langchain:{type(self._model).__name__}:{self._model.model}"

    async def adescribe(self) -> JudgeInfo:
        return JudgeInfo(fingerprint=f"{self.name}:{self._window_words}")

    async def answer(self, request: Request) -> Mapping[str, Outcome]:
        questions = {name: _theirs(question) for name, question in request.questions.items()}
        spans = cut_by_words(request, self._window_words)

        async def classify(span: Span) -> decisions.ClassifierResponse:
            parts = (request.context, request.text[span.start : span.end])
            return await self._model.ainvoke(
                {"state": "\n\n".join(filter(None, parts)), "questions": questions},
                {"metadata": {"tenant": request.tenant}},
            )

        responses = await in_order(classify, spans, _WINDOWS_AT_ONCE)
        return {
            name: combine(
                question, spans, [_ours(question, r.answers.get(name)) for r in responses]
            )
            for name, question in request.questions.items()
        }


def _theirs(question: Question) -> decisions.Question:
    if isinstance(question, Choice):
        return decisions.Choice(
            instructions=question.text,
            criteria={option: question.descriptions.get(option) for option in question.options},
        )
    if isinstance(question, Score):
        return decisions.Score(instructions=question.text, criteria=[*question.levels])
    return decisions.Noul(instructions=question.text)


def _ours(question: Question, answer: decisions.Answer | None) -> Outcome:
    given: list[float | None] = []
    if isinstance(question, Choice):
        if isinstance(answer, decisions.ChoiceAnswer):
            given = [answer.probabilities.get(option) for option in question.options]
    elif isinstance(question, Score):
        if isinstance(answer, decisions.ScoreAnswer):
            given = [answer.probabilities.get(level) for level in range(len(question.levels))]
    elif isinstance(answer, decisions.NoulAnswer):
        given = [answer.noul, 1 - answer.noul]
    return from_shares(question, given)
