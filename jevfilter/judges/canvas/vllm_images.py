"""Reads with images over HTTP. Only vLLM's token route takes them beside token ids."""

from collections.abc import Awaitable, Callable
from typing import Any

from jevfilter.core.errors import ConfigError, not_judged
from jevfilter.judges.canvas import cuts, vllm_protocol
from jevfilter.judges.canvas.compiler import Read
from jevfilter.judges.canvas.engine import BlindError, Job, Rows
from jevfilter.judges.canvas.template import Slot
from jevfilter.judges.http import PRIORITY, Reply, Server
from jevfilter.judges.startup import StaleError

_GENERATE = "/inference/v1/generate"
_MOST_LABEL_IDS = 80  # Every letter, digit, yes and no, with and without a space.
_NO_ROUTE = "start vLLM with --enable-scale-out --max-logprobs 128 and no --language-model-only"


async def trial(server: Server, model: str, read: Read, job: Job) -> tuple[Rows, int]:
    """Ask for as many labels as any read can, since `--max-logprobs` limits them on this route."""
    spare = [n for n in range(_MOST_LABEL_IDS) if n not in read.label_ids]
    more = Slot(0, (tuple(spare[: _MOST_LABEL_IDS - len(read.label_ids)]),))
    read = Read(read.prompt, read.canvas, (*read.slots, more))
    reply = await _post(server.probe, _body(server, model, read, job))
    if reply.status != 200:
        raise BlindError(f"{_NO_ROUTE}. It said: {reply.complaint}")
    try:
        output, length = _parsed(read, reply)
    except StaleError as error:
        raise error.failure from None
    return output.rows, length


async def send(server: Server, model: str, read: Read, job: Job) -> cuts.Output:
    reply = await _post(server.call, _body(server, model, read, job))
    if reply.status != 200:
        raise not_judged("error", f"{server.name} refused the images ({reply.status})")
    output, length = _parsed(read, reply)
    if length <= len(read.prompt):
        raise BlindError("it ignores them")
    return output


async def _post(call: Callable[[str, object], Awaitable[Reply]], body: object) -> Reply:
    try:
        reply = await call(_GENERATE, body)
    except ConfigError:  # While the route is off, it answers 403, as if the key were wrong.
        raise BlindError(_NO_ROUTE) from None
    if reply.status in {404, 405}:
        raise BlindError(_NO_ROUTE)
    return reply


def _body(server: Server, model: str, read: Read, job: Job) -> dict[str, Any]:
    parameters, extra = vllm_protocol.sampling(read, job)
    return {
        "model": model,
        "token_ids": read.prompt,
        "content_parts": [{"type": "image_url", "url": p.data_url} for p in job.pictures],
        "sampling_params": parameters | {"logprobs": len(read.label_ids), "extra_args": extra},
        "cache_salt": server.salt(job.tenant),
        "priority": PRIORITY[job.lane],
    }


def _parsed(read: Read, reply: Reply) -> tuple[cuts.Output, int]:
    try:
        places = reply.body["choices"][0]["logprobs"]["content"]
        rows = [{e["token_id"]: e["logprob"] for e in place["top_logprobs"]} for place in places]
        tokens = [place["token_id"] for place in places]
        length = int(reply.body["usage"]["prompt_tokens"])
    except (LookupError, TypeError, ValueError):
        raise not_judged("bad_answer", "the reply holds no log-probabilities") from None
    return cuts.Output(vllm_protocol.checked(read, rows), tokens), length
