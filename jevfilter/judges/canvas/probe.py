"""A fixed read that stands for what vLLM does not tell: weights, precision and kernels."""

import contextlib
import hashlib
import logging
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from jevfilter._util.folders import cache_folder
from jevfilter.core.errors import ConfigError
from jevfilter.core.questions import Choice, Question, Score, YesNo
from jevfilter.judges.canvas import agreement
from jevfilter.judges.canvas.compiler import WIDTH_STEP, Compiler, Read
from jevfilter.judges.canvas.engine import Rows, Served
from jevfilter.judges.canvas.scoring import log_probability

logger = logging.getLogger("jevfilter")

# Stored calibrations hold the answers, so never change these. The text settles none of them.
_TEXT = "It came on Monday."
_QUESTIONS: dict[str, Question] = {
    "glad": YesNo(text="Glad?"),
    "what": Choice(text="What?", options=("rain", "mail", "news", "flu")),
    "size": Score(text="Size?", levels=("low", "mid", "high")),
}

_unwritten: dict[Path, list[str]] = {}  # For when the cache folder is read-only.


def reads(served: Served, lead: Sequence[int] = ()) -> list[Read]:
    """The probe, with `lead` before its text. It is the same for every way of reading."""

    def compiler(joint: bool) -> Compiler:
        return Compiler(
            served.tokenizer,
            served.frame,
            canvas_length=served.canvas_length and min(served.canvas_length, WIDTH_STEP),
            vocabulary_size=served.vocabulary_size,
            joint=joint,
        )

    try:
        chosen = compiler(joint=True)
    except ConfigError:
        chosen = compiler(joint=False)
    text = (*lead, *served.tokenizer.ids(_TEXT))
    sheets = chosen.sheets(_QUESTIONS, served.context_length - chosen.overhead - len(text) - 1)
    return [chosen.read(sheet, text) for sheet in sheets]


def numbers(asked: Sequence[Read], answered: Sequence[Rows]) -> list[float]:
    """Each label's log-probability."""
    return [
        log_probability(rows[slot.position].get(label[0]))
        for read, rows in zip(asked, answered, strict=True)
        for slot in read.slots
        for label in slot.labels
    ]


async def take(served: Served, run: Callable[[Read], Awaitable[Rows]]) -> str:
    asked = reads(served)
    return agreement.encode(numbers(asked, [await run(read) for read in asked]))


def variant(name: str, probe: str) -> str:
    """Tell apart the models that this machine has met under one name. The first gets "".

    Without this, a restart with other weights would be served the answers that were cached before.
    """
    path = cache_folder() / "probes" / hashlib.sha256(name.encode()).hexdigest()[:16]
    known: list[str] = []
    with contextlib.suppress(OSError, ValueError):
        known = [own for own in path.read_text().split() if agreement.agree(own, own)]
    known = _unwritten.get(path, known)
    found = next((own for own in known if agreement.agree(own, probe)), None)
    if found is None:
        found, known = probe, [*known, probe]
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("\n".join(known))
        except OSError:
            _unwritten[path] = known
    if found == known[0]:
        return ""
    logger.warning(
        "vLLM gives other numbers than it did for this model, so it gets another fingerprint. "
        "Check its revision, dtype and quantisation. If they changed for good, delete %s.",
        path,
    )
    return found
