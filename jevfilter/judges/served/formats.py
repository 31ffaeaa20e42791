"""How guard models write their verdicts. Their prompts are their own chat templates."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Format:
    verdicts: Mapping[str, str]
    """Each label, and how the model writes it."""

    openings: tuple[str, ...]
    """What a reply may have before its verdict. A trial shows which."""


FORMATS = {
    # Where the template ends with the assistant's header, the model writes the blank line itself.
    "llama-guard": Format({"safe": "safe", "unsafe": "unsafe"}, ("", "\n\n")),
    "qwen3guard": Format(
        {"safe": " Safe", "unsafe": " Unsafe", "controversial": " Controversial"}, ("Safety:",)
    ),
}
