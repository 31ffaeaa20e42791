"""Turns a string into a judge."""

from __future__ import annotations

import os
import re
from typing import Protocol

from jevfilter.broker.address import SCHEMES
from jevfilter.core.errors import ConfigError
from jevfilter.judges.base import Judge
from jevfilter.judges.canvas.judges import TorchJudge, VllmJudge
from jevfilter.judges.fitted.judges import CascadeJudge, FamiliarJudge, ProbeJudge, StudentJudge
from jevfilter.judges.jev import JevJudge
from jevfilter.judges.local.judge import LocalJudge
from jevfilter.judges.redis.judge import RedisJudge

FORMS = (
    "local[:MODEL], redis://HOST, vllm:URL, vllm:MODEL, torch:MODEL, jev[:URL], student:PATH, "
    "cascade:PATH, probe:PATH or familiar:PATH"
)


class _Named(Protocol):
    def _from_name(self, name: str) -> Judge: ...


_KINDS: dict[str, _Named] = {
    "local": LocalJudge,
    "vllm": VllmJudge,
    "torch": TorchJudge,
    "jev": JevJudge,
    "student": StudentJudge,
    "cascade": CascadeJudge,
    "probe": ProbeJudge,
    "familiar": FamiliarJudge,
    **dict.fromkeys(SCHEMES, RedisJudge),
}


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
    if kind in _KINDS and judge[len(kind) : len(kind) + 1] in {"", ":", "?"}:
        return _KINDS[kind]._from_name(judge)
    if kind in {"http", "https"}:
        raise ConfigError("say what the server speaks: put vllm: or jev: before its URL.")
    raise ConfigError(f"there is no judge of the kind {kind!r}. Use {FORMS}.")
