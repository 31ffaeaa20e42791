"""One denoising step in plain torch, on transformers' DiffusionGemma, with vLLM's attention."""

from collections.abc import Sequence
from typing import Any

import torch


def canvas_logits(
    model: Any, prompts: Sequence[Sequence[int]], canvases: Sequence[Sequence[int]]
) -> torch.Tensor:
    """Give the logits of canvases of one width, as `[read, position, token]`.

    Left alone, transformers shows every canvas position the same end of the prompt. vLLM moves
    the sliding window with each position, and so do these masks.
    """
    device, window = model.device, model.config.text_config.sliding_window
    length, width = max(map(len, prompts)), len(canvases[0])
    padding = torch.tensor([length - len(prompt) for prompt in prompts], device=device)
    places = torch.arange(length + width, device=device)
    distance = places[:, None] - places
    is_real = (places >= padding[:, None])[:, None, None, :]
    # The prompt is causal, and the canvas sees all. Padding sees itself, or it would be NaN.
    visible = (is_real & ((distance >= 0) | (places[:, None] >= length))) | (distance == 0)
    near = visible & (distance.abs() < window)
    cached = max(0, length - window + 1)  # A sliding layer's cache keeps no more of the prompt.

    def masks(full: torch.Tensor, sliding: torch.Tensor) -> dict[str, torch.Tensor]:
        lowest = torch.finfo(model.dtype).min
        return {
            kind: (~mask).to(model.dtype) * lowest
            for kind, mask in (("full_attention", full), ("sliding_attention", sliding))
        }

    ids = [[0] * (length - len(prompt)) + list(prompt) for prompt in prompts]
    positions = (places - padding[:, None]).clamp(min=0)
    logits: torch.Tensor = model(
        input_ids=torch.tensor(ids, device=device),
        attention_mask=masks(visible[..., :length, :length], near[..., :length, :length]),
        position_ids=positions[:, :length],
        decoder_input_ids=torch.tensor(canvases, device=device),
        decoder_attention_mask=masks(visible[..., length:, :], near[..., length:, cached:]),
        decoder_position_ids=positions[:, length:],
    ).logits
    return logits
