"""Lays a window out for an encoder with heads. Fitting and judging share it."""

from collections.abc import Sequence
from dataclasses import dataclass

from jevfilter.judges.local.head_models import CONTEXT_TOKENS
from jevfilter.judges.tokens import Ids, PlainTokenizer, Tokens
from jevfilter.text.windows import Window, segments_in


@dataclass(frozen=True)
class HeadInput:
    ids: Sequence[int]
    segments: Sequence[Window]
    """The heads read each one's mean state. `first` and `last` point into `ids`."""
    tail: int
    """Beside it they read the mean from here on, which stands for the whole window."""


class Framer:
    def __init__(self, tokenizer: PlainTokenizer, statement: str) -> None:
        self.tokenizer = tokenizer
        self._template = template = tokenizer.pair_template()
        self._after: Ids = template.after
        if statement:
            self._after = template.between + tokenizer.ids(statement) + template.after

    def frame(self, text: str, tokens: Tokens, window: Window, context: str = "") -> HeadInput:
        before = self._template.before
        if context:
            before += self.tokenizer.ids(context)[-CONTEXT_TOKENS:] + self._template.between
        shift = len(before) - window.first
        segments = [
            Window(one.first + shift, one.last + shift, one.span)
            for one in segments_in(text, tokens.offsets, window)
        ]
        ids = [*before, *tokens.ids[window.first : window.last]]
        return HeadInput([*ids, *self._after], segments, len(ids))
