"""A picture that goes with a text. It is always bytes: nothing here opens a file or a URL."""

import base64
import binascii
from collections.abc import Iterable
from typing import Self

from pydantic import ConfigDict, Field

from jevfilter._util.model import Model


class Image(Model):
    """The bytes of a PNG, JPEG, WebP or GIF file. In JSON they are base64."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    data: bytes = Field(repr=False, strict=True)

    @classmethod
    def _from_base64(cls, text: str) -> Self:
        """Also from a data URL. Raise `ValueError` for any other URL."""
        encoded = text.partition(";base64,")[2] if text.startswith("data:") else text
        try:
            return cls(data=base64.b64decode("".join(encoded.split()) or "!", validate=True))
        except (binascii.Error, ValueError):
            raise ValueError("an image must be base64, or a data URL. No URL is fetched") from None

    @property
    def _base64(self) -> str:
        return base64.b64encode(self.data).decode()


def as_images(given: Iterable[Image | bytes]) -> tuple[Image, ...]:
    images = [] if isinstance(given, str | bytes) else list(given)
    if isinstance(given, str | bytes) or not all(isinstance(i, Image | bytes) for i in images):
        raise TypeError("`images` takes a list of bytes. No file is opened, and no URL is fetched")
    return tuple(i if isinstance(i, Image) else Image(data=i) for i in images)
