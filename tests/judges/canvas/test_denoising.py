"""The diffusion classifier's loss against exact enumeration on a toy, and its reads."""

import itertools
import math
import random

import numpy as np
import pytest

import parcels
from jevfilter import Request, TorchJudge
from jevfilter._util import sync
from jevfilter.core.answers import answer_from
from jevfilter.judges.canvas import denoising
from jevfilter.judges.canvas.torch_engine import TorchEngine


def toy(size, length, seed):
    """A distribution over all texts, in which the tokens depend on each other."""
    return np.random.default_rng(seed).dirichlet(np.ones(size**length)).reshape([size] * length)


def noising(size, kept):
    return kept * np.eye(size) + (1 - kept) / size


def posterior(table, shown, kept):
    """The perfect denoiser: each position's clean token, given all that is shown."""
    joint, axes = table, range(table.ndim)
    for axis, token in enumerate(shown):
        shape = [-1 if other == axis else 1 for other in axes]
        joint = joint * noising(len(table), kept)[:, token].reshape(shape)
    sums = (joint.sum(tuple(other for other in axes if other != axis)) for axis in axes)
    return [dict(enumerate(row / row.sum())) for row in sums]


def exact_loss(text, size, denoiser, levels=200):
    """Every way to noise the text, each with its probability."""
    total = 0.0
    for kept in (np.arange(levels) + 0.5) / levels:
        for shown in itertools.product(range(size), repeat=len(text)):
            chance = noising(size, kept)[text, shown].prod()
            noise = denoising.Noise(kept, text, shown, range(size), size)
            total += chance * noise.loss(denoiser(shown, kept))
    return total / levels


@pytest.mark.parametrize("text", [(0, 0), (2, 1), (1, 0, 2)])
def test_with_a_perfect_denoiser_the_loss_is_the_texts_negative_log_probability(text):
    table = toy(3, len(text), seed=1)
    loss = exact_loss(text, 3, lambda shown, kept: posterior(table, shown, kept))
    assert loss == pytest.approx(-math.log(table[text]), abs=0.01)


def test_with_any_other_denoiser_it_is_a_bound():
    other, texts = toy(3, 2, seed=2), list(itertools.product(range(3), repeat=2))
    losses = [
        exact_loss(text, 3, lambda shown, _: posterior(other, shown, 0.5), 50) for text in texts
    ]
    assert 0.1 < sum(math.exp(-loss) for loss in losses) < 1


def test_sampled_noise_gives_bayes_rule_and_sharing_it_steadies_the_answer():
    size, text = 24, (3, 7)  # More tokens than are drawn to stand for the vocabulary.
    tables = [0.7 * toy(size, 2, seed=0) + 0.3 * toy(size, 2, seed) for seed in (1, 2, 3)]

    def loss(table, levels, seed):
        draws = denoising.draw(text, levels, size, random.Random(seed))
        return sum(n.loss(posterior(table, n.shown, n.kept)) for n in draws) / levels

    question, exact = parcels.QUESTIONS["city"], np.array([table[text] for table in tables])
    found = answer_from(question, [-loss(table, 3000, 0) for table in tables]).probabilities
    assert list(found.values()) == pytest.approx(exact / exact.sum(), abs=0.02)
    shared = [loss(tables[0], 8, seed) - loss(tables[1], 8, seed) for seed in range(50)]
    apart = [loss(tables[0], 8, seed) - loss(tables[1], 8, seed + 50) for seed in range(50)]
    assert np.std(shared) < np.std(apart) / 3


def test_every_label_gets_the_same_noise_over_all_of_the_text(tiny, monkeypatch):
    reads, run = [], TorchEngine.run
    monkeypatch.setattr(TorchEngine, "run", lambda *given: reads.append(given[1]) or run(*given))
    judge = TorchJudge(tiny, read="classifier", levels=3, canvas_length=16)
    text = " ".join(parcels.ASIDES[:3])  # 19 tokens and the end of the turn: two blocks.
    request = Request(text=text, questions={"city": parcels.QUESTIONS["city"]})
    first = sync.run(judge.aask(request))
    assert first.answers["city"].judged
    assert len(reads) == 3 * 3 * 2
    by_label = [reads[start : start + 6] for start in (0, 6, 12)]
    assert len({tuple(read.canvas for read in own) for own in by_label}) == 1
    assert len({own[0].prompt for own in by_label}) == 3
    assert len(reads[3].prompt) == len(reads[0].prompt) + 16
    again = judge.ask(request).answers["city"]
    assert reads[18:] == reads[:18]
    assert again.probabilities == pytest.approx(first.answers["city"].probabilities, abs=1e-3)
    assert first.fingerprint != TorchJudge(tiny, canvas_length=16).describe().fingerprint
