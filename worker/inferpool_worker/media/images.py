"""From an image file to the picture that a person would see."""

import io
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import ExifTags, Image

from inferpool_worker.schema import invalid

MOST_PIXELS = 64_000_000
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF")
_WHITE = (255, 255, 255, 255)
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_KEEP_SIZE = (None, _TURNS[2], _TURNS[3], _TURNS[4])


@contextmanager
def _opened(data: bytes, param: str) -> Iterator[Image.Image]:
    too_large = invalid(param, f"is above the limit of {MOST_PIXELS:,} pixels", "media_too_large")
    try:
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
        if image.width * image.height > MOST_PIXELS:
            raise too_large
        yield image
    except Image.DecompressionBombError:
        raise too_large from None
    except (OSError, ValueError, SyntaxError, EOFError):
        problem = "is damaged, or is not PNG, JPEG, WebP or GIF" if data else "is empty"
        raise invalid(param, problem, "invalid_media") from None


def _turn(image: Image.Image) -> Image.Transpose | None:
    """What makes it upright. A PNG's own `getexif` would decode it, to look behind the pixels."""
    return _TURNS.get(Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1))


def size_of(data: bytes, param: str) -> tuple[int, int]:
    """Width and height when upright, from the header alone."""
    with _opened(data, param) as image:
        return image.size if _turn(image) in _KEEP_SIZE else (image.height, image.width)


def picture_of(data: bytes, param: str) -> Image.Image:
    """Upright, in RGB, and on white where it is transparent. Of an animation, the first frame."""
    with _opened(data, param) as image:
        turn = _turn(image)
        if image.mode.startswith("I"):  # 16-bit grey, which a conversion would clip
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if image.has_transparency_data:
            paper = Image.new("RGBA", image.size, _WHITE)
            image = Image.alpha_composite(paper, image.convert("RGBA"))
        return image.convert("RGB") if turn is None else image.convert("RGB").transpose(turn)
