"""What decoders give: values as they are stored, or the reason why there are none."""

from typing import NamedTuple

import numpy as np
import xxhash
from jaxtyping import Shaped, UInt8

MAX_PIXELS = 300_000_000
TOO_LARGE = f"is larger than the limit of {MAX_PIXELS // 10**6} megapixels"
ARRAY, TIFF = "array", "TIFF"


class UnusableImage(Exception):
    """This image is skipped; the message is the cause."""


class MarkedFailed(UnusableImage):
    """Whoever wrote the dataset had no image for this row, and said so."""


class Raster(NamedTuple):
    """One image's stored values, with what its file says of them.

    Attributes:
        white: The largest value, if the file states a depth that is less than its type's.
        colours: How many bands make the colour: 1, 3, or 4 for CMYK. None if nothing says so.
        has_alpha: Whether the format leaves no doubt that the last band is opacity.
        is_inverted: Whether 0 is white.
        orientation: As in EXIF.
    """

    values: Shaped[np.ndarray, "h w *c"]
    format: str = ARRAY
    white: int | None = None
    colours: int | None = None
    has_alpha: bool = False
    is_premultiplied: bool = False
    is_inverted: bool = False
    orientation: int = 1

    @property
    def bands(self) -> int:
        return self.values.shape[2] if self.values.ndim == 3 else 1


def pixel_hash(pixels: UInt8[np.ndarray, "h w c"]) -> bytes:
    return xxhash.xxh3_128_digest(np.ascontiguousarray(pixels).data)
