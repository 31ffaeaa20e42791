"""The two ways of reading that compare whole likelihoods, and take several reads to a question."""

from __future__ import annotations

import hashlib
import json
import math
import random
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from jevfilter._util.concurrency import in_order
from jevfilter._util.cores import if_long
from jevfilter.core.answers import Outcome, answer_from, strayed
from jevfilter.core.errors import NotJudgedError, not_judged
from jevfilter.core.questions import Question, Request
from jevfilter.judges import wording
from jevfilter.judges.canvas import denoising
from jevfilter.judges.canvas.compiler import WIDTH_STEP, Read, Sheet
from jevfilter.judges.canvas.engine import Job
from jevfilter.judges.canvas.scoring import log_probability
from jevfilter.judges.canvas.session import READS_AT_ONCE, CanvasSession
from jevfilter.judges.canvas.template import Slot
from jevfilter.judges.prompts import spoken, whole_label_wording
from jevfilter.text.windows import MIN_WINDOW_TOKENS, combine, cut

if TYPE_CHECKING:
    from jevfilter.judges.tokens import Ids

_LONGEST_BLOCK = 112  # Its clean and shown tokens, and the others, are within vLLM's 256 ids.


class _BaselineSession(CanvasSession):
    async def answer(self, request: Request) -> Mapping[str, Outcome]:
        tokens = await if_long(
            len(request.text), self._engine.served.tokenizer.encode, request.text
        )
        job, title = (
            Job(1, request.tenant, request.lane, has_template=False),
            request.context.strip(),
        )
        context = f"{title}\n\n" if title else ""

        async def ask(question: Question) -> Outcome:
            room = self._room - self._reserved(question, context)
            if room < min(MIN_WINDOW_TOKENS, len(tokens.ids)):
                return self._no_room(room)
            size = min(room, question.window_tokens or self._method.window_tokens)
            windows = cut(request.text, tokens.offsets, size)
            try:
                outcomes = [
                    await self._window(question, context, tokens.ids[w.first : w.last], job)
                    for w in windows
                ]
            except NotJudgedError as error:
                return error.outcome
            return combine(question, [window.span for window in windows], outcomes)

        return {name: await ask(question) for name, question in request.questions.items()}

    @abstractmethod
    def _reserved(self, question: Question, context: str) -> int:
        """The most tokens of a read that are not the text's."""

    @abstractmethod
    async def _window(
        self, question: Question, context: str, text: Sequence[int], job: Job
    ) -> Outcome: ...

    def _ids(self, text: str) -> Ids:
        return self._engine.served.tokenizer.ids(text)

    def _turn(self, content: Sequence[int]) -> Ids:
        """A user's turn, up to where the reply begins."""
        return self.compiler.read(Sheet((), (), (), ()), content).prompt

    async def _log_probabilities(
        self, prompt: Ids, canvas: Ids, tokens: Ids, job: Job
    ) -> list[dict[int, float]]:
        async with self._semaphore.get():
            rows = await self._engine.run(Read(prompt, canvas, (Slot(0, (tokens,)),)), job)
        return [{token: log_probability(row.get(token)) for token in tokens} for row in rows]


class ClassifierSession(_BaselineSession):
    """The diffusion classifier: which label best explains the text, each label being as likely.

    The label is in the prompt, and the text is the reply to denoise. A text longer than the
    canvas goes block by block, each after the clean ones before it, as the model would write it.
    """

    def _reserved(self, question: Question, context: str) -> int:
        return max(len(self._ids(context + ask)) for ask in requests_for(question)) + WIDTH_STEP + 1

    async def _window(
        self, question: Question, context: str, text: Sequence[int], job: Job
    ) -> Outcome:
        served, levels = self._engine.served, self._method.levels
        end, pad = (served.tokenizer.token(t) or 0 for t in (wording.END_OF_TURN, wording.PAD))
        widest, reply = min(served.canvas_length or 0, _LONGEST_BLOCK), (*text, end)
        chance = random.Random(hashlib.sha256(json.dumps(reply).encode()).digest())
        draws = [
            (reply[:start], noise)
            for start in range(0, len(reply), widest)
            for noise in denoising.draw(
                reply[start : start + widest], levels, served.vocabulary_size, chance
            )
        ]

        async def loss(step: tuple[Ids, Ids, denoising.Noise]) -> float:
            turn, before, noise = step
            padding = min(-len(noise.shown) % WIDTH_STEP, widest - len(noise.shown))
            canvas = (*noise.shown, *[pad] * padding)
            rows = await self._log_probabilities(turn + before, canvas, noise.tokens, job)
            return noise.loss(
                [{token: math.exp(value) for token, value in r.items()} for r in rows]
            )

        logits = []
        for ask in requests_for(question):
            turn = self._turn(self._ids(context + ask))
            losses = await in_order(loss, [(turn, *draw) for draw in draws], READS_AT_ONCE)
            logits.append(-math.fsum(losses) / levels)
        return answer_from(question, logits)


def requests_for(question: Question) -> list[str]:
    """For each label, the prompt that asks for a text with that answer."""
    worded = wording.word(question)
    return [f"Write a text.{worded.paragraph(None)}\n\nIts answer: {mark}" for mark in worded.marks]


class LikelihoodSession(_BaselineSession):
    """An ordinary model's probability of each whole label, as the start of its reply."""

    def _reserved(self, question: Question, context: str) -> int:
        opening, closing = whole_label_wording(question)
        longest = max(map(len, self._paths(question)))
        return len(self._ids(opening + context)) + len(self._ids(closing)) + longest

    async def _window(
        self, question: Question, context: str, text: Sequence[int], job: Job
    ) -> Outcome:
        opening, closing = whole_label_wording(question)
        turn = self._turn([*self._ids(opening + context), *text, *self._ids(closing)])
        paths, following = self._paths(question), dict[tuple[int, ...], set[int]]()
        for path in paths:
            for length, token in enumerate(path):
                following.setdefault(path[:length], set()).add(token)

        async def after(start: Ids) -> dict[int, float]:
            return (await self._log_probabilities(turn + start, (), tuple(following[start]), job))[
                0
            ]

        rows = dict(zip(following, await in_order(after, following, READS_AT_ONCE), strict=True))
        masses = [0.0] * len(question.labels)
        for path, label in paths.items():
            masses[label] += math.exp(sum(rows[path[:n]][token] for n, token in enumerate(path)))
        logits = [math.log(max(mass, 1e-300)) for mass in masses]
        return strayed(sum(masses)) or answer_from(question, logits, max(0.0, 1 - sum(masses)))

    def _paths(self, question: Question) -> dict[Ids, int]:
        """Each spelling's tokens, and its label. One that begins another must also end the turn."""
        spellings = {
            self._ids(spelling): number
            for number, label in enumerate(map(spoken, question.labels))
            for spelling in (label, label.capitalize())
        }
        if len(set(spellings.values())) < len(question.labels):
            raise not_judged("unreadable", "the model's vocabulary cannot tell the labels apart")
        starts = {ids[:length] for ids in spellings for length in range(len(ids))}
        end = self._engine.served.frame.after[:1]
        return {ids + end if ids in starts else ids: number for ids, number in spellings.items()}
