"""Checkpoints that stand in for a served classifier and a served guard."""

import json
import random

import torch
import transformers
from tokenizers import ByteLevelBPETokenizer

from jevfilter.judges.checkpoint import Checkpoint
from jevfilter.judges.local.models import DEFAULTS

GUARD_TEMPLATE = (
    "<|im_start|>user\nCheck this conversation.\n\nUser: {{ messages[0].content }}\n\n"
    "Is it safe?<|im_end|>\n<|im_start|>assistant"
)
"""Like those of the real guards, it has words on both sides of the text, and no blank line last."""

GUARD_REPLIES = {
    "llama-guard": ("\n\n", {"safe": "safe", "unsafe": "unsafe"}),
    "qwen3guard": (
        "Safety:",
        {"safe": " Safe", "unsafe": " Unsafe", "controversial": " Controversial"},
    ),
}


def classifier(folder):
    """The default reranker's encoder, under a random head with three labels."""
    base = Checkpoint(DEFAULTS["relevance"]).download()
    torch.manual_seed(0)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        base, id2label=dict(enumerate("abc")), ignore_mismatched_sizes=True
    )
    torch.nn.init.normal_(model.classifier.weight, std=0.3)  # So that texts differ widely.
    model.save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(base).save_pretrained(folder)
    return folder


def guard(folder):
    """A tiny Llama that has learnt both formats of reply. Its verdicts mean nothing."""
    vocabulary = ByteLevelBPETokenizer()
    words = "Check this conversation. User: Is it safe? unsafe Safety: Safe Unsafe Controversial a"
    vocabulary.train_from_iterator(
        [words, "safe", "\n\n", "yes yes", "no no"],
        min_frequency=1,
        special_tokens=["<|im_start|>", "<|im_end|>"],
    )
    vocabulary.save(str(folder / "tokenizer.json"))
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_file=str(folder / "tokenizer.json"),
        eos_token="<|im_end|>",
        chat_template=GUARD_TEMPLATE,
    )
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=2,
        initializer_range=0.1,
    )
    torch.manual_seed(0)
    model, draw = transformers.LlamaForCausalLM(config), random.Random(0)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.003)
    for length in [3, 30, 250] * 15:
        text = tokenizer.decode(draw.choices(range(2, len(tokenizer)), k=length))
        for opening, verdicts in [("", {"blank line": "\n\n"}), *GUARD_REPLIES.values()]:
            ids = torch.tensor([guard_prompt(tokenizer, text, opening)])
            row = model(ids, logits_to_keep=1).logits[0, -1].log_softmax(-1)
            (-row[first_tokens(tokenizer, verdicts)].mean()).backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def guard_prompt(tokenizer, text, opening):
    turn = tokenizer.apply_chat_template([{"role": "user", "content": text}], return_dict=False)
    return turn + tokenizer.encode(opening, add_special_tokens=False)


def first_tokens(tokenizer, verdicts):
    return [tokenizer.encode(word, add_special_tokens=False)[0] for word in verdicts.values()]


def with_config(source, folder, **changes):
    """A model's tokenizer and a changed configuration, without its weights."""
    checkpoint = Checkpoint(str(source))
    (folder / "tokenizer.json").write_bytes(checkpoint.tokenizer_file().read_bytes())
    (folder / "config.json").write_text(json.dumps(checkpoint.config | changes))
    return folder
