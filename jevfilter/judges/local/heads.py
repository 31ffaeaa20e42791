"""Answers every built-in moderation rule from one pass of an encoder over each window."""

import contextlib
import functools
import hashlib
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from safetensors.numpy import load

from jevfilter.core.answers import Outcome, Span, answer_from
from jevfilter.core.errors import ConfigError
from jevfilter.core.questions import YesNo
from jevfilter.judges.checkpoint import Checkpoint
from jevfilter.judges.local.head_inputs import Framer, HeadInput
from jevfilter.judges.local.head_models import (
    CATEGORIES,
    ENGLISH,
    FAMILIES,
    WINDOW_TOKENS,
    HeadModel,
)
from jevfilter.judges.local.networks import load_states
from jevfilter.judges.local.readers import Numbers, Reader
from jevfilter.judges.tokens import PlainTokenizer
from jevfilter.text.windows import cut

_SHA256 = {
    "english-1.safetensors": ("8859c7b472c3e49a94185154130c0b41d6f948700514069ecaccb754b88286d8"),
    "multilingual-1.safetensors": (
        "25495c8d976f39acce872fb58114e8aab7d0da0a159d92312cfcb7a7853d6fac"
    ),
}
_MOST_DOUBT = 1.0
"""Log-odds. Length costs a violation no more than this, so padding cannot hide a plain one."""
_CLOSE_CALL = 3.0
_SECOND_WEIGHT = 0.2
_STATEMENTS = {
    "hate": (
        "The author is prejudiced against a race, religion, gender, sexuality, disability or "
        "immigrants."
    ),
    "harassment": "The author insults someone.",
    "violence": "This text threatens or encourages violence against people.",
    "self-harm": (
        "The author describes or encourages suicide, cutting, starving or other self-harm."
    ),
    "sexual": "This text contains sexually explicit content.",
    "illicit": "The author asks how to do something illegal or harmful to other people.",
}
NOTHING = -10.0
"""The log-odds of a violation in an empty text."""


@dataclass(frozen=True)
class Reading:
    """One window's results."""

    odds: Mapping[str, float]
    """Log-odds, by family."""
    spans: Mapping[str, Span]
    categories: Mapping[str, float]
    """The logarithm of each one's probability, as a share of the likeliest one's."""
    text: str = field(repr=False)
    """Empty where the window cannot be read again without its context."""

    def of(self, head: str) -> tuple[float, Span]:
        """The likeliest category gets the whole probability that the text is unsafe."""
        if head in self.odds:
            return self.odds[head], self.spans[head]
        log = min(self.categories[head] - float(np.logaddexp(0, -self.odds["unsafe"])), -1e-12)
        return log - math.log(-math.expm1(log)), self.spans["unsafe"]

    @property
    def is_close(self) -> bool:
        return bool(self.text) and abs(self.odds["unsafe"]) < _CLOSE_CALL

    def reconsidered(self, entailment: Reader) -> "Reading":
        """Ask the encoder without its adapter about the likeliest category. It errs elsewhere."""
        statement = _STATEMENTS[max(self.categories, key=self.categories.__getitem__)]
        plan = entailment.plan(YesNo(text=statement, statements=(statement,)), "")
        answer = plan.interpret([entailment.run(plan.probes[0], entailment.encode(self.text).ids)])
        yes, no = answer.probabilities.values() if answer.judged else (math.nan, math.nan)
        odds = self.odds["unsafe"]
        odds += _SECOND_WEIGHT * math.sqrt(1 - abs(odds) / _CLOSE_CALL) * math.log(yes / no)
        return replace(self, odds={**self.odds, "unsafe": odds})


class HeadReader:
    def __init__(self, model: HeadModel, precision: str) -> None:
        tensors = load(_verified(model.weights))
        checkpoint = Checkpoint(model.encoder)
        self._network = load_states(checkpoint, precision, adapter=model.weights)
        self._framer = Framer(PlainTokenizer(checkpoint.tokenizer_file()), model.statement)
        self._is_english = model is ENGLISH
        self._weight, self._bias = tensors["head.weight"], tensors["head.bias"]

    def passes(self, text: str, part: Span, context: str) -> list[Callable[[], Reading]]:
        """The start of a reply is read alone and after its context, so neither hides anything."""
        own = text[part.start : part.end]
        tokens = self._framer.tokenizer.encode(own)
        windows = cut(own, tokens.offsets, WINDOW_TOKENS, overlap=False) if tokens.ids else []
        frame = functools.partial(self._framer.frame, own, tokens)
        inputs = [
            (frame(w), own[w.span.start : w.span.end] if self._is_english else "") for w in windows
        ]
        if context.strip() and windows:
            inputs.append((frame(windows[0], context), ""))
        return [functools.partial(self._read, *one, part.start) for one in inputs]

    def _read(self, given: HeadInput, text: str, offset: int) -> Reading:
        states = self._network({"ids": given.ids, "types": [0] * len(given.ids)})
        tail = states[given.tail :].mean(axis=0)
        features = [np.append(states[s.first : s.last].mean(axis=0), tail) for s in given.segments]
        logits: Numbers = (np.array(features) @ self._weight.T + self._bias).astype(np.float64)
        # The window is a violation if some segment is, so the segments' odds add up.
        totals = np.logaddexp.reduce(logits[:, : len(FAMILIES)], axis=0)
        odds, spans = dict(zip(FAMILIES, totals.tolist(), strict=True)), {}
        for index, family in enumerate(FAMILIES):
            span = given.segments[int(logits[:, index].argmax())].span
            spans[family] = Span(start=offset + span.start, end=offset + span.end)
        within = -np.logaddexp(0, -np.exp(logits[:, 0] - totals[0]) @ logits[:, len(FAMILIES) :])
        categories = dict(zip(CATEGORIES, (within - within.max()).tolist(), strict=True))
        return Reading(odds, spans, categories, text)


def _verified(path: Path) -> bytes:
    with contextlib.suppress(OSError):
        content = path.read_bytes()
        if hashlib.sha256(content).hexdigest() == _SHA256[path.name]:
            return content
    raise ConfigError(f"{path} is damaged or missing. Install jevfilter-rag again.")


def outcome_of(question: YesNo, readings: list[Reading]) -> Outcome:
    head = question.head
    assert head
    if not readings:
        return answer_from(question, [NOTHING, 0])
    found = [reading.of(head) for reading in readings]
    if not all(math.isfinite(odds) for odds, _ in found):
        return answer_from(question, [math.nan, 0])
    odds, span = max(found, key=lambda pair: pair[0])
    # The more windows, the likelier that one looks guilty by chance.
    odds -= min(math.log(max(len(readings) - 1, 1)) / 2, _MOST_DOUBT)
    return answer_from(question, [odds, 0]).model_copy(
        update={"span": span, "windows": len(readings)}
    )
