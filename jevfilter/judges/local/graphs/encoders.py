"""Sequence classifiers of the BERT, RoBERTa and DeBERTa-v3 families: `ids`, `types` to `logits`."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from jevfilter.judges.local.graphs.builder import Floats, GraphBuilder, Method, Value
from jevfilter.judges.local.graphs.weights import Weights


class _Encoder:
    """What the families share: post-norm layers, and a head on the first token."""

    method: Method
    outer_method: Method
    """For the second feed-forward product, whose input has the largest outliers."""

    def __init__(self, graph: GraphBuilder, weights: Weights, config: Mapping[str, Any]) -> None:
        self.graph = graph
        self.weights = weights
        self.config = config
        self.heads: int = config["num_attention_heads"]
        self.prefix = config["model_type"].removeprefix("xlm-").removesuffix("-v2")

    def dense(self, x: Value, name: str, method: Method | None = None) -> Value:
        weight, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return self.graph.linear(x, weight, bias, method=method or self.method)

    def norm(self, x: Value, name: str) -> Value:
        weight, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        epsilon = self.config["layer_norm_eps"]
        return self.graph.op("LayerNormalization", x, weight, bias, epsilon=epsilon)

    def attention(self, queries: Value, hidden: Value, name: str, *, last: bool) -> Value:
        raise NotImplementedError

    def embedded(self) -> Value:
        raise NotImplementedError

    def states(self, *, is_classifier: bool) -> dict[str, Value]:
        """Every token's state, in place of the head's output.

        For a classifier it is the mean over the upper third, but for the last layer, where
        training has left little but its own labels.
        """
        count = self.config["num_hidden_layers"]
        layers = self.layers(count - is_classifier, for_head=False)
        return {
            "states": self.graph.op("Mean", *layers[2 * count // 3 - 1 if is_classifier else -1 :])
        }

    def first_token(self) -> Value:
        self._layers = self.layers(self.config["num_hidden_layers"], for_head=True)
        return self._layers[-1]

    def upper_states(self) -> dict[str, Value]:
        """After `build`, a classifier's `states` from the same pass."""
        return {"states": self.graph.op("Mean", *self._layers[2 * len(self._layers) // 3 - 1 : -1])}

    def layers(self, count: int, *, for_head: bool) -> list[Value]:
        op, hidden, outputs = self.graph.op, self.embedded(), []
        for index in range(count):
            name = f"{self.prefix}.encoder.layer.{index}"
            # The head reads only the first token, so the last layer computes no other.
            last = for_head and index == count - 1
            queries = self.graph.first_row(hidden) if last else hidden
            mixed = self.attention(queries, hidden, f"{name}.attention.self", last=last)
            mixed = self.dense(mixed, f"{name}.attention.output.dense")
            hidden = self.norm(op("Add", mixed, queries), f"{name}.attention.output.LayerNorm")
            inner = op("Gelu", self.dense(hidden, f"{name}.intermediate.dense"))
            outer = self.dense(inner, f"{name}.output.dense", self.outer_method)
            hidden = self.norm(op("Add", outer, hidden), f"{name}.output.LayerNorm")
            outputs.append(hidden)
        return outputs


class Bert(_Encoder):
    """BERT, RoBERTa and XLM-RoBERTa."""

    method = outer_method = "int8"

    def embedded(self) -> Value:
        graph, op, prefix = self.graph, self.graph.op, self.prefix
        is_bert = prefix == "bert"
        ids, types = graph.input("ids"), graph.input("types")
        first_position = 0 if is_bert else self.config["pad_token_id"] + 1
        rows = {
            "word": ids,
            "position": op("Add", graph.positions(ids), first_position),
            "token_type": types if is_bert else op("Mul", types, 0),
        }
        parts = [
            graph.lookup(self.weights.stored(f"{prefix}.embeddings.{kind}_embeddings.weight"), row)
            for kind, row in rows.items()
        ]
        return self.norm(op("Sum", *parts), f"{prefix}.embeddings.LayerNorm")

    def build(self) -> dict[str, Value]:
        is_bert = self.prefix == "bert"
        pooler = "bert.pooler.dense" if is_bert else "classifier.dense"
        head = "classifier" if is_bert else "classifier.out_proj"
        pooled = self.graph.op("Tanh", self.dense(self.first_token(), pooler, "float"))
        return {"logits": self.dense(pooled, head, "float")}

    def attention(self, queries: Value, hidden: Value, name: str, *, last: bool) -> Value:
        if last:
            return self._attention_of_one(queries, hidden, name)
        graph, op, heads = self.graph, self.graph.op, self.heads
        # One product makes queries, keys and values, with the scores' scale folded in.
        scales = {"query": math.sqrt(heads / self.config["hidden_size"]), "key": 1, "value": 1}
        weight, bias = (
            np.concatenate([self.weights[f"{name}.{p}.{kind}"] * s for p, s in scales.items()])
            for kind in ("weight", "bias")
        )
        joined = graph.linear(hidden, weight, bias, method=self.method)
        joined = op("Transpose", op("Reshape", joined, [0, 3, heads, -1]), perm=[1, 2, 0, 3])
        query, key, value = (op("Gather", joined, part) for part in range(3))
        return graph.attend(op("MatMul", query, op("Transpose", key, perm=[0, 2, 1])), value)

    def _attention_of_one(self, first: Value, hidden: Value, name: str) -> Value:
        """With one query, project it and its result, instead of every token's key and value."""
        graph, op, heads = self.graph, self.graph.op, self.heads
        width = self.config["hidden_size"]
        key, value = (
            self.weights[f"{name}.{part}.weight"].reshape(heads, -1, width)
            for part in ("key", "value")
        )
        query = graph.split_heads(self.dense(first, f"{name}.query"), heads)
        # The keys' bias adds the same to every score, which the softmax ignores.
        pattern = op("Reshape", op("MatMul", query, key / math.sqrt(width / heads)), [heads, -1])
        mixed = op("MatMul", op("Softmax", op("Gemm", pattern, hidden, transB=1)), hidden)
        values = op("MatMul", op("Unsqueeze", mixed, [1]), value.transpose(0, 2, 1))
        return op("Add", op("Reshape", values, [1, -1]), self.weights[f"{name}.value.bias"])


class Deberta(_Encoder):
    """DeBERTa-v3, whose attention adds two terms for the distance between tokens."""

    method = "int8_per_token"
    outer_method = "int8_rotated"

    def embedded(self) -> Value:
        graph = self.graph
        ids = graph.input("ids")
        self._prepare_distances(ids)
        words = graph.lookup(self.weights.stored("deberta.embeddings.word_embeddings.weight"), ids)
        return self.norm(words, "deberta.embeddings.LayerNorm")

    def build(self) -> dict[str, Value]:
        pooled = self.graph.op("Gelu", self.dense(self.first_token(), "pooler.dense", "float"))
        return {"logits": self.dense(pooled, "classifier", "float")}

    def _prepare_distances(self, ids: Value) -> None:
        graph, op = self.graph, self.graph.op
        table = self.weights["deberta.encoder.rel_embeddings.weight"]
        centred = table - table.mean(axis=1, keepdims=True)
        spread = np.sqrt(centred.var(axis=1, keepdims=True) + self.config["layer_norm_eps"])
        self._distances = (
            centred / spread * self.weights["deberta.encoder.LayerNorm.weight"]
            + self.weights["deberta.encoder.LayerNorm.bias"]
        )

        longest = self.config["max_position_embeddings"]
        positions = graph.positions(ids)
        distance = op("Sub", op("Unsqueeze", positions, [1]), positions)
        rows = op("Gather", self._bucket_rows(longest), op("Add", distance, longest - 1))
        # A short sequence touches few rows of the table. Only those are multiplied.
        flat = op("Reshape", rows, [-1])
        self._low, self._high = op("ReduceMin", flat), op("Add", op("ReduceMax", flat), 1)
        self._rows = op("Expand", op("Sub", rows, self._low), [self.heads, 1, 1])

    def _bucket_rows(self, longest: int) -> Any:
        """Give each distance its row: exact when near, on a logarithmic scale when far."""
        buckets = self.config["position_buckets"]
        near = buckets // 2
        distance = np.arange(1 - longest, longest)
        size = np.abs(distance)
        growth = np.log(np.maximum(size, near) / near) / math.log((longest - 1) / near)
        bucket = np.where(size <= near, size, np.ceil(growth * (near - 1)) + near)
        return np.clip(np.sign(distance) * bucket + buckets, 0, 2 * buckets - 1).astype(np.int64)

    def _projected_distances(self, name: str) -> Floats:
        weight, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        rows: Floats = self._distances @ weight.T + bias
        return rows.reshape(len(rows), self.heads, -1).transpose(1, 0, 2)

    def attention(self, queries: Value, hidden: Value, name: str, *, last: bool) -> Value:
        graph, op, heads = self.graph, self.graph.op, self.heads
        scale = 1 / math.sqrt(3 * self.config["hidden_size"] / heads)
        query = graph.split_heads(self.dense(queries, f"{name}.query_proj"), heads)
        key = graph.split_heads(self.dense(hidden, f"{name}.key_proj"), heads, transposed=True)
        far_keys = self._projected_distances(f"{name}.key_proj").transpose(0, 2, 1)
        far_queries = self._projected_distances(f"{name}.query_proj")
        to_distance = op("MatMul", query, op("Slice", far_keys, self._low, self._high, [2]))
        from_distance = op("MatMul", op("Slice", far_queries, self._low, self._high, [1]), key)
        rows = graph.first_row(self._rows, axis=1) if last else self._rows
        scores = op(
            "Sum",
            op("MatMul", query, key),
            op("GatherElements", to_distance, rows, axis=2),
            op("GatherElements", from_distance, rows, axis=1),
        )
        values = graph.split_heads(self.dense(hidden, f"{name}.value_proj"), heads)
        return graph.attend(op("Mul", scores, scale), values)
