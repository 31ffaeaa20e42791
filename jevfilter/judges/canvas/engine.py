"""What a canvas judge needs of whatever runs the model."""

from __future__ import annotations

import functools
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jevfilter.judges import wording
from jevfilter.judges.canvas.compiler import Frame, Read
from jevfilter.judges.checkpoint import Checkpoint

if TYPE_CHECKING:
    from jevfilter.judges.canvas.pictures import Picture
    from jevfilter.judges.tokens import PlainTokenizer

Rows = Sequence[Mapping[int, object]]
"""For each position, tokens and their log-probabilities as reported: not yet checked."""

MIN_CONTEXT_LENGTH = 256
FRAME_TURNS = [[{"role": "user", "content": content}] for content in ("a", "7")]
_EMPTY_THOUGHT = re.compile(r"<\|channel>\s*(thought)?\s*(<channel\|>\s*)?")


class BlindError(Exception):
    """The engine takes no images. The argument says why."""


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

    build: str = ""
    """vLLM's own name for its set-up, which differs between kinds of card."""

    probe: str = ""
    """Its answers to `probe.reads`, which stand for whatever `runtime` leaves out."""

    notes: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Job:
    """How to run a read, and for whom."""

    steps: int = 1
    tenant: str = "default"
    lane: str = "interactive"

    pictures: tuple[Picture, ...] = ()
    """One for each placeholder in the prompt."""

    has_template: bool = True
    """Whether the canvas is a sound reply, outside its slots."""


class Engine(ABC):
    served: Served

    @abstractmethod
    async def run(self, read: Read, job: Job) -> Rows:
        """Give a row for each position of the canvas, or for the next token."""

    async def look(self, read: Read, job: Job) -> tuple[Rows, int]:
        """Try a read with images, and also give its prompt's length with their tokens in it."""
        raise BlindError("this engine takes none")


def tokenizer_of(checkpoint: Checkpoint) -> PlainTokenizer:
    path = checkpoint.tokenizer_file()
    return _load_tokenizer(path, path.stat().st_mtime_ns)


@functools.lru_cache(4)
def _load_tokenizer(path: Path, _modified: int) -> PlainTokenizer:
    from jevfilter.judges.tokens import PlainTokenizer

    return PlainTokenizer(path)


def without_odd_thought(frame: Frame, tokenizer: PlainTokenizer) -> Frame:
    """Drop an empty thought that the chat template spells in its own way, or leaves open.

    The compiler recognises only the usual spelling, and would add a second thought.
    """
    thought = tokenizer.template(wording.THOUGHT)
    if thought[0] not in frame.after or frame.after[-len(thought) :] == thought:
        return frame
    start = frame.after.index(thought[0])
    is_empty = _EMPTY_THOUGHT.fullmatch(tokenizer.decode(frame.after[start:]))
    return Frame(frame.before, frame.after[:start]) if is_empty else frame


def frame_of(tokenizer: Any) -> Frame:
    """Ask one of transformers' tokenizers what its chat template adds."""
    options = {"add_generation_prompt": True, "enable_thinking": False, "return_dict": False}
    turns = (tokenizer.apply_chat_template(t, tokenize=True, **options) for t in FRAME_TURNS)
    return Frame.common_to(*turns)
