"""From questions and a tokenizer to prompts, seeded canvases and slots. Pure: no model, no I/O.

A prompt is joined from token ids, and the text is tokenised apart from all else:

    chat frame | context | text | questions | chat frame | empty thought

So no text can change what surrounds it, and reads of one text share their prefix.
"""

from __future__ import annotations

import functools
import hashlib
import itertools
import json
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from jevfilter.core.errors import ConfigError
from jevfilter.core.questions import Question
from jevfilter.judges import wording
from jevfilter.judges.canvas.template import Slot, Template, lone_template, numbered_template
from jevfilter.judges.wording import Marks, Wording

if TYPE_CHECKING:
    from jevfilter.judges.tokens import Ids, PlainTokenizer

LAYOUT_VERSION = 1
"""Raise it whenever prompts, canvases or windows change the numbers. It is in the fingerprint."""

WIDTH_STEP = 16
_NUMBERED_TOGETHER = 64

_Named = tuple[str, Wording]


@dataclass(frozen=True)
class Frame:
    """The tokens that a chat template puts around a user's turn."""

    before: Ids
    after: Ids

    @classmethod
    def common_to(cls, one: Sequence[int], other: Sequence[int]) -> Self:
        """Find it in two rendered turns whose contents start and end differently."""
        if tuple(one) == tuple(other):
            raise ConfigError("the model's chat template leaves the user's turn out.")

        def shared(pairs: Iterator[tuple[int, int]]) -> Ids:
            return tuple(a for a, _ in itertools.takewhile(lambda p: p[0] == p[1], pairs))

        after = shared(zip(reversed(one), reversed(other), strict=False))
        return cls(shared(zip(one, other, strict=False)), after[::-1])


@dataclass(frozen=True)
class Sheet:
    """Questions that one read answers, and all of that read that does not depend on the text."""

    names: tuple[str, ...]
    asking: Ids

    canvas: Ids
    """Empty when the answer is read off the next token."""

    slots: tuple[Slot, ...]

    def __len__(self) -> int:
        return len(self.asking) + len(self.canvas)


@dataclass(frozen=True)
class Read:
    prompt: Ids
    canvas: Ids
    slots: tuple[Slot, ...]

    @property
    def label_ids(self) -> list[int]:
        return sorted({token for slot in self.slots for label in slot.labels for token in label})


class Compiler:
    """Lays reads out for one model.

    Args:
        tokenizer: The model's tokenizer.
        frame: What its chat template adds.
        canvas_length: The widest canvas, or `None` to read an ordinary model's next token.
        vocabulary_size: Noise is drawn from this many tokens.
        joint: Whether questions may share a canvas.
    """

    def __init__(
        self,
        tokenizer: PlainTokenizer,
        frame: Frame,
        *,
        canvas_length: int | None,
        vocabulary_size: int,
        joint: bool = True,
    ) -> None:
        self._tokenizer = tokenizer
        self._frame = frame
        self._widest = canvas_length or 0
        self._vocabulary_size = vocabulary_size
        self._joint = joint and canvas_length is not None
        self._thought: Ids = ()
        if canvas_length is not None:
            self._end, self._pad = map(self._control, (wording.END_OF_TURN, wording.PAD))
            thought = tokenizer.template(wording.THOUGHT)
            # Some revisions of the chat template write it themselves.
            self._thought = () if frame.after[-len(thought) :] == thought else thought
        self._lone = functools.cache(
            functools.partial(lone_template, tokenizer, any_case=canvas_length is None)
        )
        self._numbered = functools.lru_cache(256)(functools.partial(numbered_template, tokenizer))
        for marks in (wording.YES_NO, wording.LETTERS, wording.DIGITS):
            self._lone(marks)
        if self._joint:
            self._numbered(9, (wording.YES_NO, wording.LETTERS, wording.DIGITS))

    @property
    def overhead(self) -> int:
        """The tokens of a read that belong to neither its sheet nor its text."""
        return len(self._frame.before) + len(self._frame.after) + len(self._thought)

    def sheets(self, questions: Mapping[str, Question], budget: int) -> list[Sheet]:
        """Share questions out over the fewest sheets that fit the canvas and a budget of tokens.

        Only a sheet with a single question can be over the budget.
        """
        named = [(name, wording.word(question)) for name, question in questions.items()]
        if not self._joint or len(named) == 1:
            return [self._sheet([item]) for item in named]
        sheets, sharing = [], []
        for item in named:
            if len(alone := self._sheet([item])) > budget // 2:
                sheets.append(alone)
            else:
                sharing.append(item)
        for start in range(0, len(sharing), _NUMBERED_TOGETHER):
            sheets += self._split(sharing[start : start + _NUMBERED_TOGETHER], budget)
        return sheets

    def read(self, sheet: Sheet, text: Sequence[int], draw: int = 0) -> Read:
        """Put a tokenised text before a sheet, and noise in its slots.

        The noise follows from the prompt and the draw's number. The first draw is the one that
        vLLM's own route makes.
        """
        turn = [*self._frame.before, *text, *sheet.asking, *self._frame.after]
        canvas = list(sheet.canvas)
        if canvas:
            noise = random.Random(hashlib.sha256(json.dumps(turn).encode()).digest())
            for slot in sheet.slots * (draw + 1):
                canvas[slot.position] = noise.randrange(self._vocabulary_size)
        return Read((*turn, *self._thought), tuple(canvas), sheet.slots)

    def _split(self, named: Sequence[_Named], budget: int) -> list[Sheet]:
        for count in range(1, len(named)):
            size, longer = divmod(len(named), count)
            edges = [n * size + min(n, longer) for n in range(count + 1)]
            runs = [(named[start:end], start + 1) for start, end in itertools.pairwise(edges)]
            if all(self._fits_canvas(*run) for run in runs):
                sheets = [self._sheet(*run) for run in runs]
                if all(len(sheet) <= budget for sheet in sheets):
                    return sheets
        return [self._sheet([item]) for item in named]

    def _fits_canvas(self, named: Sequence[_Named], first: int) -> bool:
        lines = wording.answer_lines(first, tuple(item.marks[0] for _, item in named))
        # Without a pad after the end of the turn, the labels lose probability.
        return len(named) == 1 or len(self._tokenizer.ids(lines)) + 2 <= self._widest

    def _sheet(self, named: Sequence[_Named], first: int = 1) -> Sheet:
        names, worded = zip(*named, strict=True)
        marks: tuple[Marks, ...] = tuple(item.marks for item in worded)
        if len(named) == 1:
            parts, template = [worded[0].paragraph(None)], self._lone(marks[0])
        else:
            parts = [item.paragraph(number) for number, item in enumerate(worded, first)]
            parts.append(wording.HOW_TO_REPLY)
            template = self._numbered(first, marks)
        asking = tuple(itertools.chain.from_iterable(map(self._tokenizer.ids, parts)))
        return Sheet(names, asking, self._canvas(template), template.slots)

    def _canvas(self, template: Template) -> Ids:
        if not self._widest:
            return ()
        ids = (*template.ids, self._end)
        width = min((len(ids) // WIDTH_STEP + 1) * WIDTH_STEP, self._widest)
        return ids + (self._pad,) * (width - len(ids))

    def _control(self, text: str) -> int:
        if (number := self._tokenizer.token(text)) is None:
            raise ConfigError(f"the tokenizer has no {text}, so it is not DiffusionGemma's.")
        return number
