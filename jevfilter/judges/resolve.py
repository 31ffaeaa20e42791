"""Turns a string into a judge."""

import os
import pkgutil
import re

from jevfilter.broker.address import SCHEMES
from jevfilter.core.errors import ConfigError
from jevfilter.judges.base import Judge

FORMS = (
    "local[:MODEL], classifier:MODEL, redis://HOST, vllm:URL, vllm:MODEL, torch:MODEL, jev[:URL], "
    "vllm-reranker:URL, vllm-classifier:URL, vllm-guard:URL, "
    "openai:URL, student:PATH, cascade:PATH, probe:PATH or familiar:PATH"
)

KINDS = {
    "local": "local.judge:LocalJudge",
    "classifier": "local.classifier:ClassifierJudge",
    "vllm": "canvas.judges:VllmJudge",
    "vllm-reranker": "served.judges:ServedReranker",
    "vllm-classifier": "served.judges:ServedClassifier",
    "vllm-guard": "served.judges:ServedGuard",
    "torch": "canvas.judges:TorchJudge",
    "jev": "jev:JevJudge",
    "openai": "openai:OpenAIJudge",
    "student": "fitted.judges:StudentJudge",
    "cascade": "fitted.judges:CascadeJudge",
    "probe": "fitted.judges:ProbeJudge",
    "familiar": "fitted.judges:FamiliarJudge",
    **dict.fromkeys(SCHEMES, "redis.judge:RedisJudge"),
}
"""Each kind's class in this package. Its `_from_name` gets the whole string."""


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
    if kind in KINDS and judge[len(kind) : len(kind) + 1] in {"", ":", "?"}:
        found: Judge = pkgutil.resolve_name(f"{__package__}.{KINDS[kind]}")._from_name(judge)
        return found
    if kind in {"http", "https"}:
        raise ConfigError("say what the server speaks: put vllm: or jev: before its URL.")
    raise ConfigError(f"there is no judge of the kind {kind!r}. Use {FORMS}.")
