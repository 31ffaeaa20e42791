"""A model on a vLLM server, with the files that are needed of it here."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from jevfilter.core.errors import ConfigError, not_judged
from jevfilter.core.questions import Request
from jevfilter.judges.canvas.vllm_server import _agreed_tokenizer, _model_entry
from jevfilter.judges.checkpoint import Checkpoint
from jevfilter.judges.http import PRIORITY, Server
from jevfilter.judges.startup import StaleError

_TOO_LONG = re.compile("max_model_len|maximum (context|model) length")


@dataclass(frozen=True)
class ServedModel:
    server: Server
    name: str

    root: str
    """What the server loaded."""

    context_length: int

    checkpoint: Checkpoint
    """For its configuration and tokenizer. No weights are downloaded."""

    @classmethod
    async def find(cls, server: Server, name: str | None, tokenizer: str | None) -> Self:
        entry = await _model_entry(server, name)
        root = str(entry.get("root") or entry["id"])
        await _agreed_tokenizer(server, entry["id"], tokenizer or root)
        return cls(server, entry["id"], root, entry["max_model_len"], Checkpoint(tokenizer or root))

    async def trial(self, path: str, body: Mapping[str, object], fix: str) -> Any:
        """A call that checks the set-up, and holds no user's text."""
        reply = await self.server.probe(path, {"model": self.name, **body})
        if reply.status != 200:
            raise ConfigError(
                f"{self.server.name} refused a trial of {path} ({reply.status}: "
                f"{reply.complaint}). {fix}"
            )
        return reply.body

    async def call(self, path: str, body: Mapping[str, object], request: Request) -> Any:
        server = self.server
        own = {"cache_salt": server.salt(request.tenant), "priority": PRIORITY[request.lane]}
        reply = await server.call(path, {"model": self.name, **body, **own})
        if reply.status == 413 or (reply.status == 400 and _TOO_LONG.search(reply.complaint)):
            raise not_judged("too_long", "a window is too long for the server's context")
        if reply.status != 200:
            failure = not_judged("error", f"{server.name} refused the request ({reply.status})")
            raise StaleError(failure) if reply.status in {404, 501} else failure
        return reply.body
