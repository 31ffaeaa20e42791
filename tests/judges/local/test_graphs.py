"""Our ONNX graphs, against transformers on the same weights."""

import functools
import itertools

import numpy as np
import onnxruntime
import pytest
import torch
import transformers

from jevfilter.judges.checkpoint import Checkpoint
from jevfilter.judges.local.graphs import builder, family_of
from jevfilter.judges.local.language import LabelTree
from jevfilter.judges.local.models import DEFAULTS
from jevfilter.judges.local.networks import load_network
from jevfilter.judges.local.torch_networks import torch_network
from jevfilter.judges.tokens import PlainTokenizer

SENTENCE = "The ferry leaves the harbour every hour, and crosses the bay in twenty minutes. "

tokenizer_of = functools.cache(PlainTokenizer)


@pytest.fixture(autouse=True)
def _scratch_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("JEVFILTER_CACHE", str(tmp_path_factory.getbasetemp() / "converted"))


def inputs_for(checkpoint, length, text=SENTENCE * 40, query="How often does the ferry sail?"):
    tokenizer = tokenizer_of(checkpoint.download() / "tokenizer.json")
    pair = tokenizer.pair_template()
    first = [*pair.before, *tokenizer.ids(text)[:length], *pair.between]
    second = [*tokenizer.ids(query), *pair.after]
    return {
        "ids": first + second,
        "types": [0] * len(first) + [pair.second_type] * len(second),
        # A tree: the root, two branches, and a second token on the first.
        "nodes": [0, 334, 1781, 150],
        "depths": [0, 1, 2, 1],
        "visible": [[1, 0, 0, 0], [1, 1, 0, 0], [1, 1, 1, 0], [1, 0, 0, 1]],
    }


QUERIES = ["How often does the ferry sail?", "This text is about travel.", "Who built the bridge?"]
TEXTS = [
    "Boats cross twice a day in winter.",
    "The bridge was built by convicts in 1825, from local sandstone.",
    "Whisk three eggs with sugar, and bake for an hour.",
    "Tickets cost 4 euros. Dogs and bicycles travel free.",
]
INT8_ERRORS = {
    DEFAULTS["relevance"]: 0.2,
    DEFAULTS["statements"]: 0.2,
    DEFAULTS["questions"]: 0.4,
    "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1": 0.25,
}
"""The mean error in log-odds that each may have: about twice what was measured."""


def int8_error(checkpoint):
    exact, quantised = load_network(checkpoint, "float32"), load_network(checkpoint, "int8")
    errors = []
    for text, query in itertools.product([SENTENCE, *TEXTS], QUERIES):
        expected = exact(inputs := inputs_for(checkpoint, 99, text, query))
        likely = expected > -8 if checkpoint.kind == "language" else ...
        errors.append(np.abs(quantised(inputs) - expected)[likely].mean())
    return np.mean(errors)


@pytest.mark.parametrize("name", INT8_ERRORS)
def test_a_graph_computes_what_transformers_does(name):
    checkpoint = Checkpoint(name)
    assert family_of(checkpoint.config)
    reference = torch_network(checkpoint)
    exact, quantised = load_network(checkpoint, "float32"), load_network(checkpoint, "int8")
    for length in (1, 20, 495):
        inputs = inputs_for(checkpoint, length)
        expected = reference(inputs)
        np.testing.assert_allclose(exact(inputs), expected, atol=2e-3)
        likely = expected > -8 if checkpoint.kind == "language" else ...
        assert np.abs(quantised(inputs) - expected)[likely].mean() < 0.6
    assert int8_error(checkpoint) < INT8_ERRORS[name]


def product_error(folder, method):
    """The relative error of one int8 product."""
    rng = np.random.default_rng(0)
    x, weight, bias = (rng.normal(size=s).astype(np.float32) for s in ((9, 128), (64, 128), 64))
    with (folder / builder.WEIGHTS_FILE).open("wb") as file:
        graph = builder.GraphBuilder(file, quantise=True)
        found = graph.linear(graph.lookup(x, graph.input("ids")), weight, 3 * bias, method=method)
        (folder / "model.onnx").write_bytes(graph.finish({"out": found}))
    found = onnxruntime.InferenceSession(folder / "model.onnx").run(None, {"ids": np.arange(9)})[0]
    expected = x @ weight.T + 3 * bias
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


METHODS = ["int8", "int8_per_token", "int8_rotated"]


@pytest.mark.parametrize("method", METHODS)
def test_each_int8_product_is_within_its_rounding(tmp_path, method):
    assert product_error(tmp_path, method) < 0.02


@pytest.mark.parametrize("fault", ["scales", "bias", "bits"])
def test_a_graph_that_is_broken_on_purpose_fails_both_checks(tmp_path, monkeypatch, fault):
    quantised, linear = builder._quantised, builder.GraphBuilder.linear

    def without_bias(self, x, weight, bias=None, *, method):
        return linear(self, x, weight, None if self._quantise else bias, method=method)

    broken = {
        "scales": (builder, "_quantised", lambda w: (quantised(w)[0], 0.9 * quantised(w)[1])),
        "bias": (builder.GraphBuilder, "linear", without_bias),
        "bits": (builder, "_INT8_RANGE", 7),
    }
    monkeypatch.setattr(*broken[fault])
    monkeypatch.setenv("JEVFILTER_CACHE", str(tmp_path))
    assert min(product_error(tmp_path, method) for method in METHODS) > 0.02
    for name in (DEFAULTS["relevance"], DEFAULTS["statements"]):
        assert int8_error(Checkpoint(name)) > INT8_ERRORS[name]


def test_sharded_bfloat16_weights_are_read(tmp_path):
    original = Checkpoint(DEFAULTS["relevance"]).download()
    model = transformers.AutoModelForSequenceClassification.from_pretrained(original)
    model.to(torch.bfloat16).save_pretrained(tmp_path, max_shard_size="15MB")
    transformers.AutoTokenizer.from_pretrained(original).save_pretrained(tmp_path)
    checkpoint = Checkpoint(str(tmp_path))
    inputs = inputs_for(checkpoint, 20)
    assert len(checkpoint.weight_files) > 1
    found = load_network(checkpoint, "float32")(inputs)
    np.testing.assert_allclose(found, torch_network(checkpoint)(inputs), atol=2e-3)


def test_an_unfamiliar_variant_is_left_to_transformers():
    config = Checkpoint(DEFAULTS["statements"]).config
    assert family_of(config | {"conv_kernel_size": 3}) is None
    assert family_of(config | {"model_type": "modernbert"}) is None


def test_labels_that_start_alike_are_told_apart():
    tokenizer = PlainTokenizer(Checkpoint(DEFAULTS["questions"]).download() / "tokenizer.json")
    labels = ["very good", "very", "very bad", "1", "10", "xylophone", "zygote"]
    paths = LabelTree(labels, tokenizer, end=1).paths
    assert set(paths.values()) == set(range(len(labels)))
    assert not any(a != b and b[: len(a)] == a for a in paths for b in paths)
