"""The other ways to run the reranker that were tried, beside ours. Run it to see what suits a CPU.

    pip install openvino && python benchmarks/runtimes.py DATA_FOLDER

Each gets one thread and sequences that are tokenised already, so only the model's time counts.
"""

from __future__ import annotations

import argparse
import collections
import json
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import numpy as np
import onnxruntime

from common import processor, queries
from jevfilter.judges.checkpoint import Checkpoint
from jevfilter.judges.local import networks
from jevfilter.judges.local.graphs.convert import convert
from jevfilter.judges.local.graphs.encoders import Bert
from jevfilter.judges.local.models import DEFAULTS
from peers import exported
from peers.exported import Feed

Run = Callable[[Feed], np.ndarray]
RERANKER = Checkpoint(DEFAULTS["relevance"])


def in_groups(run: Run, size: int) -> Run:
    """Sort a padded batch by length, and run so many at a time, cut to their longest."""

    def grouped(feed: Feed) -> np.ndarray:
        lengths, logits = feed["attention_mask"].sum(axis=1), np.zeros(len(feed["input_ids"]))
        for rows in np.array_split(np.argsort(lengths), len(lengths) // size):
            logits[rows] = run({k: v[rows, : lengths[rows].max()] for k, v in feed.items()})
        return logits

    return grouped


def ours(path: Path) -> Run:
    network = networks._onnx_network(path)
    return in_groups(
        lambda f: network({"ids": f["input_ids"][0], "types": f["token_type_ids"][0]})[0], 1
    )


def fused(folder: Path) -> Path:
    """Our graph, with ONNX Runtime's own operator for attention."""
    plain = Bert.attention

    def attention(self: Bert, queries: str, hidden: str, name: str, *, last: bool) -> str:
        if last:
            return plain(self, queries, hidden, name, last=True)
        op, parts = self.graph.op, ("query", "key", "value")
        weight, bias = (
            np.concatenate([self.weights[f"{name}.{p}.{k}"] for p in parts])
            for k in ("weight", "bias")
        )
        joined, width = (
            op("Unsqueeze", self.graph.linear(hidden, weight, bias, method="int8"), [0]),
            weight.shape[1],
        )
        each = [op("Slice", joined, [n * width], [(n + 1) * width], [2]) for n in range(3)]
        mixed = op("MultiHeadAttention", *each, num_heads=self.heads)
        self.graph._nodes[-1].domain = "com.microsoft"
        return op("Squeeze", mixed, [0])

    with mock.patch.object(Bert, "attention", attention):
        convert(RERANKER, folder / "model.onnx", quantise=True)
    return folder / "model.onnx"


def on_openvino(path: Path) -> Run:
    import openvino

    settings = {"INFERENCE_NUM_THREADS": 1, "NUM_STREAMS": 1, "ENABLE_CPU_PINNING": False}
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    return in_groups(lambda feed: request.infer(feed)[0].ravel(), 1)


def share_in_products(path: Path, feed: Feed, folder: Path) -> float:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.enable_profiling = 1, True
    options.profile_file_prefix = str(folder / "profile")
    session = onnxruntime.InferenceSession(path, options)
    for ids, mask, types in zip(*feed.values(), strict=True):
        session.run(None, {"ids": ids[: mask.sum()], "types": types[: mask.sum()]})
    spent: collections.Counter[bool] = collections.Counter()
    for event in json.loads(Path(session.end_profiling()).read_text()):
        if event["cat"] == "Node":
            spent["MatMul" in event["args"]["op_name"]] += event["dur"]
    return spent[True] / spent.total()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder of labelled sets")
    data, feed = parser.parse_args().data, exported.feeder()
    sets = [
        [feed(*query) for query in queries(data, *which)]
        for which in (("trecqa", 4), ("scifact", 1))
    ]
    static = exported.static_int8(
        feed(query, [p]) for query, own in queries(data, "trecqa", 8)[4:] for p in own
    )
    own, dynamic = (
        networks._converted(RERANKER, "int8"),
        exported.session(exported.dynamic_int8(), 1),
    )
    with tempfile.TemporaryDirectory() as name:
        ways = {
            "Ours: int8, one sequence at a time": ours(own),
            "Ours, with fused attention": ours(fused(Path(name))),
            "Ours, in float32": ours(networks._converted(RERANKER, "float32")),
            "Exported, dynamic int8, one at a time": in_groups(dynamic, 1),
            "The same, in batches of 4 by length": in_groups(dynamic, 4),
            "Exported, static int8, one at a time": in_groups(exported.session(static, 1), 1),
            "OpenVINO, float32": on_openvino(exported.float32()),
            "OpenVINO, static int8": on_openvino(static),
        }
        shares = [f"{share_in_products(own, feeds[0], Path(name)):.0%}" for feeds in sets]
        exact = [np.concatenate(list(map(ways["Ours, in float32"], feeds))) for feeds in sets]
        times: dict[tuple[str, int], list[float]] = collections.defaultdict(list)
        gaps: dict[str, float] = collections.defaultdict(float)
        for _ in range(15):
            for way, run in ways.items():
                for number, feeds in enumerate(sets):
                    start = time.process_time()
                    logits = np.concatenate(list(map(run, feeds)))
                    times[way, number].append(time.process_time() - start)
                    gaps[way] = max(gaps[way], np.abs(logits - exact[number]).mean())
    print(f"{processor()}. Matrix products take {' and '.join(shares)} of our time.\n")
    print("| Way | Speed on TrecQA | On SciFact | Mean error in log-odds |\n|---|---|---|---|")
    for way in ways:
        speeds = (
            statistics.median(times[next(iter(ways)), n]) / statistics.median(times[way, n])
            for n in (0, 1)
        )
        print(f"| {way} | {' | '.join(f'{speed:.2f}' for speed in speeds)} | {gaps[way]:.2f} |")


if __name__ == "__main__":
    main()
