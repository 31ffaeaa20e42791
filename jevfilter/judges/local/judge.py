"""The embedded judge: pretrained models on this machine's CPU."""

from __future__ import annotations

import asyncio
import functools
import hashlib
import json
import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from typing import Literal, Self, cast
from urllib.parse import parse_qsl, urlencode

from jevfilter._concurrency import in_order
from jevfilter._sync import on_fork
from jevfilter.answers import Outcome
from jevfilter.errors import ConfigError, MissingExtraError
from jevfilter.judges.base import Judge, JudgeInfo
from jevfilter.judges.checkpoint import Checkpoint
from jevfilter.judges.local.graphs import GRAPH_VERSION
from jevfilter.judges.local.models import DEFAULTS, Role, assign_roles, loaded, role_of
from jevfilter.judges.local.passes import Layout
from jevfilter.questions import Request

READING_VERSION = 1
"""Raise it whenever prompts, routing or windows change the numbers. It is in the fingerprint."""

Precision = Literal["int8", "float32"]

_EXTRA = ("huggingface_hub", "ml_dtypes", "onnx", "onnxruntime", "safetensors", "tokenizers")
_MAX_DEFAULT_THREADS = 8
_INLINE_CHARACTERS = 2000  # Less than a millisecond of tokenising: not worth a change of thread.


@functools.cache
def _workers(count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count, thread_name_prefix="jevfilter-model")


on_fork(_workers.cache_clear)


@functools.cache
def _has_extra() -> bool:
    return all(map(find_spec, _EXTRA))


class LocalJudge(Judge):
    """Runs pretrained models on the CPU. Each is downloaded when a question first needs it.

    Args:
        models: Hugging Face names, each with an optional `@revision`, or folders. A reranker
            replaces the default for relevance, and an entailment model those for statements
            and topics. A language model answers all that no other named model does.
        precision: `int8` is faster and smaller. `float32` gives the model's exact numbers.
        threads: Sequences to run at once. By default one for each core, up to 8.
    """

    def __init__(
        self,
        *models: str | os.PathLike[str],
        precision: Precision = "int8",
        threads: int | None = None,
    ) -> None:
        if precision not in {"int8", "float32"}:
            raise ConfigError(f"precision: must be 'int8' or 'float32', not {precision!r}.")
        if threads is not None and threads < 1:
            raise ConfigError("threads: must be a whole number, at least 1.")
        if not _has_extra():
            raise MissingExtraError("The local judge", "local")
        self._models = [os.fspath(model) for model in models]
        self._precision = precision
        self._given_threads = threads
        self._threads = threads or min(_cores(), _MAX_DEFAULT_THREADS)
        self._named: dict[Role, Checkpoint] = {}
        self._info: JudgeInfo | None = None

    @classmethod
    def from_name(cls, name: str) -> Self:
        """Read `local[:MODEL[,MODEL]][?precision=float32&threads=4]`."""
        head, _, query = name.partition("?")
        kind, colon, models = head.partition(":")
        names = [model.strip() for model in models.split(",")] if colon else []
        options = dict(parse_qsl(query, keep_blank_values=True))
        precision, threads = options.pop("precision", "int8"), options.pop("threads", None)
        if kind != "local" or options or not all(names):
            raise ConfigError(
                "write the local judge as local[:MODEL[,MODEL]][?precision=float32&threads=4]."
            )
        count = None if threads is None else int(threads) if threads.isdecimal() else 0
        return cls(*names, precision=cast(Precision, precision), threads=count)

    @property
    def name(self) -> str:
        options = {"precision": self._precision, "threads": self._given_threads}
        query = urlencode({k: v for k, v in options.items() if v not in {None, "int8"}})
        return f"local:{','.join(self._models)}".rstrip(":") + (query and f"?{query}")

    async def adescribe(self) -> JudgeInfo:
        if self._info is None:
            # Finding named models may take a download, or hashing a folder.
            self._info = await asyncio.to_thread(self._survey) if self._models else self._survey()
        return self._info

    async def prepare(self, request: Request) -> None:
        for role in set(map(role_of, request.questions.values())):
            identity = self._identity(role)
            if (identity, self._precision) not in loaded.readers:
                await asyncio.to_thread(
                    loaded.load, identity, self._named.get(role), self._precision
                )

    async def answer(self, request: Request) -> Mapping[str, Outcome]:
        readers = {
            name: loaded.readers[self._identity(role_of(question)), self._precision]
            for name, question in request.questions.items()
        }
        offload = functools.partial(
            asyncio.get_running_loop().run_in_executor, _workers(self._threads)
        )
        size = len(request.text) + len(request.context)
        if size + sum(len(q.text) for q in request.questions.values()) < _INLINE_CHARACTERS:
            layout = Layout(request, readers)
        else:
            layout = await offload(Layout, request, readers)
        # A request queues only a few passes at a time. A long text therefore takes turns with
        # short ones, and stops soon after it is cancelled.
        while passes := layout.pending():
            results = await in_order(lambda p: offload(layout.run, p), passes, self._threads + 1)
            layout.record(dict(zip(passes, results, strict=True)))
        return layout.outcomes()

    def _identity(self, role: Role) -> str:
        return self._named[role].identity if role in self._named else DEFAULTS[role]

    def _survey(self) -> JudgeInfo:
        self._named = assign_roles(self._models)
        origin = [*map(self._identity, DEFAULTS), self._precision, GRAPH_VERSION, READING_VERSION]
        digest = hashlib.sha256(json.dumps(origin).encode()).hexdigest()[:16]
        return JudgeInfo(fingerprint=f"local-{digest}", capacity=2 * self._threads)


def _cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
