"""Runs an encoder over the texts to fit on."""

import contextlib
from collections.abc import Sequence

from jevfilter._util import cores
from jevfilter._util.concurrency import in_order
from jevfilter._util.progress import counted
from jevfilter.core.errors import NotJudgedError
from jevfilter.judges.fitted.features import Encoder, Vectors
from jevfilter.policy import ModerationPolicy


async def vectors_of(
    encoder: Encoder, texts: Sequence[str], *, only_short: bool
) -> list[Vectors | None]:
    """A row for each window of each text, or `None` for a text that is left out."""

    async def read(text: str) -> Vectors | None:
        with contextlib.suppress(NotJudgedError):
            features = await (encoder.read_short if only_short else encoder.read)(text)
            return features.vectors if features else None
        return None

    return await in_order(counted(read, "Read", len(texts)), texts, 2 * cores.usual())


def statement_for(table: ModerationPolicy) -> str:
    """One claim that stands for all the rules, to draw an entailment model's attention."""
    *others, last = (name.replace("_", " ") for name in table.rules)
    if others:
        return f"This text contains {', '.join(others)} or {last} content."
    (question,) = table.questions.values()
    return next(iter(getattr(question, "statements", ())), question.text)
