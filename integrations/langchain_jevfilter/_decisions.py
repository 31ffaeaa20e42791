"""Any judge as one of LangChain's decision models."""

from typing import Any

from langchain_core import decisions
from langchain_core.runnables import ensure_config
from pydantic import Field

from jevfilter import Answer, Choice, NotJudged, NotJudgedError, Request, Score, YesNo
from jevfilter._util import sync
from jevfilter.core.questions import Question
from jevfilter.judges.resolve import resolve_judge
from jevfilter.pipeline.components import STRICT, JudgeField
from langchain_jevfilter._common import tenant_in
from langchain_jevfilter._content import text_only


class JevFilterDecisionModel(decisions.BaseDecisionModel):
    """Answers `Noul`, `Choice` and `Score` questions with a judge.

    The interface cannot say "not judged", so that raises `NotJudgedError`. A `confidence` is
    the probability of the likeliest label.
    """

    model_config = STRICT

    model: str = "jevfilter"
    judge: JudgeField = Field(default=None, validate_default=True)
    timeout: float | None = Field(default=None, gt=0)

    @property
    def _provider(self) -> str:
        return "jevfilter"

    def _classify(
        self, state: decisions.State, questions: dict[str, decisions.Question]
    ) -> decisions.ClassifierResponse:
        return sync.run(self._aclassify(state, questions))

    async def _aclassify(
        self, state: decisions.State, questions: dict[str, decisions.Question]
    ) -> decisions.ClassifierResponse:
        if not questions:
            raise ValueError("ask at least one question")
        text = text_only(state)
        # LangChain allows a choice of one, which needs no model.
        outcomes: dict[str, Answer | NotJudged] = {
            name: Answer(probabilities=dict.fromkeys(question.criteria, 1.0))
            for name, question in questions.items()
            if isinstance(question, decisions.Choice) and len(question.criteria) == 1
        }
        if asked := {n: _ours(q) for n, q in questions.items() if n not in outcomes}:
            tenant = tenant_in(ensure_config().get("metadata"))
            request = Request(text=text, questions=asked, tenant=tenant, timeout=self.timeout)
            outcomes |= (await resolve_judge(self.judge).aask(request)).answers
        answers = {name: _theirs(question, outcomes[name]) for name, question in questions.items()}
        return decisions.ClassifierResponse.model_validate(
            {"model": self.model, "answers": answers}
        )


def _ours(question: decisions.Question) -> Question:
    text = text_only(question.instructions)
    if isinstance(question, decisions.Choice):
        described = {k: text_only(v) for k, v in question.criteria.items() if v is not None}
        return Choice(text=text, options=tuple(question.criteria), descriptions=described)
    if isinstance(question, decisions.Score):
        return Score(text=text, levels=tuple(map(text_only, question.criteria)))
    if isinstance(question, decisions.Noul):
        criteria = question.criteria or decisions.NoulCriteria()
        for label, meaning in (("Yes", criteria.true), ("No", criteria.false)):
            if meaning is not None:
                text += f"\n{label} means: {text_only(meaning)}"
        return YesNo(text=text)
    raise ValueError(f"jevfilter reads only text, and cannot answer a {question.type!r} question")


def _theirs(question: decisions.Question, outcome: Answer | NotJudged) -> dict[str, Any]:
    if isinstance(outcome, NotJudged):
        raise NotJudgedError(outcome)
    if isinstance(question, decisions.Noul):
        return {"type": "noul", "noul": outcome.probability("yes")}
    answer = {"type": question.type, "confidence": outcome.confidence}
    if isinstance(question, decisions.Score):
        return answer | {
            "score": outcome.score,
            "legend": dict(enumerate(question.criteria)),
            "probabilities": dict(enumerate(outcome.probabilities.values())),
        }
    return answer | {"choice": outcome.label, "probabilities": dict(outcome.probabilities)}
