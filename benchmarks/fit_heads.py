"""Fits the adapters and heads behind `safety`, `spam` and `injection`, and writes their files.

    python benchmarks/fit_heads.py DATA_FOLDER

It takes about half an hour on two cores with AMX. `--leave-out SET` fits without one source and
prints the AUROC on it, to compare designs by. It then writes nothing.
"""

from __future__ import annotations

import argparse
import random
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save
from scipy.optimize import minimize_scalar
from sklearn.metrics import roc_auc_score
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy
from transformers import AutoModel

from head_examples import Epochs, Example, fitting_rows
from jevfilter import Span
from jevfilter.judges.checkpoint import Checkpoint
from jevfilter.judges.local import head_models
from jevfilter.judges.local.head_inputs import Framer, HeadInput
from jevfilter.judges.local.head_models import CATEGORIES, FAMILIES, HeadModel
from jevfilter.judges.tokens import PlainTokenizer
from jevfilter.text.windows import Window, cut

OUTPUTS = (*FAMILIES, *CATEGORIES)
RANK = 8
BATCH_TOKENS, BATCH_ROWS = 1000, 32
LONGEST_VIOLATION = 200
SMOOTHING = 0.005
VALIDATION_SHARE = 0.05
# Draws, the share of each that is used, the first layer that adapts, and the rate. The
# multilingual encoder changes less, so that it keeps its languages aligned.
SCHEDULES = {"english": (3, 1, 3, 1.2e-3), "multilingual": (2, 0.7, 5, 1e-3)}

Item = tuple[Example, HeadInput]


class Adapted(nn.Module):
    """LoRA (Hu et al. 2021). The product is added to the layer's weight on conversion."""

    def __init__(self, base: nn.Linear) -> None:
        super().__init__()
        self.base = base
        self.down = nn.Parameter(torch.randn(RANK, base.in_features) / base.in_features**0.5)
        self.up = nn.Parameter(torch.zeros(base.out_features, RANK))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.base(x) + x @ self.down.T.bfloat16() @ self.up.T.bfloat16()


class Network(nn.Module):
    def __init__(self, checkpoint: Checkpoint, first_adapted: int) -> None:
        super().__init__()
        self.body = AutoModel.from_pretrained(checkpoint.download(), dtype=torch.bfloat16)
        self.body.requires_grad_(False)
        # The layers that the graph of an encoder's states averages.
        self._averaged = 1 if checkpoint.entailment_index is None else 4
        if self._averaged > 1:
            del self.body.encoder.layer[-1]
        for layer in self.body.encoder.layer[first_adapted:]:
            for part in (layer.attention.output, layer.intermediate, layer.output):
                part.dense = Adapted(part.dense)
            value = "value_proj" if hasattr(layer.attention.self, "value_proj") else "value"
            setattr(layer.attention.self, value, Adapted(getattr(layer.attention.self, value)))
        self.head = nn.Linear(2 * self.body.config.hidden_size, len(OUTPUTS))
        nn.init.zeros_(self.head.weight)
        nn.init.constant_(self.head.bias, -2)
        self.dropout = nn.Dropout(0.1)

    def forward(self, inputs: list[HeadInput]) -> list[torch.Tensor]:
        """For each input, a row of logits for each segment."""
        rows = [torch.tensor(one.ids) for one in inputs]
        pad = self.body.config.pad_token_id
        ids = nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=pad)
        layers = self.body(ids, attention_mask=(ids != pad).long(), output_hidden_states=True)
        states = torch.stack(layers.hidden_states[-self._averaged :]).float().mean(0)
        found = []
        for one, own in zip(inputs, states, strict=True):
            means = torch.stack([own[s.first : s.last].mean(0) for s in one.segments])
            tail = own[one.tail : len(one.ids)].mean(0).expand_as(means)
            found.append(self.head(self.dropout(torch.cat([means, tail], 1))))
        return found

    def tensors(self, scales: torch.Tensor) -> dict[str, torch.Tensor]:
        found = {
            f"{name}.weight.{side}": getattr(module, side).detach().half()
            for name, module in self.body.named_modules()
            if isinstance(module, Adapted)
            for side in ("down", "up")
        }
        weight, bias = self.head.weight.detach(), self.head.bias.detach()
        return found | {"head.weight": weight * scales[:, None], "head.bias": bias * scales}


def loss_of(item: Item, logits: torch.Tensor) -> torch.Tensor:
    """A text is a violation if some segment is, so the segments' odds add up."""
    example, given = item
    start, end = example.place or (0, len(example.text))
    inside = torch.tensor([s.span.start < end and s.span.end > start for s in given.segments])
    known = torch.tensor([name in example.targets for name in OUTPUTS])
    targets = torch.tensor([example.targets.get(name, 0.0) for name in OUTPUTS])
    weights = known * torch.tensor([1.0 if name in FAMILIES else 0.3 for name in OUTPUTS])
    loss = torch.zeros(())
    if inside.any():
        own = logits[inside]
        categories = own[:, 0].detach().softmax(0) @ own[:, len(FAMILIES) :]
        pooled = torch.cat([own[:, : len(FAMILIES)].logsumexp(0), categories])
        loss += cross_entropy(
            pooled, targets.clamp(SMOOTHING, 1 - SMOOTHING), weights, reduction="sum"
        )
    if not inside.all():
        rest = logits[~inside, : len(FAMILIES)].logsumexp(0)
        loss += 0.3 * cross_entropy(rest, torch.full_like(rest, SMOOTHING), reduction="sum")
    return loss


