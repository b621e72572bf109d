"""The pixels that a scorer's views need, besides its own thumbnail."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Int, UInt8
from PIL import Image

from eld_jax.decode.preprocess import Preprocessing, resized

# Of the usual filters, it leaves the least trace of how a picture was resized before.
FILTER = Image.Resampling.LANCZOS
_FILTER_REACH = 3
ZOOM = 4

Sizes = Int[np.ndarray, "n 2"]
Span = tuple[float, float]


@dataclass(frozen=True)
class Halved:
    """The picture in colour, at half of this size. It is made from the colour thumbnail."""

    height: int
    width: int

    @property
    def image_shape(self) -> tuple[int, int, int]:
        return self.height // 2, self.width // 2, 3

    @property
    def thumbnail(self) -> Preprocessing:
        return Preprocessing(self.height, self.width, 3)

    def __call__(self, picture: Image.Image) -> UInt8[np.ndarray, "h w 3"]:
        return self.of_thumbnails(self.thumbnail(picture)[None], np.array([picture.size]))[0]

    def of_thumbnails(
        self, thumbnails: UInt8[np.ndarray, "n H W 3"], sizes: Sizes
    ) -> UInt8[np.ndarray, "n h w 3"]:
        """`sizes` are the pictures' widths and heights."""
        height, width, _ = self.image_shape
        tall = Image.fromarray(thumbnails[:, : 2 * height, : 2 * width].reshape(-1, 2 * width, 3))
        halves = np.array(tall.reduce(2)).reshape(-1, *self.image_shape)
        kept = np.minimum(sizes, (self.width, self.height))
        is_enlarged = (kept != (self.width, self.height)).any(axis=1) & kept.all(axis=1)
        for size in np.unique(kept[is_enlarged], axis=0) if is_enlarged.any() else ():
            if (size != (width, height)).any():
                rows = (kept == size).all(axis=1)
                halves[rows] = self._of_enlarged(thumbnails[rows], *size.tolist())
        return halves

    def fitting(self, width: int, height: int) -> tuple[int, int]:
        """What a picture that is smaller than the thumbnail is shrunk to: a half, or a quarter."""
        share = 2 if width >= self.width // 2 and height >= self.height // 2 else 4
        return self.width // share, self.height // share

    def _of_enlarged(
        self, thumbnails: UInt8[np.ndarray, "n H W 3"], width: int, height: int
    ) -> UInt8[np.ndarray, "n h w 3"]:
        """A thumbnail repeats a small picture's pixels unevenly, which must not be seen."""
        own = resized(thumbnails, (width, height), Image.Resampling.NEAREST)
        shrunk = resized(own, self.fitting(width, height), FILTER)
        return resized(shrunk, self.image_shape[1::-1], Image.Resampling.NEAREST)


@dataclass(frozen=True)
class Detail:
    """The centre of the picture, as it is when the whole is `ZOOM` times this size."""

    height: int
    width: int
    channels: int

    @property
    def image_shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.channels

    def fits(self, width: Any, height: Any) -> Any:
        """For one size, or for arrays of them."""
        return (width >= ZOOM * self.width) & (height >= ZOOM * self.height)

    def spans(self, width: int, height: int) -> tuple[Span, Span]:
        """Where it lies in a picture of this size: across, and down."""
        scale = min(width / self.width, height / self.height) / ZOOM

        def centred(whole: int, part: float) -> Span:
            return (start := (whole - part) // 2), start + part

        return centred(width, scale * self.width), centred(height, scale * self.height)

    def __call__(self, picture: Image.Image) -> UInt8[np.ndarray, "h w c"]:
        """Of a picture that it fits."""
        (left, right), (top, bottom) = self.spans(*picture.size)
        margin = math.ceil(_FILTER_REACH * (right - left) / self.width)
        around = left - margin, top - margin, math.ceil(right) + margin, math.ceil(bottom) + margin
        part = picture.crop(around).convert("L" if self.channels == 1 else "RGB")
        inner = margin, margin, margin + right - left, margin + bottom - top
        pixels = np.asarray(part.resize((self.width, self.height), FILTER, inner))
        return pixels.reshape(self.image_shape)
