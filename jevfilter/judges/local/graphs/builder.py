"""Writes an ONNX graph, streaming its weights to disk so that memory stays small."""

import functools
import itertools
from collections.abc import Mapping
from typing import Any, BinaryIO, Literal

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from jevfilter.judges.local.graphs import WEIGHTS_FILE

Floats = NDArray[np.float32]
Value = str
"""The name of a tensor in the graph."""

Method = Literal["float", "int8", "int8_per_token", "int8_rotated"]
"""How a matrix product is computed in a quantised graph, from the fastest int8 to the finest.

`int8` has one scale for the whole input. A few huge tokens then leave the others no precision,
so `int8_per_token` gives each its own. A few huge channels do the same within a token, so
`int8_rotated` first spreads them out with a Hadamard rotation, which the weights undo.
"""

_INLINE_BYTES = 1024
_ALIGNMENT = 65536  # ONNX Runtime maps weights from disk only at page boundaries.
# Without VNNI, x86 adds pairs of uint8 * int8 products in 16 bits. Weights of seven bits
# cannot overflow that, so every CPU computes the same products.
_INT8_RANGE = 63
_ROTATION = (functools.reduce(np.kron, [np.array([[1, 1], [1, -1]])] * 6) / 8).astype(np.float32)


def _quantised(weight: Floats) -> tuple[NDArray[np.int8], Floats]:
    scale = np.maximum(np.abs(weight).max(axis=1), 1e-12) / _INT8_RANGE
    return np.rint(weight.T / scale).astype(np.int8), scale


class GraphBuilder:
    """Collects nodes over `[tokens, width]` tensors."""

    def __init__(self, weights: BinaryIO, *, quantise: bool) -> None:
        self._weights = weights
        self._quantise = quantise
        self._names = (f"v{number}" for number in itertools.count())
        self._nodes: list[onnx.NodeProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._constants: list[TensorProto] = []
        self._levelled: dict[Value, tuple[Value, Value]] = {}

    def input(self, name: str, rank: int = 1) -> Value:
        """Declare an int64 input."""
        self._inputs.append(helper.make_tensor_value_info(name, TensorProto.INT64, [None] * rank))
        return name

    def constant(self, value: Any) -> Value:
        """Store an array. Python floats become float32, and integers int64."""
        array = np.asarray(value, dtype=np.float32 if isinstance(value, float) else None)
        name = next(self._names)
        if array.nbytes <= _INLINE_BYTES:
            self._constants.append(numpy_helper.from_array(array, name))
            return name
        offset = self._weights.seek(-self._weights.tell() % _ALIGNMENT, 1)
        self._weights.write(np.ascontiguousarray(array).data)
        tensor = TensorProto(
            name=name,
            dims=array.shape,
            data_type=helper.np_dtype_to_tensor_dtype(array.dtype),
            data_location=TensorProto.EXTERNAL,
        )
        place = {"location": WEIGHTS_FILE, "offset": offset, "length": array.nbytes}
        for key, entry in place.items():
            tensor.external_data.add(key=key, value=str(entry))
        self._constants.append(tensor)
        return name

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> Value:
        """Add a node. An input that is not a `Value` is stored as a constant."""
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        output = next(self._names)
        domain = "com.microsoft" if kind == "DynamicQuantizeMatMul" else ""
        self._nodes.append(helper.make_node(kind, names, [output], domain=domain, **attributes))
        return output

    def linear(
        self, x: Value, weight: Floats, bias: Floats | None = None, *, method: Method
    ) -> Value:
        """Compute `x @ weight.T + bias`."""
        if method == "float" or not self._quantise:
            product = self.op("MatMul", x, weight.T)
        elif method == "int8":
            rest = () if bias is None else ("", bias)
            return self.op("DynamicQuantizeMatMul", x, *_quantised(weight), *rest)
        else:
            width = weight.shape[1]
            if method == "int8_rotated" and width % len(_ROTATION) == 0:
                blocks = self.op("Reshape", x, [-1, len(_ROTATION)])
                x = self.op("Reshape", self.op("MatMul", blocks, _ROTATION), [-1, width])
                weight = (weight.reshape(-1, len(_ROTATION)) @ _ROTATION).reshape(-1, width)
            if x not in self._levelled:
                peak = self.op("Add", self.op("ReduceMax", self.op("Abs", x), [-1]), 1e-12)
                self._levelled[x] = self.op("Div", x, peak), peak
            level, peak = self._levelled[x]
            scaled = self.op("DynamicQuantizeMatMul", level, *_quantised(weight))
            product = self.op("Mul", scaled, peak)
        return product if bias is None else self.op("Add", product, bias)

    def lookup(self, table: Any, ids: Value) -> Value:
        """Take rows of an embedding table, which stays in its stored precision."""
        return self.op("Cast", self.op("Gather", table, ids), to=TensorProto.FLOAT)

    def positions(self, ids: Value) -> Value:
        """Count 0, 1, 2 and so on along a sequence."""
        return self.op("Range", 0, self.op("Size", ids), 1)

    def first_row(self, x: Value, axis: int = 0) -> Value:
        """Keep only the first token."""
        return self.op("Slice", x, [0], [1], [axis])

    def split_heads(self, x: Value, heads: int, *, transposed: bool = False) -> Value:
        """Reshape to `[heads, tokens, size]`, or to `[heads, size, tokens]`."""
        order = [1, 2, 0] if transposed else [1, 0, 2]
        return self.op("Transpose", self.op("Reshape", x, [0, heads, -1]), perm=order)

    def attend(self, scores: Value, values: Value) -> Value:
        """Average each head's `values` by the softmax of `scores`, and join the heads again."""
        mixed = self.op("MatMul", self.op("Softmax", scores), values)
        return self.op("Reshape", self.op("Transpose", mixed, perm=[1, 0, 2]), [0, -1])

    def finish(self, outputs: Mapping[str, Value]) -> bytes:
        """Serialise the graph, with these float outputs."""
        self._nodes += [helper.make_node("Identity", [v], [name]) for name, v in outputs.items()]
        graph = helper.make_graph(
            self._nodes,
            "jevfilter",
            self._inputs,
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
            self._constants,
        )
        opsets = [helper.make_opsetid("", 20), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=9)
        return bytes(model.SerializeToString())
