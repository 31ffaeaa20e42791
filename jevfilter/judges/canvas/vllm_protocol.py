"""What a read asks of vLLM, and what proves its reply, whichever way they travel."""

import dataclasses
import re
from typing import Any

from jevfilter.core.errors import ConfigError, not_judged
from jevfilter.judges.canvas.compiler import WIDTH_STEP, Read
from jevfilter.judges.canvas.cuts import CutGuard
from jevfilter.judges.canvas.engine import MIN_CONTEXT_LENGTH, Job, Rows, Served
from jevfilter.judges.startup import StaleError

NO_CHAT_TEMPLATE = (
    "{model} has no chat template that works. Serve an instruction-tuned model, or start vLLM "
    "with --chat-template."
)

_BUILD = re.compile(r"(vllm-.+?)(-[tpd]p\d+|-ep)*-([0-9a-f]{8}|nohash)")

# A server can have defaults for all of these, and they mask or move labels before the read.
_NEUTRAL = {
    "temperature": 1.0,
    "top_k": 0,
    "top_p": 1.0,
    "min_p": 0.0,
    "repetition_penalty": 1.0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
}


def sampling(read: Read, job: Job) -> tuple[dict[str, Any], dict[str, Any]]:
    """Give a read's sampling parameters, and its extra arguments.

    It asks for one token more than the canvas holds. A diffusion model stops at the canvas's
    edge, an ordinary one writes on, and a canvas that the context cut short comes back short.
    Each would get a 200, so `checked` counts the rows of every reply. For other cuts, see `cuts`.
    """
    parameters = _NEUTRAL | {
        "max_tokens": len(read.canvas) + 1,
        "ignore_eos": True,
        "logprob_token_ids": read.label_ids,
    }
    if not read.canvas:
        return parameters, {}
    extra: dict[str, Any] = {
        "diffusion_seed_canvas": list(read.canvas),
        "diffusion_canvas_length": len(read.canvas),
        "diffusion_max_steps": job.steps,
        "diffusion_read_only": True,
    }
    if job.steps > 1:
        free = {slot.position for slot in read.slots}
        extra["diffusion_pinned"] = [n for n in range(len(read.canvas)) if n not in free]
    return parameters, extra


def checked(read: Read, rows: Rows) -> Rows:
    expected = len(read.canvas) or 1
    if len(rows) != expected:
        message = f"vLLM gave {len(rows)} positions for a read of {expected}"
        raise StaleError(not_judged("bad_answer", message))
    return rows


def runtime_of(build: str) -> str:
    """Keep only the version of vLLM's fingerprint. One that the operator chose stays whole.

    The hash in it also covers the batch sizes and kernels that vLLM picks for the card.
    """
    match = _BUILD.fullmatch(build)
    return match[1] if match else build


def can_probe(served: Served) -> bool:
    """If not, the session will refuse the engine, and say what to change."""
    is_wide = served.canvas_length is None or served.canvas_length >= WIDTH_STEP
    return is_wide and served.context_length >= MIN_CONTEXT_LENGTH


def probed(served: Served, found: str, guard: CutGuard) -> Served:
    notes = {"build": served.build, "probe": found}
    if served.canvas_length:
        notes["cuts"] = guard.method
    return dataclasses.replace(served, probe=found, notes=notes)


def logits_error() -> ConfigError:
    return ConfigError(
        "vLLM reports logits, not log-probabilities. Start it with --logprobs-mode raw_logprobs."
    )
