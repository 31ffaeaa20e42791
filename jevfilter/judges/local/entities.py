"""Finds people's names with a named-entity model, in this process."""

import re
from collections.abc import Iterator

import numpy as np

from jevfilter.core.answers import Span
from jevfilter.judges.checkpoint import Checkpoint
from jevfilter.judges.local.graphs.weights import Weights
from jevfilter.judges.local.networks import load_states
from jevfilter.judges.tokens import PlainTokenizer
from jevfilter.text.windows import cut
from jevfilter.text.words import english_words, is_foreign

MODEL = "dslim/bert-base-NER@d1a3e8f13f8c3566299d95fcfc9a8d2382a9affc"

_WINDOW_TOKENS = 200
_WORD = re.compile(r"[^\W\d_]+(?:['’-][^\W\d_]{2,})*")
_BETWEEN_NAMES = re.compile(r"\.? ?(?:\w\.? )?")
_INTRODUCED = re.compile(
    r"\b(?i:my name is|name ?:|call me|dear|(?:thanks|regards|cheers|sincerely),)\s{1,8}"
    r"([A-Z][^\W\d_]+(?: [A-Z][^\W\d_]+)?)"
)
_ORDINARY_WORDS = 50_000


class Names:
    def __init__(self) -> None:
        checkpoint = Checkpoint(MODEL)
        self._network = load_states(checkpoint)
        self._tokenizer = PlainTokenizer(checkpoint.tokenizer_file())
        weights = Weights(checkpoint.weight_files)
        self._weight, self._bias = weights["classifier.weight"], weights["classifier.bias"]
        self._is_person = np.array([label.endswith("PER") for label in checkpoint.labels])

    def find(self, text: str) -> list[Span]:
        """A word is part of a name if its first token is. Neighbouring words make one name."""
        cased = self._with_capitals(text)
        starts = set(self._starts(cased))
        for match in _INTRODUCED.finditer(cased):  # With so little around it, the model misses it.
            words = _WORD.finditer(cased, *match.span(1))
            starts.update(word.start() for word in words if self._may_be_name(word[0]))
        found: list[Span] = []
        for word in _WORD.finditer(text):
            start, end = word.span()
            if start in starts:
                if found and _BETWEEN_NAMES.fullmatch(text, found[-1].end, start):
                    start = found.pop().start
                found.append(Span(start=start, end=end))
        return [span for span in found if span.end - span.start > 1]

    def _starts(self, text: str) -> Iterator[int]:
        tokens, (before, after) = self._tokenizer.encode(text), self._tokenizer.frame()
        for window in cut(text, tokens.offsets, _WINDOW_TOKENS, overlap=False):
            ids = [*before, *tokens.ids[window.first : window.last], *after]
            states = self._network({"ids": ids, "types": [0] * len(ids)})[len(before) : -len(after)]
            logits = states @ self._weight.T + self._bias
            odds = np.exp(logits - logits.max(axis=1, keepdims=True))
            shares = odds[:, self._is_person].sum(axis=1) / odds.sum(axis=1)
            yield from (tokens.offsets[window.first + n][0] for n in np.flatnonzero(shares > 0.5))

    def _with_capitals(self, text: str) -> str:
        """The model knows a name by its capital, and people often type none, or nothing else."""
        if not (text[1:].replace("I", "").islower() or text.isupper()) or is_foreign(text):
            return text

        def guess(match: re.Match[str]) -> str:
            new = match[0].capitalize() if self._may_be_name(match[0]) else match[0].lower()
            return new if len(new) == len(match[0]) else match[0]

        return _WORD.sub(guess, text)

    def _may_be_name(self, word: str) -> bool:
        """The vocabulary has "John" and no "john", and "boss" as well as "Boss"."""
        lower = re.split("['’-]", word.lower())[0]
        if self._tokenizer.token(lower) is not None:
            return False
        is_rare = lower not in english_words(_ORDINARY_WORDS)
        return is_rare or self._tokenizer.token(lower.capitalize()) is not None
