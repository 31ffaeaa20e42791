"""The embedded judge: pretrained models on this machine's CPU."""

import asyncio
import functools
import hashlib
import json
import os
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Literal, Self

from pydantic import Field

from jevfilter._util.concurrency import in_order
from jevfilter._util.cores import if_long, offload, usual
from jevfilter._util.model import Model
from jevfilter.core.answers import JudgeInfo, Outcome
from jevfilter.core.errors import ConfigError, require_extra
from jevfilter.core.names import check_known, join_name, split_name, validated
from jevfilter.core.questions import Question, Request, YesNo
from jevfilter.judges.base import Judge
from jevfilter.judges.checkpoint import Checkpoint
from jevfilter.judges.local.graphs import GRAPH_VERSION
from jevfilter.judges.local.head_models import HEADS_VERSION
from jevfilter.judges.local.models import (
    DEFAULTS,
    MULTILINGUAL_ENTAILMENT,
    SEARCH_MODELS,
    Reading,
    assign_roles,
    loaded,
)
from jevfilter.judges.local.passes import Layout
from jevfilter.judges.roles import Role, role_of

if TYPE_CHECKING:
    from jevfilter.judges.local.moderation import Moderation

READING_VERSION = 1
"""Raise it whenever prompts, routing or windows change the numbers. It is in the fingerprint."""

Precision = Literal["int8", "float32"]
Read = Literal["next-token", "likelihood"]

EXTRA = ("huggingface_hub", "ml_dtypes", "onnx", "onnxruntime", "safetensors", "tokenizers")
_MODERATION: set[Role] = {"heads", "rules"}


class _Options(Model):
    precision: Precision = "int8"
    read: Read = "next-token"
    threads: int | None = Field(default=None, ge=1)
    commercial: bool = False


