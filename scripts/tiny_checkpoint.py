"""Builds a tiny model of the real DiffusionGemma architecture, and trains it on `parcels.py`.

    python scripts/tiny_checkpoint.py FOLDER

It takes a few minutes on a CPU. The result proves the plumbing between jevfilter, vLLM and
transformers. It knows nothing else, and says nothing of the real model's quality.
"""

from __future__ import annotations

import argparse
import json
import random
import re
import time
from pathlib import Path

import torch
import transformers
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers

import parcels
from jevfilter.judges import wording
from jevfilter.judges.canvas.compiler import Compiler, Frame, Read
from jevfilter.judges.canvas.reference import canvas_logits
from jevfilter.judges.tokens import PlainTokenizer

CANVAS_LENGTH = 64
SLIDING_WINDOW = 32
VOCABULARY_SIZE = 384
CONTROL = ["<pad>", "<eos>", "<bos>", "<|turn>", "<turn|>", "<|channel>", "<channel|>"]
IMAGE = ["<|image>", "<image|>", "<|image|>"]
CHAT_TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<|turn>{{ m.role }}\n"
    "{{ (m.content if m.content is string else m.content[0].text) | trim }}<turn|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|turn>model\n{% endif %}"
)
GENERATION = {
    "max_denoising_steps": 8,
    "t_min": 0.4,
    "t_max": 0.8,
    "stability_threshold": 1,
    "confidence_threshold": 0.005,
    "sampler_config": {"_cls_name": "EntropyBoundSamplerConfig", "entropy_bound": 0.1},
    "eos_token_id": [1, 4],
}


def build_tokenizer(folder: Path) -> Frame:
    """Byte-level. The task's stock phrases are one token each, which keeps training short."""
    phrases = [f" {wording.word(question).body}" for question in parcels.QUESTIONS.values()]
    phrases += ["\n\nQuestion", wording.HOW_TO_REPLY]
    phrases += [space + "The parcel" for space in ("", " ")]
    pieces = Regex("|".join([*map(re.escape, phrases), r"\n+| ?[A-Za-z]+|."]))
    splitter = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(pieces, "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    rng = random.Random(0)
    corpus = [parcels.case(rng, held_out=False).text for _ in range(200)]
    corpus += [*phrases, "\n\nuser\nmodel\nthought\nyes\nno yes no", " A ".join(wording.LETTERS)]
    words = {word for text in corpus for word, _ in splitter.pre_tokenize_str(text)}
    tokens = CONTROL + IMAGE + sorted(words | set(pre_tokenizers.ByteLevel.alphabet()))
    tokenizer = Tokenizer(models.BPE({t: n for n, t in enumerate(tokens)}, [], ignore_merges=True))
    tokenizer.pre_tokenizer = splitter
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(CONTROL + IMAGE)
    wrapped = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token="<pad>", eos_token="<eos>", bos_token="<bos>"
    )
    wrapped.chat_template = CHAT_TEMPLATE
    wrapped.save_pretrained(folder)
    turns = ([{"role": "user", "content": content}] for content in "ab")
    options = {"add_generation_prompt": True, "return_dict": False}
    return Frame.common_to(*(wrapped.apply_chat_template(turn, **options) for turn in turns))


def build_model() -> transformers.DiffusionGemmaForBlockDiffusion:
    text = {
        "vocab_size": VOCABULARY_SIZE,
        "hidden_size": 64,
        "intermediate_size": 128,
        "num_hidden_layers": 3,
        "layer_types": ["sliding_attention", "full_attention", "full_attention"],
        "sliding_window": SLIDING_WINDOW,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "head_dim": 32,  # the least that vLLM's CPU kernels take
        "global_head_dim": 64,
        "num_experts": 4,
        "top_k_experts": 2,
        "moe_intermediate_size": 32,
        "max_position_embeddings": 4096,
    }
    vision = {  # Never used, but transformers insists on one.
        "model_type": "gemma4_vision",
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "num_key_value_heads": 1,
        "position_embedding_size": 16,
        **dict.fromkeys(("hidden_size", "intermediate_size", "head_dim"), 32),
    }
    image_ids = {"boi_token_id": 7, "eoi_token_id": 8, "image_token_id": 9}
    config = transformers.DiffusionGemmaConfig(
        text_config=text, vision_config=vision, canvas_length=CANVAS_LENGTH, **image_ids
    )
    model = transformers.DiffusionGemmaForBlockDiffusion(config)
    model.set_experts_implementation("eager")
    # As initialised, attention is too sharp to learn, and the layers drown the embeddings.
    for name, weight in model.named_parameters():
        if name.endswith(("q_norm.weight", "attention_layernorm.weight", "ward_layernorm.weight")):
            torch.nn.init.constant_(weight, 0.2 if "post" in name or "q_norm" in name else 1)
        elif name.endswith("embed_tokens.weight"):
            torch.nn.init.normal_(weight, std=0.125)
        elif "layers" in name and weight.ndim > 1:
            torch.nn.init.normal_(weight, std=0.1)
    return model


