"""A judge that reads a Hugging Face sequence classifier's own labels."""

from jevfilter._util.problems import suggestion
from jevfilter.core.answers import JudgeInfo
from jevfilter.core.errors import ConfigError
from jevfilter.core.questions import OTHER, Choice, Question, Request
from jevfilter.judges.checkpoint import Checkpoint
from jevfilter.judges.local.judge import LocalJudge
from jevfilter.judges.local.models import DEFAULTS


class ClassifierJudge(LocalJudge):
    """Answers any choice among the model's labels. The question's own words are not read."""

    _kind = "classifier"

    def _inspect(self) -> JudgeInfo:
        if len(self._models) != 1:
            raise ConfigError("write classifier:MODEL, with one Hugging Face name or folder.")
        self._model = model = Checkpoint(self._models[0])
        if model.kind == "language" or model.config.get("problem_type") == "regression":
            raise ConfigError(f"{model.name} is not a sequence classifier.")
        self._named, self._how = dict.fromkeys(DEFAULTS, model), self._how._replace(read="labels")
        return JudgeInfo(fingerprint=self._fingerprint(DEFAULTS), capacity=2 * self._threads)

    async def prepare(self, request: Request) -> None:
        await self.adescribe()
        for question in request.questions.values():
            check_labels(self._model.name, self._model.labels, question)
        await super().prepare(request)


def check_labels(name: str, labels: list[str], question: Question) -> None:
    """Refuse all but a choice among a model's own labels."""
    if not isinstance(question, Choice):
        raise ConfigError(f"{name} answers no questions. Set `labels` to some of {labels}.")
    known = {OTHER, *map(str.casefold, labels)}
    for label in question.options:
        if label.casefold() not in known:
            raise ConfigError(f"{name} has no label {label!r}. {suggestion(label, labels)}")