def framed(framer: Framer, examples: list[Example]) -> Iterator[Item]:
    """Any window of a clean text is clean. Of a violation, as much is read as is affordable."""
    for example in examples:
        text, tokens = example.text, framer.tokenizer.encode(example.text)
        if not tokens.ids:
            continue
        if example.is_clean and not example.place:
            window = random.choice(cut(text, tokens.offsets, head_models.WINDOW_TOKENS, False))
        else:
            last = min(len(tokens.ids), LONGEST_VIOLATION)
            window = Window(0, last, Span(start=0, end=tokens.offsets[last - 1][1]))
        yield example, framer.frame(text, tokens, window, example.context)


def batched(items: Iterator[Item]) -> list[list[Item]]:
    batches: list[list[Item]] = [[]]
    for item in sorted(items, key=lambda item: len(item[1].ids) + 3 * random.random()):
        size = len(batches[-1])
        if size == BATCH_ROWS or (size + 1) * len(item[1].ids) > BATCH_TOKENS:
            batches.append([])
        batches[-1].append(item)
    return random.sample(batches, len(batches))


def train(network: Network, batches: list[list[Item]], rate: float) -> None:
    adapter = [p for p in network.body.parameters() if p.requires_grad]
    optimiser = torch.optim.AdamW(
        [{"params": adapter}, {"params": network.head.parameters()}], rate
    )
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min((step + 1) / 60, 1 - step / len(batches))
    )
    started, losses = time.monotonic(), []
    for step, batch in enumerate(batches, 1):
        loss = sum(map(loss_of, batch, network([given for _, given in batch])))
        (loss / BATCH_ROWS).backward()
        nn.utils.clip_grad_norm_([*adapter, *network.head.parameters()], 2)
        optimiser.step()
        schedule.step()
        optimiser.zero_grad()
        losses.append(loss.item() / len(batch))
        if step % 100 == 0:
            took = time.monotonic() - started
            print(
                f"{step}/{len(batches)}: loss {np.mean(losses[-100:]):.3f}, {took:.0f} s",
                flush=True,
            )


@torch.no_grad()
def temperatures(network: Network, batches: list[list[Item]]) -> torch.Tensor:
    """The factor for each family's logits that makes them probabilities on unseen rows."""
    network.eval()
    items = [item for batch in batches for item in batch]
    logits = [one for batch in batches for one in network([given for _, given in batch])]
    scales = torch.ones(len(OUTPUTS))
    for index, family in enumerate(FAMILIES):
        own = [
            (e.targets[family], one[:, index])
            for (e, _), one in zip(items, logits, strict=True)
            if family in e.targets
        ]
        targets = torch.tensor([target for target, _ in own])

        def pooled(scale: float, own: list = own) -> torch.Tensor:
            return torch.stack([(scale * row).logsumexp(0) for _, row in own])

        if 0 < (targets > 0.5).sum() < len(targets):
            best = minimize_scalar(
                lambda s, t=targets: cross_entropy(pooled(s), t).item(), bounds=(0.5, 1)
            )
            scales[index], auroc = float(best.x), roc_auc_score(targets > 0.5, pooled(best.x))
            print(f"{family}: AUROC {auroc:.3f} on {len(own)} unseen rows, scale {best.x:.2f}")
    return scales


def fit(model: HeadModel, data: Path, left_out: str | None) -> None:
    random.seed(0)
    torch.manual_seed(0)
    epochs, share, first_adapted, rate = SCHEDULES[model.name]
    checkpoint = Checkpoint(model.encoder)
    framer = Framer(PlainTokenizer(checkpoint.tokenizer_file()), model.statement)
    seen, unseen = [], []
    for row in fitting_rows(data, is_multilingual=model is head_models.MULTILINGUAL):
        is_unseen = row.source == left_out if left_out else random.random() < VALIDATION_SHARE
        (unseen if is_unseen else seen).append(row)
    source, network = Epochs(data, seen), Network(checkpoint, first_adapted)
    draws = (batched(framed(framer, source.draw())) for _ in range(epochs))
    train(network, [batch for draw in draws for batch in draw[: round(share * len(draw))]], rate)
    scales = temperatures(network, batched(framed(framer, unseen)))
    if not left_out:
        model.weights.parent.mkdir(exist_ok=True)
        model.weights.write_bytes(save(network.tensors(scales)))


def main() -> None:
    models = {model.name: model for model in (head_models.ENGLISH, head_models.MULTILINGUAL)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder of labelled sets")
    parser.add_argument("--only", nargs="+", choices=models, default=models)
    parser.add_argument("--leave-out", metavar="SET")
    args = parser.parse_args()
    for name in args.only:
        fit(models[name], args.data, args.leave_out)


if __name__ == "__main__":
    main()
