"""The embedded judge: pretrained models on this machine's CPU."""

from __future__ import annotations

import asyncio
import functools
import hashlib
import json
import os
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Literal, Self, cast
from urllib.parse import parse_qsl, urlencode

from jevfilter._util.concurrency import in_order
from jevfilter.core.answers import Outcome
from jevfilter.core.errors import ConfigError, MissingExtraError
from jevfilter.core.questions import Request
from jevfilter.judges.base import Judge, JudgeInfo
from jevfilter.judges.checkpoint import Checkpoint
from jevfilter.judges.local.graphs import GRAPH_VERSION
from jevfilter.judges.local.models import DEFAULTS, Reading, Role, assign_roles, loaded, role_of
from jevfilter.judges.local.passes import Layout
from jevfilter.judges.local.threads import offload, usual

READING_VERSION = 1
"""Raise it whenever prompts, routing or windows change the numbers. It is in the fingerprint."""

Precision = Literal["int8", "float32"]
Read = Literal["next-token", "likelihood"]

EXTRA = ("huggingface_hub", "ml_dtypes", "onnx", "onnxruntime", "safetensors", "tokenizers")
_INLINE_CHARACTERS = 2000  # Less than a millisecond of tokenising: not worth a change of thread.


@functools.cache
def _has_extra() -> bool:
    return all(map(find_spec, EXTRA))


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
    """

    def __init__(
        self,
        *models: str | os.PathLike[str],
        precision: Precision = "int8",
        threads: int | None = None,
        read: Read = "next-token",
    ) -> None:
        if read not in {"next-token", "likelihood"}:
            raise ConfigError(f"read: must be 'next-token' or 'likelihood', not {read!r}.")
        if precision not in {"int8", "float32"}:
            raise ConfigError(f"precision: must be 'int8' or 'float32', not {precision!r}.")
        if threads is not None and threads < 1:
            raise ConfigError("threads: must be a whole number, at least 1.")
        if not _has_extra():
            raise MissingExtraError("The local judge", "local")
        self._models = [os.fspath(model) for model in models]
        self._how = Reading(precision, read)
        self._given_threads = threads
        self._threads = threads or usual()
        self._named: dict[Role, Checkpoint] = {}
        self._info: JudgeInfo | None = None

    @classmethod
    def _from_name(cls, name: str) -> Self:
        """Read `local[:MODEL[,MODEL]][?precision=float32&threads=4]`."""
        head, _, query = name.partition("?")
        kind, colon, models = head.partition(":")
        names = [model.strip() for model in models.split(",")] if colon else []
        options = dict(parse_qsl(query, keep_blank_values=True))
        precision, threads = options.pop("precision", "int8"), options.pop("threads", None)
        read = cast(Read, options.pop("read", "next-token"))
        if kind != "local" or options or not all(names):
            raise ConfigError(
                "write the local judge as local[:MODEL[,MODEL]][?precision=float32&threads=4]."
            )
        count = None if threads is None else int(threads) if threads.isdecimal() else 0
        return cls(*names, precision=cast(Precision, precision), threads=count, read=read)

    @property
    def name(self) -> str:
        options = self._how._asdict() | {"threads": self._given_threads}
        query = urlencode(
            {k: v for k, v in options.items() if v not in {None, "int8", "next-token"}}
        )
        return f"local:{','.join(self._models)}".rstrip(":") + (query and f"?{query}")

    async def adescribe(self) -> JudgeInfo:
        if self._info is None:
            # Finding named models may take a download, or hashing a folder.
            self._info = await asyncio.to_thread(self._inspect) if self._models else self._inspect()
        return self._info

    async def prepare(self, request: Request) -> None:
        for role in set(map(role_of, request.questions.values())):
            identity = self._identity(role)
            if (identity, self._how) not in loaded.readers:
                await asyncio.to_thread(loaded.load, identity, self._named.get(role), self._how)

    async def answer(self, request: Request) -> Mapping[str, Outcome]:
        readers = {
            name: loaded.readers[self._identity(role_of(question)), self._how]
            for name, question in request.questions.items()
        }
        on_a_core = functools.partial(offload, count=self._threads)
        size = len(request.text) + len(request.context)
        if size + sum(len(q.text) for q in request.questions.values()) < _INLINE_CHARACTERS:
            layout = Layout(request, readers)
        else:
            layout = await on_a_core(Layout, request, readers)
        # A request queues only a few passes at a time. A long text therefore takes turns with
        # short ones, and stops soon after it is cancelled.
        while passes := layout.pending():
            results = await in_order(lambda p: on_a_core(layout.run, p), passes, self._threads + 1)
            layout.record(dict(zip(passes, results, strict=True)))
        return layout.outcomes()

    def _identity(self, role: Role) -> str:
        return self._named[role].identity if role in self._named else DEFAULTS[role]

    def _inspect(self) -> JudgeInfo:
        self._named = assign_roles(self._models)
        origin = [
            *map(self._identity, DEFAULTS),
            self._how.precision,
            GRAPH_VERSION,
            READING_VERSION,
        ]
        origin += [self._how.read] * (self._how.read != "next-token")
        digest = hashlib.sha256(json.dumps(origin).encode()).hexdigest()[:16]
        return JudgeInfo(fingerprint=f"local-{digest}", capacity=2 * self._threads)