class LocalJudge(Judge):
    """Runs pretrained models on the CPU. Each is downloaded when a question first needs it.

    Args:
        models: Hugging Face names, each with an optional `@revision`, or folders. A reranker
            replaces the default for relevance, and an entailment model those for statements
            and topics. A language model answers all that no other named model does.
        precision: `int8` is faster and smaller. `float32` gives the model's exact numbers.
        threads: Sequences to run at once. By default one for each core, up to 8.
        read: How a language model's label is scored. `next-token` follows it until no other
            label starts the same, and `likelihood` follows it to its end.
        commercial: Moderate without the DeBERTa models, whose training data was in part under
            non-commercial licences.
    """

    _kind = "local"

    def __init__(
        self,
        *models: str | os.PathLike[str],
        precision: Precision = "int8",
        threads: int | None = None,
        read: Read = "next-token",
        commercial: bool = False,
    ) -> None:
        self._options = options = validated(_Options, locals())
        require_extra("The local judge", "local", *EXTRA)
        self._models = [os.fspath(model) for model in models]
        self._how = Reading(precision, read)
        self._threads = options.threads or usual()
        self._named: dict[Role, Checkpoint] = {}
        self._info: JudgeInfo | None = None

    @classmethod
    def _from_name(cls, name: str) -> Self:
        """Read `local[:MODEL[,MODEL]][?precision=float32&threads=4]`."""
        models, options = split_name(name)
        names = [model.strip() for model in models.split(",")] if ":" in name.split("?")[0] else []
        if not all(names):
            raise ConfigError(f"write {cls._kind}:MODEL, with a Hugging Face name or a folder.")
        check_known(options, _Options.model_fields)
        return cls(*names, **options)

    @property
    def name(self) -> str:
        head = f"{self._kind}:{','.join(self._models)}".rstrip(":")
        return join_name(head, self._options.model_dump(exclude_defaults=True))

    async def adescribe(self) -> JudgeInfo:
        if self._info is None:
            # Finding named models may take a download, or hashing a folder.
            self._info = await asyncio.to_thread(self._inspect) if self._models else self._inspect()
        return self._info

    async def prepare(self, request: Request) -> None:
        if own := _for_moderation(request):
            await self._moderation().prepare(request, own)
        for role in set(map(_model_role, request.questions.values())) - _MODERATION:
            identity, how = self._reader_key(role)
            await loaded.reader(identity, self._named.get(role), how)

    async def answer(self, request: Request) -> Mapping[str, Outcome]:
        if not (own := _for_moderation(request)):
            return await self._read(request)
        outcomes = await self._moderation().answer(request, own)
        if rest := {name: q for name, q in request.questions.items() if name not in own}:
            outcomes |= await self._read(request.model_copy(update={"questions": rest}))
        return outcomes

    def _moderation(self) -> "Moderation":
        from jevfilter.judges.local.moderation import Moderation

        return Moderation(self._how.precision, self._threads, self._options.commercial)

    async def _read(self, request: Request) -> dict[str, Outcome]:
        readers = {
            name: loaded.readers[self._reader_key(_model_role(question))]
            for name, question in request.questions.items()
        }
        on_a_core = functools.partial(offload, count=self._threads)
        size = len(request.text) + len(request.context)
        size += sum(len(question.text) for question in request.questions.values())
        layout = await if_long(size, Layout, request, readers)
        # A request queues only a few passes at a time. A long text therefore takes turns with
        # short ones, and stops soon after it is cancelled.
        while passes := layout.pending():
            results = await in_order(lambda p: on_a_core(layout.run, p), passes, self._threads + 1)
            layout.record(dict(zip(passes, results, strict=True)))
        return layout.outcomes()

    def _reader_key(self, role: Role) -> tuple[str, Reading]:
        if role == "multilingual_support":
            return MULTILINGUAL_ENTAILMENT, self._how
        if role not in SEARCH_MODELS:
            return self._identity(role), self._how
        if "relevance" in self._named:
            raise ConfigError(f"a judge with a reranker of its own has no role {role!r}.")
        return SEARCH_MODELS[role], self._how._replace(read=role)

    def _identity(self, role: Role) -> str:
        return self._named[role].identity if role in self._named else DEFAULTS[role]

    def _inspect(self) -> JudgeInfo:
        self._named = assign_roles(self._models)
        whole = self._fingerprint(DEFAULTS)
        roles: dict[str, str] = {
            role: own for role in DEFAULTS if (own := self._fingerprint([role])) != whole
        }
        if "relevance" not in self._named:
            roles["search"] = search = self._fingerprint(["relevance"])
            for role in ("multilingual", "similarity"):
                roles[role] = f"{role}-{_digest([search, SEARCH_MODELS[role]])}"
        origin = [HEADS_VERSION, self._how.precision, GRAPH_VERSION, self._options.commercial]
        roles["support"] = support = self._fingerprint(["statements"])
        if "statements" not in self._named:
            other = _digest([support, MULTILINGUAL_ENTAILMENT])
            roles["multilingual_support"] = f"multilingual-{other}"
            roles["heads"] = f"heads-{_digest(origin)}"
            if not self._options.commercial:
                roles["rules"] = f"rules-{_digest(origin)}"
        return JudgeInfo(fingerprint=whole, capacity=2 * self._threads, roles=roles)

    def _fingerprint(self, roles: Collection[Role]) -> str:
        """Cover the models of these roles. A model that is named for another changes nothing."""
        models = [self._identity(role) if role in roles else DEFAULTS[role] for role in DEFAULTS]
        origin = [*models, self._how.precision, GRAPH_VERSION, READING_VERSION]
        if self._how.read != "next-token":
            origin.append(self._how.read)
        if self._options.commercial and len(roles) > 1:  # No one of these roles depends on it.
            origin.append("commercial")
        return f"{self._kind}-{_digest(origin)}"


def _model_role(question: Question) -> Role:
    """The role `support` only says that a claim is best read alone, with its own evidence."""
    role = role_of(question)
    return "statements" if role == "support" else role


def _for_moderation(request: Request) -> dict[str, YesNo]:
    questions = request.questions.items()
    return {n: q for n, q in questions if isinstance(q, YesNo) and role_of(q) in _MODERATION}


def _digest(origin: object) -> str:
    return hashlib.sha256(json.dumps(origin).encode()).hexdigest()[:16]
