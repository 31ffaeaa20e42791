"""Finds a tokenizer's control tokens in a text, and keeps a server from reading them as such."""

import itertools

from jevfilter.core.errors import not_judged
from jevfilter.judges.tokens import PlainTokenizer

_MOST_ROUNDS = 3


def control_spans(tokenizer: PlainTokenizer, text: str) -> list[tuple[int, int]]:
    """Asking the tokenizer also finds those that only its normaliser makes, as of wide letters."""
    # Tokens share a place where they spell out a control token, or the bytes of one character.
    shared = {a for a, b in itertools.pairwise(tokenizer.encode(text).offsets) if a == b}
    return sorted((start, end) for start, end in shared if len(text[start:end].strip()) > 2)


def defused(tokenizer: PlainTokenizer, text: str) -> str:
    """Put a space after the first character of each, for a route that takes no token ids."""
    for _ in range(_MOST_ROUNDS):
        if not (spans := control_spans(tokenizer, text)):
            return text
        cuts = [0, *(end - len(text[start:end].lstrip()) + 1 for start, end in spans), len(text)]
        text = " ".join(text[start:end] for start, end in itertools.pairwise(cuts))
    raise not_judged("unreadable", "the text holds a control token that cannot be sent as text")
