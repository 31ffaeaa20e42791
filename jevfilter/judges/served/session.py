"""Lays a request out in windows as the local judge does, and has a server make each pass."""

import asyncio
import functools
import hashlib
import json
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NoReturn

from jevfilter._util.concurrency import in_order
from jevfilter._util.cores import if_long
from jevfilter._util.loops import PerLoop
from jevfilter.core.answers import JudgeInfo, NotJudged, Outcome
from jevfilter.core.errors import NotJudgedError
from jevfilter.core.questions import Request
from jevfilter.judges.canvas.agreement import PROBED
from jevfilter.judges.canvas.probe import variant
from jevfilter.judges.local.passes import Layout, Pass
from jevfilter.judges.local.readers import MAX_TOKENS, Numbers, Probe, Reader
from jevfilter.judges.served.model import ServedModel
from jevfilter.judges.startup import Session
from jevfilter.text.strings import without_surrogates

READING_VERSION = 1
"""Raise it whenever what is sent changes the numbers. It is in the fingerprint."""

_PASSES_AT_ONCE = 8  # For one request.


@dataclass(frozen=True, repr=False)
class Excerpt:
    """A window of a text, both ways."""

    ids: Sequence[int]
    text: str


class ServedReader(Reader):
    """A reader whose passes `read` sends to a server, in place of `run`."""

    origin: object = None
    """What it found out at the start that shapes the numbers."""

    trial = ""
    """Its answers to fixed texts, encoded. They stand for the weights and their precision."""

    def __init__(self, model: ServedModel) -> None:
        super().__init__(model.checkpoint, _no_network)
        self.model = model
        # RoBERTa's own limit is lower than its count of positions, which a server may be given.
        has_limit = "max_position_embeddings" in model.checkpoint.config
        self.max_tokens = min(self.max_tokens if has_limit else MAX_TOKENS, model.context_length)

    @abstractmethod
    async def read(self, probe: Probe, window: Excerpt, request: Request) -> Numbers:
        """Make one pass."""


def _no_network(_: object) -> NoReturn:
    raise NotImplementedError("the model is on a server")


class _Layout(Layout):
    def excerpt(self, step: Pass) -> Excerpt:
        tokens, text = self._tokens[step.reader], self._request.text
        start = tokens.offsets[step.first][0] if step.first else 0
        end = tokens.offsets[step.last - 1][1] if step.last < len(tokens.ids) else len(text)
        return Excerpt(tokens.ids[step.first : step.last], without_surrogates(text[start:end]))


class ServedSession(Session):
    def __init__(self, kind: str, reader: ServedReader, concurrency: int) -> None:
        self._reader = reader
        self._semaphore = PerLoop(functools.partial(asyncio.Semaphore, concurrency))
        # vLLM's own `system_fingerprint` is left out, since it differs between kinds of card.
        model = reader.model
        origin = [model.name, model.root, model.checkpoint.identity]
        origin += [str(reader.max_tokens), str(reader.origin), str(READING_VERSION)]
        usual = _fingerprint(kind, origin)
        other = variant(usual, reader.trial)
        self.info = JudgeInfo(
            fingerprint=_fingerprint(kind, [usual, other]) if other else usual,
            roles={PROBED: f"{usual}~{reader.trial}"},
            capacity=concurrency,
            details={"model": model.name, "runtime": "vLLM"},
        )

    async def answer(self, request: Request) -> Mapping[str, Outcome]:
        size = len(request.text) + len(request.context)
        size += sum(len(question.text) for question in request.questions.values())
        readers = dict.fromkeys(request.questions, self._reader)
        layout = await if_long(size, _Layout, request, readers)

        async def run(step: Pass) -> Numbers | NotJudged:
            try:
                async with self._semaphore.get():
                    return await self._reader.read(step.probe, layout.excerpt(step), request)
            except NotJudgedError as error:
                return error.outcome

        while passes := layout.pending():
            results = await in_order(run, passes, _PASSES_AT_ONCE)
            layout.record(dict(zip(passes, results, strict=True)))
        return layout.outcomes()


def _fingerprint(kind: str, origin: object) -> str:
    return f"{kind}-{hashlib.sha256(json.dumps(origin).encode()).hexdigest()[:16]}"
