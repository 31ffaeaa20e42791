"""What a canvas judge needs of whatever runs the model."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jevfilter.judges.canvas.compiler import Frame, Read
from jevfilter.judges.checkpoint import Checkpoint

if TYPE_CHECKING:
    from jevfilter.judges.tokens import PlainTokenizer

Rows = Sequence[Mapping[int, object]]
"""For each position, tokens and their log-probabilities as reported: not yet checked."""

FRAME_TURNS = [[{"role": "user", "content": content}] for content in ("a", "7")]


@dataclass(frozen=True)
class Served:
    """The facts about a running model."""

    model: str

    runtime: str
    """The software and settings that run it, as far as they shape the numbers."""

    identity: str
    """Stands for the weights."""

    tokenizer: PlainTokenizer
    frame: Frame
    context_length: int

    canvas_length: int | None
    """`None` for an ordinary model."""

    vocabulary_size: int


@dataclass(frozen=True)
class Job:
    """How to run a read, and for whom."""

    steps: int = 1
    tenant: str = "default"
    lane: str = "interactive"


class Engine(ABC):
    served: Served

    @abstractmethod
    async def run(self, read: Read, job: Job) -> Rows:
        """Give a row for each position of the canvas, or for the next token."""


def tokenizer_of(checkpoint: Checkpoint) -> PlainTokenizer:
    path = checkpoint.tokenizer_file()
    return _load_tokenizer(path, path.stat().st_mtime_ns)


@functools.lru_cache(4)
def _load_tokenizer(path: Path, _modified: int) -> PlainTokenizer:
    from jevfilter.judges.tokens import PlainTokenizer

    return PlainTokenizer(path)


def frame_of(tokenizer: Any) -> Frame:
    """Ask one of transformers' tokenizers what its chat template adds."""
    options = {"add_generation_prompt": True, "enable_thinking": False, "return_dict": False}
    turns = (tokenizer.apply_chat_template(t, tokenize=True, **options) for t in FRAME_TURNS)
    return Frame.common_to(*turns)
