"""Writes a checkpoint's graph and weights."""

from pathlib import Path

from jevfilter.judges.checkpoint import Checkpoint
from jevfilter.judges.local.graphs import WEIGHTS_FILE, Outputs, family_of
from jevfilter.judges.local.graphs.builder import GraphBuilder
from jevfilter.judges.local.graphs.encoders import Bert, Deberta
from jevfilter.judges.local.graphs.t5 import T5
from jevfilter.judges.local.graphs.weights import Weights

_GRAPHS: dict[str | None, type[Bert | Deberta | T5]] = {"bert": Bert, "deberta": Deberta, "t5": T5}


def convert(
    checkpoint: Checkpoint,
    path: Path,
    *,
    quantise: bool,
    outputs: Outputs = "logits",
    adapter: Path | None = None,
) -> None:
    """Write the graph to `path`, and its weights beside it."""
    config = checkpoint.config
    with path.with_name(WEIGHTS_FILE).open("wb") as file:
        graph = GraphBuilder(file, quantise=quantise)
        kind = _GRAPHS[family_of(config, needs_head=False)]
        model = kind(graph, Weights(checkpoint.weight_files, adapter), config)
        if outputs == "logits" or isinstance(model, T5):
            values = model.build()
        elif outputs == "both":
            values = model.build() | model.upper_states()
        else:
            values = model.states(is_classifier=checkpoint.entailment_index is not None)
        path.write_bytes(graph.finish(values))
