"""ONNX graphs written straight from a checkpoint's safetensors, so that no torch is needed.

Every graph takes one unpadded sequence. No neighbour can then move an int8 scale, no time goes
on padding, and each core runs a sequence of its own.
"""

from collections.abc import Mapping
from typing import Any, Literal

GRAPH_VERSION = 1
"""Raise it whenever a graph's numbers change. Converted models and fingerprints are keyed on it."""

WEIGHTS_FILE = "weights.bin"

Family = Literal["bert", "deberta", "t5"]
Outputs = Literal["logits", "states", "both"]

_BERT = {"hidden_act": "gelu", "position_embedding_type": "absolute"}
_DEBERTA = {
    "hidden_act": "gelu",
    "pooler_hidden_act": "gelu",
    "norm_rel_ebd": "layer_norm",
    "relative_attention": True,
    "share_att_key": True,
    "position_biased_input": False,
    "position_buckets": 256,
    "max_relative_positions": -1,
    "type_vocab_size": 0,
    "conv_kernel_size": 0,
    "pos_att_type": ["p2c", "c2p"],
}
_T5 = {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}
_FAMILIES: dict[str, tuple[Family, Mapping[str, Any]]] = {
    "bert": ("bert", _BERT),
    "roberta": ("bert", _BERT),
    "xlm-roberta": ("bert", _BERT),
    "deberta-v2": ("deberta", _DEBERTA),
    "t5": ("t5", _T5),
}
_IF_ABSENT = {"position_embedding_type": "absolute", "conv_kernel_size": 0}


def family_of(config: Mapping[str, Any], *, needs_head: bool = True) -> Family | None:
    """Name the graph that computes this model, if its configuration is exactly one we know."""
    if config.get("model_type") not in _FAMILIES:
        return None
    family, expected = _FAMILIES[config["model_type"]]
    head = "ForConditionalGeneration" if family == "t5" else "ForSequenceClassification"
    settings = _IF_ABSENT | dict(config)
    matches = all(settings.get(key) == value for key, value in expected.items())
    return (
        family
        if matches and (not needs_head or config["architectures"][0].endswith(head))
        else None
    )
