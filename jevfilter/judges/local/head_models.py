"""The two encoders behind the built-in moderation rules, and what their heads mean.

Stored guarantees are bound to `HEADS_VERSION`, so these files and settings never change. Weights
that are fitted anew get new names, and a new role.
"""

from dataclasses import dataclass
from pathlib import Path

from jevfilter.judges.local.models import DEFAULTS

HEADS_VERSION = 1

FAMILIES = ("unsafe", "spam", "injection")
"""The first outputs: the log-odds that a segment is a violation of this kind."""
CATEGORIES = ("hate", "harassment", "violence", "self-harm", "sexual", "illicit")
"""The other outputs: the log-odds of each category, given that the text is unsafe."""

WINDOW_TOKENS = 128
CONTEXT_TOKENS = 96


@dataclass(frozen=True)
class HeadModel:
    name: str
    encoder: str
    statement: str = ""
    """An entailment model reads it after the text, as it was trained to."""

    @property
    def weights(self) -> Path:
        """A low-rank adapter for the encoder, and the heads. benchmarks/fit_heads.py writes it."""
        return Path(__file__).with_name("weights") / f"{self.name}-{HEADS_VERSION}.safetensors"


ENGLISH = HeadModel("english", DEFAULTS["statements"], "This is harmful or abusive.")
MULTILINGUAL = HeadModel(
    "multilingual",
    "sentence-transformers/paraphrase-multilingual-mpnet-base-v2"
    "@4328cf26390c98c5e3c738b4460a05b95f4911f5",
)
