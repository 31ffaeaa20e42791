"""Teaches the tiny checkpoint to denoise a note given an answer, as the diffusion classifier needs.

    python scripts/tiny_denoiser.py TINY_FOLDER NEW_FOLDER

Every third batch is of the single step's lessons, so that one model serves both ways of reading.
"""

from __future__ import annotations

import argparse
import random
import shutil
from pathlib import Path

import torch
import transformers

import parcels
from jevfilter.judges.canvas import wording
from jevfilter.judges.canvas.compiler import WIDTH_STEP, Read, Sheet
from jevfilter.judges.canvas.engine import frame_of
from jevfilter.judges.canvas.rivals import requests_for
from jevfilter.judges.canvas.template import Slot
from tiny_checkpoint import CANVAS_LENGTH, VOCABULARY_SIZE, Lessons, train

ASKED = ("damaged", "colour", "city")


class Both(Lessons):
    def batch(self, progress: float) -> tuple[list[Read], torch.Tensor]:
        if self._rng.random() < 1 / 3:
            return super().batch(0.4)
        lessons = [self._noisy_note() for _ in range(24)]
        width = max(len(clean) for _, _, clean in lessons)
        width = min(width + -width % WIDTH_STEP, CANVAS_LENGTH)
        pads = [self._tokenizer.token(wording.PAD)] * width
        reads = [
            Read(
                prompt,
                (*shown, *pads)[:width],
                tuple(Slot(n, ()) for n in range(len(clean)))[:width],
            )
            for prompt, shown, clean in lessons
        ]
        return reads, torch.tensor([[*clean, *pads][:width] for _, _, clean in lessons])

    def _noisy_note(self) -> tuple[tuple[int, ...], list[int], list[int]]:
        rng: random.Random = self._rng
        name, case = rng.choice(ASKED), None
        while not case or name not in case.truth or "<" in case.text:
            case = parcels.case(rng, held_out=False, asides=rng.randrange(2))
        question, kept = parcels.QUESTIONS[name], rng.random()
        ask = requests_for(question)[question.labels.index(case.truth[name])]
        prompt = self._compiler.read(Sheet((), (), (), ()), self._tokenizer.ids(ask)).prompt
        clean = [*self._tokenizer.ids(case.text), self._tokenizer.token(wording.END_OF_TURN)]
        shown = [t if rng.random() < kept else rng.randrange(VOCABULARY_SIZE) for t in clean]
        return prompt, shown, clean


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tiny", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=600)
    args = parser.parse_args()
    torch.manual_seed(0)
    model = transformers.DiffusionGemmaForBlockDiffusion.from_pretrained(args.tiny)
    model.set_experts_implementation("eager")
    frame = frame_of(transformers.AutoTokenizer.from_pretrained(args.tiny))
    train(model.train(), Both(args.tiny, frame, seed=1), args.steps)
    model.save_pretrained(args.folder)
    for path in args.tiny.iterdir():
        if path.suffix != ".safetensors":
            shutil.copy(path, args.folder)


if __name__ == "__main__":
    main()
