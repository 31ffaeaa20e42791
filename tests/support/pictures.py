"""Small image files."""

import io
import random

from PIL import Image


def saved(pixels, kind="PNG", **options):
    file = io.BytesIO()
    pixels.save(file, kind, **options)
    return file.getvalue()


def blotches(seed, size=(96, 64), kind="PNG"):
    coarse = Image.frombytes("RGB", (4, 4), random.Random(seed).randbytes(48))
    return saved(coarse.resize(size), kind)
