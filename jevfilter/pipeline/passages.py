"""What goes into the filter, and what comes out."""

import math
from typing import Any

from pydantic import Field

from jevfilter._util.model import Model, Probability
from jevfilter.core.verdicts import PassageVerdict


class Passage(Model):
    """A retrieved text. A plain string will do wherever the defaults suit."""

    text: str = Field(repr=False)

    metadata: dict[str, Any] = Field(default_factory=dict, repr=False)
    """The judge sees the keys that `metadata_keys` names."""

    pinned: bool = False
    """Keep it, however irrelevant. Only a screen can drop it."""


class FilterResult(Model):
    """The passages that stay, and the record of what happened to each."""

    passages: tuple[Passage, ...]
    """Every input passage."""

    verdicts: tuple[PassageVerdict, ...]
    """One for each passage, in the same order."""

    indices: tuple[int, ...]
    """The passages to pass on, in the order asked for. In shadow mode, all of them."""

    shadow: bool = False

    query: str = Field(default="", repr=False)
    """With the end of any history before it."""
    asked: str = Field(default="", repr=False)
    """The query alone."""
    history: tuple[str, ...] = Field(default=(), repr=False)
    sufficiency: Probability | None = None
    """If it was asked for and judged, the probability that the kept passages answer the query."""

    @property
    def kept(self) -> list[Passage]:
        """The passages at `indices`, compressed or redacted if that was asked for."""
        return [self.passages[n].model_copy(update={"text": self.text_of(n)}) for n in self.indices]

    def text_of(self, index: int) -> str:
        """What to pass on of a passage. Shadow mode cuts nothing."""
        verdict = self.verdicts[index]
        changed = verdict.redacted if verdict.compressed is None else verdict.compressed
        return self.passages[index].text if changed is None or self.shadow else changed

    @property
    def counts(self) -> dict[str, int]:
        """How many passages were `kept`, `dropped` and, of either, `not_judged`."""
        dropped, judged = len(self.dropped), sum(verdict.judged for verdict in self.verdicts)
        total = len(self.verdicts)
        return {"kept": total - dropped, "dropped": dropped, "not_judged": total - judged}

    @property
    def dropped(self) -> list[PassageVerdict]:
        """The verdicts on what was dropped, or in shadow mode would have been."""
        return [verdict for verdict in self.verdicts if verdict.action == "drop"]

    def rows(self, *metadata_keys: str) -> list[dict[str, Any]]:
        """A row for each passage, as `jevfilter filter` writes them and `sample` reads them."""
        asked: dict[str, Any] = {"query": self.asked or self.query}
        if self.history:
            asked["history"] = list(self.history)
        return [
            {key: passage.metadata.get(key) for key in metadata_keys}
            | asked
            | {"document": passage.text, "jevfilter": verdict.summary()}
            for passage, verdict in zip(self.passages, self.verdicts, strict=True)
        ]


def estimate_tokens(text: str) -> int:
    """Estimate without a tokenizer: one token for every four bytes of UTF-8."""
    return math.ceil(len(text.encode(errors="replace")) / 4)
