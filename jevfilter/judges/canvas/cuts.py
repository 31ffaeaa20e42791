"""Catches a canvas that vLLM's token budget for a step cut short, and reads it again.

The scheduler gives a canvas what is left of `--max-num-batched-tokens`. The model then reads only
its start, and vLLM makes up the missing rows from a second canvas, so the reply looks complete.
"""

import asyncio
import contextlib
import functools
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass

from jevfilter._util.loops import PerLoop
from jevfilter.core.errors import not_judged
from jevfilter.judges.canvas.compiler import Read
from jevfilter.judges.canvas.engine import Rows

logger = logging.getLogger("jevfilter")

_REPEATS = 4
_TEMPLATES_REMEMBERED = 1024
_ADVICE = "Raise its --max-num-batched-tokens to --max-num-seqs times the canvas's length"


@dataclass(frozen=True)
class Output:
    rows: Rows

    tokens: Sequence[int]
    """The likeliest at each position."""

    is_whole: bool | None = None
    """Whether all rows came from one step, if vLLM's timings for the request say."""


class _Gate:
    """Lets reads run together, or one of them alone."""

    def __init__(self) -> None:
        self._entry, self._idle, self._running = asyncio.Lock(), asyncio.Event(), 0
        self._idle.set()

    @contextlib.asynccontextmanager
    async def together(self) -> AsyncIterator[None]:
        async with self._entry:
            self._running += 1
            self._idle.clear()
        try:
            yield
        finally:
            self._running -= 1
            if not self._running:
                self._idle.set()

    @contextlib.asynccontextmanager
    async def alone(self) -> AsyncIterator[None]:
        async with self._entry:
            await self._idle.wait()
            yield


class CutGuard:
    """vLLM's timings prove a cut. Without them, it shows as a template that the model did not
    repeat. A position where that also happens to a read alone is the model's own doing."""

    def __init__(self) -> None:
        self._gate = PerLoop(_Gate)
        self._excused: Callable[[object], set[int]]
        self._excused = functools.lru_cache(_TEMPLATES_REMEMBERED)(lambda _: set())
        self._is_timed = self._has_warned = False

    @property
    def method(self) -> str:
        if self._is_timed:
            return "detected by vLLM's timings"
        return "detected if they break the template. --enable-per-request-metrics detects all"

    async def run(
        self, read: Read, send: Callable[[], Awaitable[Output]], has_template: bool = True
    ) -> Rows:
        if not read.canvas:
            return (await send()).rows
        slots = {slot.position for slot in read.slots}
        template = tuple(pair for pair in enumerate(read.canvas) if pair[0] not in slots)
        template = template if has_template else ()
        excused = self._excused(template)

        def strays(output: Output) -> set[tuple[int, int]]:
            found = dict(enumerate(output.tokens))
            return {(n, found[n]) for n, seed in template if found.get(n, seed) != seed}

        def is_sound(output: Output) -> bool:
            if output.is_whole is None:
                return excused.issuperset(n for n, _ in strays(output))
            return output.is_whole

        gate = self._gate.get()
        async with gate.together():
            output = await send()
        self._is_timed |= output.is_whole is not None
        for _ in range(_REPEATS):
            if is_sound(output):
                break
            self._warn(output)
            async with gate.alone():
                if not is_sound(output):  # Another read may have excused it meanwhile.
                    before, output = output, await send()
                    excused.update(n for n, _ in strays(before) & strays(output))
        if not is_sound(output):
            raise not_judged("overloaded", f"vLLM keeps cutting the canvas. {_ADVICE}")
        return output.rows

    def _warn(self, output: Output) -> None:
        if output.is_whole is False and not self._has_warned:
            self._has_warned = True
            logger.warning("vLLM cut a canvas, so it is read again. %s.", _ADVICE)
