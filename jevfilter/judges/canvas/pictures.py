"""Decodes images here, so that every engine gets the same pixels and never a broken file."""

from __future__ import annotations

import base64
import io
import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

from jevfilter.core.errors import not_judged
from jevfilter.core.image import Image
from jevfilter.judges.images import FORMATS

if TYPE_CHECKING:
    from PIL.Image import Image as Pixels

PLACEHOLDER = "<|image|>"
"""Stands for an image in a prompt. The engine replaces it with the image's tokens."""

_PIXELS_PER_TOKEN = 48 * 48


@dataclass(frozen=True)
class Picture:
    png: bytes = field(repr=False)

    @classmethod
    def of(cls, pixels: Pixels) -> Self:
        file = io.BytesIO()
        pixels.save(file, "PNG", compress_level=1)
        return cls(file.getvalue())

    @property
    def pixels(self) -> Pixels:
        from PIL import Image as Pillow

        return Pillow.open(io.BytesIO(self.png)).convert("RGB")

    @property
    def data_url(self) -> str:
        return f"data:image/png;base64,{base64.b64encode(self.png).decode()}"


def decode(image: Image, tokens: int) -> Picture:
    """Give it as a browser shows it on white, with no more pixels than so many tokens hold."""
    from PIL import Image as Pillow
    from PIL import ImageOps

    try:
        with Pillow.open(io.BytesIO(image.data), formats=FORMATS) as opened:
            upright = ImageOps.exif_transpose(opened)
        if upright.mode == "I;16":  # Converting would clip it to white.
            upright = upright.point(lambda value: value / 256)
        shown = upright.convert("RGBA")
    except Exception:  # Pillow's decoders raise many kinds.
        raise not_judged("unreadable", "an image is damaged") from None
    scale = min(1, math.sqrt(tokens * _PIXELS_PER_TOKEN / (shown.width * shown.height)))
    # Image processors take a side of 1 or 3 pixels for the colour channels.
    width, height = (max(4, round(side * scale)) for side in shown.size)
    shown = shown.resize((width, height), Pillow.Resampling.BICUBIC)
    flat = Pillow.new("RGB", shown.size, "white")
    flat.paste(shown, mask=shown)
    return Picture.of(flat)


def strip(colour: str) -> Picture:
    """So long and thin that it takes the most tokens that any image can."""
    from PIL import Image as Pillow

    return Picture.of(Pillow.new("RGB", (8000, 4), colour))
