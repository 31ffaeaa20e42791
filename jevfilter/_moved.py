"""Keeps the earlier paths of the modules that hold public names importable."""

import importlib
import sys

_MOVED = {
    **{name: f"core.{name}" for name in ("answers", "errors", "questions", "verdicts")},
    **{name: f"pipeline.{name}" for name in ("filter", "moderator")},
    **{name: f"policy.{name}" for name in ("guarantees", "rules")},
    **{name: f"services.{name}" for name in ("moderation", "server")},
    **{f"moderation.{n}": f"services.moderation.{n}" for n in ("client", "items", "worker")},
    "queue": "services.inference",
    "queue.judge": "judges.redis.judge",
    "queue.worker": "services.inference.worker",
}


def install() -> None:
    for old, new in _MOVED.items():
        parent, _, name = f"jevfilter.{old}".rpartition(".")
        sys.modules[f"jevfilter.{old}"] = module = importlib.import_module(f"jevfilter.{new}")
        setattr(sys.modules[parent], name, module)
