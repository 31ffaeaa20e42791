"""T5 v1.1 and Flan-T5, scoring a tree of continuations in one pass.

Inputs: the prompt's `ids`; the tree's tokens `nodes`, each one's `depths`, and `visible`, which
is 1 where a node may see another. Output: `logprobs` of the next token at every node.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from jevfilter.judges.local.graphs.builder import GraphBuilder, Method, Value
from jevfilter.judges.local.graphs.weights import Weights


class T5:
    """An encoder and a decoder with gated feed-forward layers and a head of its own."""

    def __init__(self, graph: GraphBuilder, weights: Weights, config: Mapping[str, Any]) -> None:
        self.graph = graph
        self.weights = weights
        self.config = config
        self.heads: int = config["num_heads"]

    def build(self) -> dict[str, Value]:
        graph, op = self.graph, self.graph.op
        ids, nodes, depths = graph.input("ids"), graph.input("nodes"), graph.input("depths")
        visible = graph.input("visible", rank=2)
        table = graph.constant(self.weights.stored("shared.weight"))

        hidden = graph.lookup(table, ids)
        bias = self._distance_bias("encoder", graph.positions(ids))
        for index in range(self.config["num_layers"]):
            name = f"encoder.block.{index}.layer"
            hidden = self._attention(hidden, f"{name}.0", bias=bias)
            hidden = self._feed_forward(hidden, f"{name}.1")
        prompt = self._norm(hidden, "encoder.final_layer_norm")

        hidden = graph.lookup(table, nodes)
        mask = op("Gather", np.array([-1e9, 0], dtype=np.float32), visible)
        bias = op("Add", self._distance_bias("decoder", depths), mask)
        for index in range(self.config.get("num_decoder_layers") or self.config["num_layers"]):
            name = f"decoder.block.{index}.layer"
            hidden = self._attention(hidden, f"{name}.0", bias=bias)
            hidden = self._attention(hidden, f"{name}.1", prompt=prompt)
            hidden = self._feed_forward(hidden, f"{name}.2")
        logits = self._dense(self._norm(hidden, "decoder.final_layer_norm"), "lm_head")
        return {"logprobs": op("LogSoftmax", logits)}

    def _dense(self, x: Value, name: str, method: Method = "int8_per_token") -> Value:
        return self.graph.linear(x, self.weights[f"{name}.weight"], method=method)

    def _norm(self, x: Value, name: str) -> Value:
        weight, epsilon = self.weights[f"{name}.weight"], self.config["layer_norm_epsilon"]
        return self.graph.op("SimplifiedLayerNormalization", x, weight, epsilon=epsilon, axis=-1)

    def _attention(
        self, hidden: Value, layer: str, *, bias: Value | None = None, prompt: Value | None = None
    ) -> Value:
        graph, op, heads = self.graph, self.graph.op, self.heads
        name = f"{layer}.EncDecAttention" if prompt else f"{layer}.SelfAttention"
        normed = self._norm(hidden, f"{layer}.layer_norm")
        source = prompt or normed
        query = graph.split_heads(self._dense(normed, f"{name}.q"), heads)
        key = graph.split_heads(self._dense(source, f"{name}.k"), heads, transposed=True)
        scores = op("MatMul", query, key)
        if bias:
            scores = op("Add", scores, bias)
        mixed = graph.attend(scores, graph.split_heads(self._dense(source, f"{name}.v"), heads))
        return op("Add", hidden, self._dense(mixed, f"{name}.o"))

    def _feed_forward(self, hidden: Value, layer: str) -> Value:
        op, name = self.graph.op, f"{layer}.DenseReluDense"
        normed = self._norm(hidden, f"{layer}.layer_norm")
        gate = op("Gelu", self._dense(normed, f"{name}.wi_0"), approximate="tanh")
        inner = op("Mul", gate, self._dense(normed, f"{name}.wi_1"))
        return op("Add", hidden, self._dense(inner, f"{name}.wo", "int8_rotated"))

    def _distance_bias(self, stack: str, positions: Value) -> Value:
        """Look up each head's bias for the distance from every token to every other."""
        op = self.graph.op
        buckets = self.config["relative_attention_num_buckets"]
        farthest = self.config.get("relative_attention_max_distance", 128)
        distance = np.arange(-farthest, farthest + 1)
        if stack == "encoder":
            buckets //= 2
            side, size = (distance > 0) * buckets, np.abs(distance)
        else:
            side, size = np.zeros_like(distance), np.maximum(-distance, 0)
        near = buckets // 2
        # In float32, as the model was trained: some distances lie exactly on a bucket's edge.
        growth = np.log(np.maximum(size, near).astype(np.float32) / near)
        far = near + (growth / math.log(farthest / near) * (buckets - near)).astype(np.int64)
        rows = side + np.where(size < near, size, np.minimum(far, buckets - 1))
        name = f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"
        apart = op("Sub", positions, op("Unsqueeze", positions, [1]))
        index = op("Add", op("Clip", apart, -farthest, farthest), farthest)
        return op("Transpose", op("Gather", self.weights[name][rows], index), perm=[2, 0, 1])
