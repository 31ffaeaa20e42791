"""Turns a string into a judge."""

from __future__ import annotations

import os
import re

from jevfilter.errors import ConfigError
from jevfilter.judges.base import Judge
from jevfilter.judges.local.judge import LocalJudge


def resolve_judge(judge: Judge | str | None = None) -> Judge:
    """Return the judge that a string names: by default `$JEVFILTER_JUDGE`, or else `local`."""
    if isinstance(judge, Judge):
        return judge
    if judge is None:
        judge = os.environ.get("JEVFILTER_JUDGE") or "local"
    if not isinstance(judge, str):
        raise ConfigError(f"a judge is a string or a Judge, not a {type(judge).__name__}")
    # Only the kind is ever quoted. The rest of a URL may hold a password.
    kind = re.split(r"[^\w+-]", judge, maxsplit=1)[0]
    if kind == "local":
        return LocalJudge.from_name(judge)
    raise ConfigError(
        f"there is no judge of the kind {kind!r}. "
        "Use 'local', or 'local:MODEL' with a Hugging Face model or a folder."
    )
