"""Finds out whether an engine takes images into account."""

import importlib.util
from dataclasses import dataclass

from jevfilter.core.errors import NotJudgedError
from jevfilter.judges.canvas import pictures, probe
from jevfilter.judges.canvas.engine import BlindError, Engine, Job

_LEAST_EFFECT = 1e-3  # In log-probability.


@dataclass(frozen=True)
class Sight:
    placeholder: int

    tokens: int
    """The most that one image adds to a prompt."""


async def check(engine: Engine) -> Sight | str:
    """Show it two images under one prompt. Unless its numbers differ, say why it cannot see."""
    served = engine.served
    placeholder = served.tokenizer.token(pictures.PLACEHOLDER)
    if placeholder is None:
        return "the tokenizer has no token for them"
    if not importlib.util.find_spec("PIL"):
        return "the 'images' extra is not installed"
    read = probe.reads(served, [placeholder])[0]
    found = []
    try:
        for colour in ("red", "blue"):
            rows, length = await engine.look(read, Job(pictures=(pictures.strip(colour),)))
            found.append(probe.numbers([read], [rows]))
    except BlindError as error:
        return str(error)
    except NotJudgedError as error:
        if error.outcome.cause == "overloaded":
            raise
        return f"a trial failed: {error.outcome.message}"
    effect = max(abs(a - b) for a, b in zip(*found, strict=True))
    if length <= len(read.prompt) or effect < _LEAST_EFFECT:
        return "the model ignores them"
    return Sight(placeholder, length - len(read.prompt) + 1)
