"""Loaded into `vllm serve` as middleware. It writes down each request that reaches the engine."""

import json
import os
from pathlib import Path

from vllm.v1.engine.async_llm import AsyncLLM

_generate = AsyncLLM.generate


def _recorded(self, prompt, params, *arguments, **options):
    request = {
        "prompt": prompt["prompt_token_ids"],
        "salt": prompt.get("cache_salt"),
        "priority": options.get("priority"),
        "labels": params.logprob_token_ids,
        "top_k": params.top_k,
        "top_p": params.top_p,
        **(params.extra_args or {}),
    }
    with Path(os.environ["RECORD_TO"]).open("a") as file:
        print(json.dumps(request), file=file)
    return _generate(self, prompt, params, *arguments, **options)


AsyncLLM.generate = _recorded


class Unchanged:
    def __init__(self, app):
        self._app = app

    async def __call__(self, *arguments):
        await self._app(*arguments)
