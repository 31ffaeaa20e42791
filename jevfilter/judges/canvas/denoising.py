"""A text's denoising loss under uniform noise: a bound on -log p(text), from a few reads. Pure.

At level `a` each token is kept with probability `a`, and is otherwise drawn from all V tokens.
So a clean token `v` shows as `j` with a probability proportional to

    w(j, v) = 1 + k * [j == v],    k = a * V / (1 - a).

Let `x` be the clean token at a position, `z` the one shown, and `p` the model's distribution for
the clean one. Going backwards, `z` turns into `j` at a rate that is proportional to

    r(j) = w(j, x) / w(z, x)                      for one who knows the text,
    s(j) = sum over v of p(v) w(j, v) / w(z, v)   for the model.

The divergence between those two processes is the loss: over all positions, and `a` from 0 to 1,

    L = integral of 1 / (a V) * sum over j != z of [s - r + r log(r / s)] da.

It is at least -log p(text), and equals that when `p` is the true posterior. The sums of `s` and
of `r` have closed forms. That of `log s` needs the whole vocabulary, which vLLM does not return,
so all but its term for `x` is estimated from a few tokens that are drawn at random.
"""

import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

OTHERS = 16
"""Tokens drawn to stand for the vocabulary."""


@dataclass(frozen=True)
class Noise:
    """One draw. It is made without knowing the label, so every label gets the same."""

    kept: float
    clean: Sequence[int]
    shown: Sequence[int]
    others: Sequence[int]
    vocabulary_size: int

    @property
    def tokens(self) -> tuple[int, ...]:
        """Those whose probabilities the loss needs."""
        return tuple(sorted({*self.clean, *self.shown, *self.others}))

    def loss(self, rows: Sequence[Mapping[int, float]]) -> float:
        """The integrand, given each position's probabilities. Its mean over levels is the loss."""
        positions = zip(self.clean, self.shown, rows, strict=False)
        return math.fsum(self._at(*position) for position in positions)

    def _at(self, x: int, z: int, p: Mapping[int, float]) -> float:
        size = self.vocabulary_size
        k = self.kept * size / (1 - self.kept)
        floor = 1 - min(p[z], 1) * k / (1 + k)  # s(j) = floor + k p(j)
        usual_r = 1 / (1 + k) if x == z else 1.0

        def logs(j: int, r: float) -> float:
            return r * math.log(r / (floor + k * p[j]))

        total = (size - 1) * (floor - usual_r) + k * (1 - min(p[z], 1))
        total += (
            size
            * math.fsum(logs(j, usual_r) for j in self.others if j not in (x, z))
            / len(self.others)
        )
        if x != z:
            total += logs(x, 1 + k) - k
        return total / (self.kept * size)


def draw(
    clean: Sequence[int], levels: int, vocabulary_size: int, chance: random.Random
) -> list[Noise]:
    """One draw at the middle of each of so many equal steps of the level."""
    draws = []
    for step in range(levels):
        kept = (step + 0.5) / levels
        shown = [x if chance.random() < kept else chance.randrange(vocabulary_size) for x in clean]
        others = chance.sample(range(vocabulary_size), min(OTHERS, vocabulary_size))
        draws.append(Noise(kept, clean, shown, others, vocabulary_size))
    return draws
