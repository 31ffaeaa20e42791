"""Our ONNX graphs, against transformers on the same weights."""

import numpy as np
import pytest
import torch
import transformers

from jevfilter.judges.checkpoint import Checkpoint
from jevfilter.judges.local.graphs import family_of
from jevfilter.judges.local.language import LabelTree
from jevfilter.judges.local.models import DEFAULTS
from jevfilter.judges.local.networks import load_network
from jevfilter.judges.local.torch_networks import torch_network
from jevfilter.judges.tokens import PlainTokenizer

SENTENCE = "The ferry leaves the harbour every hour, and crosses the bay in twenty minutes. "


@pytest.fixture(autouse=True)
def _scratch_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("JEVFILTER_CACHE", str(tmp_path_factory.getbasetemp() / "converted"))


def inputs_for(checkpoint, length):
    tokenizer = PlainTokenizer(checkpoint.download() / "tokenizer.json")
    pair = tokenizer.pair_template()
    first = [*pair.before, *tokenizer.ids(SENTENCE * 40)[:length], *pair.between]
    second = [*tokenizer.ids("How often does the ferry sail?"), *pair.after]
    return {
        "ids": first + second,
        "types": [0] * len(first) + [pair.second_type] * len(second),
        # A tree: the root, two branches, and a second token on the first.
        "nodes": [0, 334, 1781, 150],
        "depths": [0, 1, 2, 1],
        "visible": [[1, 0, 0, 0], [1, 1, 0, 0], [1, 1, 1, 0], [1, 0, 0, 1]],
    }


@pytest.mark.parametrize(
    "name",
    [
        DEFAULTS["relevance"],
        DEFAULTS["statements"],
        DEFAULTS["questions"],
        "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1",
    ],
)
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
