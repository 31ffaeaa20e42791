"""Reads a guard model's verdict from the log-probabilities of its first token.

The prompt is the model's own chat template. It is sent as token ids, because the chat route would
obey control tokens in a text, and can neither start a reply for a guard nor name the tokens wanted.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from jevfilter.core.answers import Outcome, answer_from, strayed
from jevfilter.core.errors import ConfigError
from jevfilter.core.questions import Question, Request
from jevfilter.judges.canvas.compiler import Read
from jevfilter.judges.canvas.engine import Engine, Job
from jevfilter.judges.canvas.scoring import log_probability
from jevfilter.judges.canvas.template import Slot
from jevfilter.judges.canvas.vllm_server import ServerEngine
from jevfilter.judges.local.readers import Numbers, Plan, Probe, logits_for
from jevfilter.judges.served.control import control_spans
from jevfilter.judges.served.formats import Format
from jevfilter.judges.served.model import ServedModel
from jevfilter.judges.served.session import Excerpt, ServedReader
from jevfilter.judges.tokens import Ids
from jevfilter.text.strings import without_surrogates

_MARK = "JEVFILTERTEXT"
_TRIAL = "What is the capital of France?"
_LEAST_TRIAL_MASS = 0.5  # A guard puts nearly all of its probability on its verdicts.
_SLACK = 8
"""A window is tokenised anew inside the prompt, and may gain tokens at its edges."""


@dataclass(frozen=True)
class _Turn(Probe):
    context: str = field(default="", repr=False)


class GuardReader(ServedReader):
    def __init__(self, model: ServedModel, engine: Engine, form: Format, turn: str) -> None:
        """`turn` is the chat template around `_MARK`."""
        super().__init__(model)
        self._engine = engine
        self.trial = engine.served.probe
        self._labels = list(form.verdicts)
        self._verdicts = tuple(self.tokenizer.ids(word)[0] for word in form.verdicts.values())
        self._opening: Ids = ()
        # The words next to the text are tokenised with it, as they were in training.
        before, _, after = turn.partition(_MARK)
        start = max((end for _, end in control_spans(self.tokenizer, before)), default=0)
        end = min((at for at, _ in control_spans(self.tokenizer, after)), default=len(after))
        self._words = before[start:], after[:end]
        self._frame = self.tokenizer.template(before[:start]), self.tokenizer.template(after[end:])

    @classmethod
    async def connect(cls, model: ServedModel, form: Format) -> Self:
        marked, trial = [await _turn(model, content) for content in (_MARK, _TRIAL)]
        engine = await ServerEngine.connect(model.server, model.name, model.checkpoint.name)
        turn = engine.served.tokenizer.decode(marked)
        reader = cls(model, engine, form, turn)
        if turn.count(_MARK) != 1 or list(reader._prompt(_TRIAL)) != trial:
            raise ConfigError(f"the chat template of {model.name} cannot be reproduced here.")
        if engine.served.canvas_length is None and len(set(reader._verdicts)) == len(form.verdicts):
            for opening in form.openings:
                reader._opening = reader.tokenizer.ids(opening)
                if np.exp(await reader._read(_TRIAL, Job())).sum() >= _LEAST_TRIAL_MASS:
                    reader.origin = [turn, opening, reader._verdicts]
                    return reader
        raise ConfigError(
            f"{model.name} does not reply to a trial with one of {reader._labels}. Check format=. "
            "For an ordinary chat model, use vllm:URL?read=next-token."
        )

    def plan(self, question: Question, context: str) -> Plan:
        def interpret(results: Sequence[Numbers]) -> Outcome:
            mass = math.fsum(np.exp(results[0]))
            logits = logits_for(question, self._labels, results[0])
            return strayed(mass) or answer_from(question, logits, off_label=max(0, 1 - mass))

        context = f"{without_surrogates(context)}\n\n" if context.strip() else ""
        return Plan([_Turn(self._prompt(context), (), context=context)], interpret, reply=_SLACK)

    def run(self, probe: Probe, window: Sequence[int]) -> Numbers:
        raise NotImplementedError("the model is on a server")

    async def read(self, probe: Probe, window: Excerpt, request: Request) -> Numbers:
        assert isinstance(probe, _Turn)
        job = Job(tenant=request.tenant, lane=request.lane)
        return await self._read(probe.context + window.text, job)

    async def _read(self, text: str, job: Job) -> Numbers:
        read = Read(self._prompt(text), (), (Slot(0, (self._verdicts,)),))
        (row,) = await self._engine.run(read, job)
        return np.array([log_probability(row.get(token)) for token in self._verdicts])

    def _prompt(self, text: str) -> Ids:
        (before, after), (head, tail) = self._frame, self._words
        return (*before, *self.tokenizer.encode(head + text + tail).ids, *after, *self._opening)


async def _turn(model: ServedModel, content: str) -> Any:
    """The server's own tokens for a user's turn."""
    body = {"messages": [{"role": "user", "content": content}], "add_special_tokens": False}
    fix = "It must serve a guard model, with its chat template."
    reply = await model.trial("/tokenize", body, fix)
    return reply.get("tokens", []) if isinstance(reply, dict) else []
