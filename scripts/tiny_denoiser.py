"""Teaches the tiny checkpoint to denoise a note given its colour, for the diffusion classifier.

    python scripts/tiny_denoiser.py TINY_FOLDER NEW_FOLDER

Every third batch is of the single step's lessons, so that one model serves both ways of reading.
"""

from __future__ import annotations

import argparse
import shutil
from dataclasses import replace
from pathlib import Path

import torch
import transformers

import parcels
from jevfilter.judges import wording
from jevfilter.judges.canvas.baselines import requests_for
from jevfilter.judges.canvas.compiler import WIDTH_STEP, Read, Sheet
from jevfilter.judges.canvas.engine import frame_of
from jevfilter.judges.canvas.template import Slot
from tiny_checkpoint import VOCABULARY_SIZE, Lessons, train


class Both(Lessons):
    def batch(self, progress: float) -> tuple[list[Read], torch.Tensor]:
        if self._rng.random() < 1 / 3:
            return super().batch(0.4)
        lessons = [self._noisy_note() for _ in range(16)]
        width = max(len(clean) for _, clean in lessons)
        width += -width % WIDTH_STEP
        pads = [self._tokenizer.token(wording.PAD)] * width
        reads = [replace(read, canvas=(*read.canvas, *pads)[:width]) for read, _ in lessons]
        return reads, torch.tensor([[*clean, *pads][:width] for _, clean in lessons])

    def _noisy_note(self) -> tuple[Read, list[int]]:
        """The colour is the only word that the answer bears on, so its loss weighs most."""
        rng, ids, case = self._rng, self._tokenizer.ids, None
        while not case or "colour" not in case.truth or "<" in case.text:
            case = parcels.case(rng, held_out=False, asides=rng.randrange(2), mention=0.6)
        colour, kept = case.truth["colour"], rng.random()
        ask = requests_for(parcels.QUESTIONS["colour"])[parcels.COLOURS.index(colour)]
        prompt = self._compiler.read(Sheet((), (), (), ()), ids(ask)).prompt
        clean = [*ids(case.text), self._tokenizer.token(wording.END_OF_TURN)]
        shown = [t if rng.random() < kept else rng.randrange(VOCABULARY_SIZE) for t in clean]
        return Read(prompt, tuple(shown), (Slot(clean.index(*ids(f" {colour}")), ()),)), clean


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tiny", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=400)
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
