"""Which images a judge may be shown."""

import io

from jevfilter._util.model import per_model
from jevfilter.core.answers import NotJudged
from jevfilter.core.errors import require_extra
from jevfilter.core.image import Image

ROLE = "images"
"""A judge that can see lists this among its `roles`."""

MAX_IMAGES = 8
MAX_BYTES = 4_000_000
"""Of all the images that go with one text."""
MAX_PIXELS = 25_000_000
FORMATS = ("PNG", "JPEG", "WEBP", "GIF")

BLIND = NotJudged(cause="unreadable", message="it has an image, and this judge cannot see")


def problem_with(images: tuple[Image, ...]) -> NotJudged | None:
    """Why no judge may be shown these. It reads only their headers."""
    if len(images) > MAX_IMAGES:
        return _too_long(f"it has {len(images):,} images, over the limit of {MAX_IMAGES}")
    if (size := sum(len(image.data) for image in images)) > MAX_BYTES:
        return _too_long(f"its images have {size:,} bytes, over the limit of {MAX_BYTES:,}")
    return next((found for found in map(media_type, images) if isinstance(found, NotJudged)), None)


@per_model
def media_type(image: Image) -> str | NotJudged:
    require_extra("Reading images", "images", "PIL")
    from PIL import Image as Pillow

    too_large = _too_long(f"an image is over the limit of {MAX_PIXELS:,} pixels")
    try:
        with Pillow.open(io.BytesIO(image.data), formats=FORMATS) as opened:
            if opened.width * opened.height > MAX_PIXELS:
                return too_large
            # A camera's JPEG may hold a preview too, which no browser shows.
            if opened.format != "MPO" and getattr(opened, "is_animated", False):
                return NotJudged(cause="unreadable", message="an image is animated")
            return "image/jpeg" if opened.format == "MPO" else f"image/{opened.format}".lower()
    except Pillow.DecompressionBombError:
        return too_large
    except (OSError, ValueError, SyntaxError, EOFError):
        return NotJudged(cause="unreadable", message="an image is no PNG, JPEG, WebP or GIF file")


def _too_long(message: str) -> NotJudged:
    return NotJudged(cause="too_long", message=message)
