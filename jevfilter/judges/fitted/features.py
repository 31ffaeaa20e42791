"""A frozen encoder's view of a text: one vector for each window."""

from __future__ import annotations

import functools
import threading
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from jevfilter._util import cores
from jevfilter._util.concurrency import in_order
from jevfilter._util.sync import on_fork
from jevfilter.core.answers import Span
from jevfilter.core.errors import ConfigError, NotJudgedError, not_judged
from jevfilter.judges.checkpoint import Checkpoint
from jevfilter.judges.fitted.manifests import Source
from jevfilter.judges.local.networks import Network, load_states
from jevfilter.judges.local.passes import check_readable
from jevfilter.judges.tokens import Ids, PlainTokenizer
from jevfilter.text.windows import MIN_WINDOW_TOKENS, Window, cut

Vectors = NDArray[np.float32]

MAX_TOKENS = 512


@dataclass(frozen=True)
class Features:
    spans: Sequence[Span]
    vectors: Vectors


class Encoder:
    """An embedding model gives the mean of its tokens.

    An entailment model reads a statement after the text, and gives the mean of the text's tokens
    beside that of the statement's. The second is what it makes of the text, and the more telling.
    """

    def __init__(self, model: str, statement: str = "") -> None:
        checkpoint = Checkpoint(model)
        self._is_pair = checkpoint.entailment_index is not None
        name = (
            f"{checkpoint.source}@{checkpoint.revision}"
            if checkpoint.revision
            else str(checkpoint.file("").absolute())
        )
        self.source = Source(
            model=name, identity=checkpoint.identity, statement=statement if self._is_pair else ""
        )
        with _loading():
            self._network = _states(name, checkpoint.identity)
        self._tokenizer = PlainTokenizer(checkpoint.tokenizer_file())
        template = self._tokenizer.pair_template()
        self._before, self._after = template.before, template.after
        if self._is_pair:
            self._after = template.between + self._tokenizer.ids(statement) + template.after
        self._second_type = template.second_type if self._is_pair else 0

    @classmethod
    def of(cls, source: Source) -> Encoder:
        encoder = cls(source.model, source.statement)
        if encoder.source.identity != source.identity:
            raise ConfigError(f"{source.model} has changed since the file was fitted to it.")
        return encoder

    async def read_short(self, text: str) -> Features | None:
        """`None`, with no work, for a text that is unreadable or longer than one window."""
        try:
            ids, before, (window, *more) = await cores.offload(self._windows, text, "")
        except NotJudgedError:
            return None
        return (
            None
            if more
            else Features([window.span], (await cores.offload(self._vector, before, ids))[None])
        )

    async def read(self, text: str, context: str = "") -> Features:
        ids, before, windows = await cores.offload(self._windows, text, context)
        vectors = await in_order(
            lambda w: cores.offload(self._vector, before, ids[w.first : w.last]),
            windows,
            cores.usual() + 1,
        )
        return Features([window.span for window in windows], np.array(vectors))

    def _windows(self, text: str, context: str) -> tuple[list[int], Ids, list[Window]]:
        tokens, before = self._tokenizer.encode(text), self._before + self._tokenizer.ids(context)
        check_readable("text", text, tokens)
        room = MAX_TOKENS - len(before) - len(self._after)
        if room < min(MIN_WINDOW_TOKENS, len(tokens.ids)):
            message = (
                f"the context and the statement leave too few of {MAX_TOKENS} tokens for the text"
            )
            raise not_judged("too_long", message)
        return tokens.ids, before, cut(text, tokens.offsets, room)

    def _vector(self, before: Ids, window: Sequence[int]) -> Vectors:
        ids, first = [*before, *window, *self._after], len(before) + len(window)
        types = [0] * first + [self._second_type] * len(self._after)
        states = self._network({"ids": ids, "types": types})
        if self._is_pair:
            return np.concatenate([states[:first].mean(axis=0), states[first:].mean(axis=0)])
        return unit(states.mean(axis=0))


def unit(vector: Vectors) -> Vectors:
    return np.asarray(vector / np.linalg.norm(vector), np.float32)


@functools.cache
def _loading() -> threading.Lock:
    return threading.Lock()


on_fork(_loading.cache_clear)


@functools.cache
def _states(name: str, _identity: str) -> Network:
    return load_states(Checkpoint(name))