class Lessons:
    """Batches of reads, laid out by the real compiler, with the canvases that they should give."""

    def __init__(self, folder: Path, frame: Frame, seed: int) -> None:
        self._rng = random.Random(seed)
        self._tokenizer = PlainTokenizer(folder / "tokenizer.json")
        self._compiler = Compiler(
            self._tokenizer, frame, canvas_length=CANVAS_LENGTH, vocabulary_size=VOCABULARY_SIZE
        )

    def batch(self, progress: float) -> tuple[list[Read], torch.Tensor]:
        """Short texts and few questions come first."""
        rng = self._rng
        is_long = progress > 0.5 and rng.random() < 0.2
        counts = [1, 1, 2, 3] if is_long else [1, 2, 2, 3, 3, 4, 5, 5][: 1 + int(progress * 24)]
        count = rng.choice(counts)
        asides = rng.randrange(4, 70) if is_long else rng.randrange(1 + int(progress * 4))
        lessons = [self._lesson(count, asides) for _ in range(8 if is_long else 32)]
        width = max(len(read.canvas) for read, _ in lessons)
        lessons = [lesson for lesson in lessons if len(lesson[0].canvas) == width]
        return [read for read, _ in lessons], torch.tensor([target for _, target in lessons])

    def _lesson(self, count: int, asides: int) -> tuple[Read, list[int]]:
        rng = self._rng
        mention = rng.choice([0.3, 0.6, 0.9])
        case = parcels.case(rng, held_out=False, asides=asides, mention=mention)
        names = rng.sample(sorted(case.truth), min(count, len(case.truth)))
        (sheet,) = self._compiler.sheets({name: parcels.QUESTIONS[name] for name in names}, 4096)
        target = list(sheet.canvas)
        for name, slot in zip(names, sheet.slots, strict=True):
            label = parcels.QUESTIONS[name].labels.index(case.truth[name])
            target[slot.position] = slot.labels[label][0]
        return self._compiler.read(sheet, self._tokenizer.ids(case.text)), target


def train(model: torch.nn.Module, lessons: Lessons, steps: int) -> None:
    named = [(n, p) for n, p in model.named_parameters() if "vision" not in n]
    matrices = {n for n, p in named if p.ndim == 2 and "layers" in n and "router" not in n}
    optimisers = [
        Orthogonal([p for n, p in named if n in matrices], lr=0.02),
        torch.optim.Adam([p for n, p in named if n not in matrices], lr=0.005, betas=(0.9, 0.98)),
    ]
    schedules = [
        torch.optim.lr_scheduler.LambdaLR(o, lambda s: min(1, (s + 1) / 20, 3 * (1 - s / steps)))
        for o in optimisers
    ]
    started, hits = time.monotonic(), []
    for step in range(1, steps + 1):
        reads, targets = lessons.batch(step / steps)
        logits = canvas_logits(model, [r.prompt for r in reads], [r.canvas for r in reads])
        is_slot = torch.zeros_like(targets, dtype=torch.bool)
        for row, read in zip(is_slot, reads, strict=True):
            row[[slot.position for slot in read.slots]] = True
        losses = torch.nn.functional.cross_entropy(logits.mT, targets, reduction="none")
        (losses[is_slot].mean() + losses[~is_slot].mean()).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        for optimiser, schedule in zip(optimisers, schedules, strict=True):
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
        hits += (logits.argmax(-1) == targets)[is_slot].tolist()
        if step % 100 == 0:
            seconds = time.monotonic() - started
            print(f"step {step}: {sum(hits) / len(hits):.1%} right, {seconds:.0f} s", flush=True)
            hits = []


class Orthogonal(torch.optim.Optimizer):
    """Muon's update, by an exact SVD. torch's own runs in bfloat16, which is slow on many CPUs."""

    def __init__(self, parameters: list[torch.Tensor], lr: float) -> None:
        super().__init__(parameters, {"lr": lr})

    @torch.no_grad()
    def step(self) -> None:
        (group,) = self.param_groups
        for weight in group["params"]:
            if weight.grad is not None:
                momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
                momentum.lerp_(weight.grad, 0.1)
                left, _, right = torch.linalg.svd(momentum, full_matrices=False)
                weight.sub_(left @ right, alpha=group["lr"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=900)
    args = parser.parse_args()
    torch.manual_seed(args.seed)
    frame = build_tokenizer(args.folder)
    model = build_model()
    train(model, Lessons(args.folder, frame, args.seed), args.steps)
    model.save_pretrained(args.folder)
    (args.folder / "generation_config.json").write_text(json.dumps(GENERATION, indent=2))


if __name__ == "__main__":
    main()
