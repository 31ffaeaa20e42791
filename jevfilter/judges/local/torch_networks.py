"""Runs any other architecture through transformers, with the same inputs as our graphs."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray

from jevfilter.judges.checkpoint import Checkpoint

if TYPE_CHECKING:
    from jevfilter.judges.local.networks import Network


def torch_network(checkpoint: Checkpoint) -> Network:
    """Load the model in float32."""
    loader: Any
    if checkpoint.kind != "language":
        loader, forward = transformers.AutoModelForSequenceClassification, _classify
    elif checkpoint.config.get("is_encoder_decoder"):
        loader, forward = transformers.AutoModelForSeq2SeqLM, _continue
    else:
        loader, forward = transformers.AutoModelForCausalLM, _continue
    model = loader.from_pretrained(
        checkpoint.download(), dtype=torch.float32, use_safetensors=True, trust_remote_code=False
    )
    one_at_a_time = threading.Lock()  # torch spreads each pass over the cores by itself.

    def run(inputs: Mapping[str, Any]) -> NDArray[np.float32]:
        with one_at_a_time, torch.inference_mode():
            return forward(model, inputs).numpy()

    return run


def chat_frame(checkpoint: Checkpoint) -> tuple[str, str] | None:
    """The text that a chat template puts before and after a user's turn, if there is one."""
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(
        checkpoint.download(), trust_remote_code=False
    )
    if not tokenizer.chat_template:
        return None
    mark = "JEVFILTER-TURN"
    rendered = tokenizer.apply_chat_template(
        [{"role": "user", "content": mark}],
        tokenize=False,
        add_generation_prompt=True,
        enable_thinking=False,
    )
    before, after = rendered.split(mark)
    return before, after


def _classify(model: Any, inputs: Mapping[str, Any]) -> torch.Tensor:
    feed = {"input_ids": torch.tensor([inputs["ids"]])}
    if getattr(model.config, "type_vocab_size", 0) > 1:
        feed["token_type_ids"] = torch.tensor([inputs["types"]])
    logits: torch.Tensor = model(**feed).logits
    return logits


def _continue(model: Any, inputs: Mapping[str, Any]) -> torch.Tensor:
    """Read every node of the tree, with one pass for each of its leaves."""
    nodes, visible = np.asarray(inputs["nodes"]), np.asarray(inputs["visible"], dtype=bool)
    rows: dict[int, torch.Tensor] = {}
    for leaf in np.flatnonzero(visible.sum(axis=0) == 1):
        path = np.flatnonzero(visible[leaf])
        tokens = nodes[path].tolist()
        if model.config.is_encoder_decoder:
            prompt = torch.tensor([inputs["ids"]])
            logits = model(input_ids=prompt, decoder_input_ids=torch.tensor([tokens])).logits
        else:  # The root is the prompt's own last token.
            prompt = torch.tensor([[*inputs["ids"], *tokens[1:]]])
            logits = model(input_ids=prompt, logits_to_keep=len(path)).logits
        rows |= zip(path.tolist(), logits[0, -len(path) :].log_softmax(-1), strict=True)
    return torch.stack([rows[node] for node in range(len(nodes))])
