"""The judges for small models with one job, on a vLLM server. Their names and options."""

from __future__ import annotations

import os
from abc import abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar, Self

from pydantic import Field

from jevfilter._util.model import Model
from jevfilter._util.problems import suggestion
from jevfilter.core.errors import ConfigError, require_extra
from jevfilter.core.names import check_known, join_name, split_name, validated
from jevfilter.core.questions import Question, Request, YesNo
from jevfilter.judges.http import Server
from jevfilter.judges.local.classifier import check_labels
from jevfilter.judges.served.formats import FORMATS
from jevfilter.judges.served.model import ServedModel
from jevfilter.judges.startup import Session, StartingJudge

if TYPE_CHECKING:
    from jevfilter.judges.served.session import ServedReader

_KEY = "VLLM_API_KEY"
_EXTRA = ("aiohttp", "huggingface_hub", "numpy", "tokenizers")


class _Options(Model):
    model: str | None = None
    tokenizer: str | None = None
    concurrency: int = Field(default=64, ge=1, le=4096)
    retries: int = Field(default=2, ge=0, le=10)


class _GuardOptions(_Options):
    format: str = ""


class _ServedJudge(StartingJudge):
    _kind: ClassVar[str]
    _known_options: ClassVar[type[_Options]] = _Options

    def __init__(self, url: str, **options: Any) -> None:
        super().__init__()
        require_extra(f"The {self._kind} judge", "vllm-client", *_EXTRA)
        check_known(options, self._known_options.model_fields)
        if "://" not in url:
            raise ConfigError(f"write {self._kind}:URL, with the address of `vllm serve`.")
        self._options = validated(self._known_options, options)
        self._server = Server(
            url, api_key=os.environ.get(_KEY), key_variable=_KEY, retries=self._options.retries
        )

    @classmethod
    def _from_name(cls, name: str) -> Self:
        url, options = split_name(name)
        check_known(options, cls._known_options.model_fields)
        return cls(url, **options)

    @property
    def name(self) -> str:
        head = f"{self._kind}:{self._server.name}"
        return join_name(head, self._options.model_dump(exclude_defaults=True))

    async def prepare(self, request: Request) -> None:
        await self.adescribe()
        for question in request.questions.values():
            self._check(question)

    async def _start(self) -> Session:
        from jevfilter.judges.served.session import ServedSession

        options = self._options
        model = await ServedModel.find(self._server, options.model, options.tokenizer)
        return ServedSession(self._kind, await self._reader(model), options.concurrency)

    @abstractmethod
    def _check(self, question: Question) -> None:
        """Raise `ConfigError` for a question that this model cannot answer."""

    @abstractmethod
    async def _reader(self, model: ServedModel) -> ServedReader:
        """Check that the model is of the right kind."""


class ServedReranker(_ServedJudge):
    """Answers only whether a text is relevant to a query."""

    _kind = "vllm-reranker"

    def _check(self, question: Question) -> None:
        if not isinstance(question, YesNo) or question.search_query is None:
            raise ConfigError(
                f"{self.name} answers no questions, and only rates relevance to a query. "
                "Use it for a filter's rule that has `reranker = true`."
            )
        if question.role not in {None, "search"}:
            raise ConfigError(f"{self.name} has no role {question.role!r}.")

    async def _reader(self, model: ServedModel) -> ServedReader:
        from jevfilter.judges.served.pooling import RerankerReader

        return await RerankerReader.connect(model)


class ServedClassifier(_ServedJudge):
    """Answers any choice among the model's labels. The question's own words are not read."""

    _kind = "vllm-classifier"
    _labels: list[str] | None = None

    def _check(self, question: Question) -> None:
        if self._labels:  # They are unknown until the server has been reached.
            check_labels(self.name, self._labels, question)

    async def _reader(self, model: ServedModel) -> ServedReader:
        from jevfilter.judges.served.pooling import ClassifierReader

        reader = await ClassifierReader.connect(model)
        self._labels = model.checkpoint.labels
        return reader


class ServedGuard(_ServedJudge):
    """Answers any choice among a guard model's verdicts, such as `safe` and `unsafe`."""

    _kind = "vllm-guard"
    _known_options = _GuardOptions

    def __init__(self, url: str, **options: Any) -> None:
        super().__init__(url, **options)
        if (name := options.get("format", "")) not in FORMATS:
            raise ConfigError(f"add format= to {self._kind}:URL. {suggestion(name, FORMATS)}")
        self._format = FORMATS[name]

    def _check(self, question: Question) -> None:
        check_labels(self.name, list(self._format.verdicts), question)

    async def _reader(self, model: ServedModel) -> ServedReader:
        from jevfilter.judges.served.guard import GuardReader

        return await GuardReader.connect(model, self._format)
