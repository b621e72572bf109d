"""The one path from a picture to the pixels that a scorer sees."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from jaxtyping import Float32, UInt8
from PIL import Image

from eld_jax.decode.media import IMAGES, TEXT, Medium
from eld_jax.errors import InputError
from eld_jax.options import Resize

_FILTERS = {"box": Image.Resampling.BOX, "bicubic": Image.Resampling.BICUBIC}
_MAX_ASPECT = 16
LUMA = (0.299, 0.587, 0.114)

# The box filter on a stack, to a width and height, elsewhere than here. None if it cannot.
Shrink = Callable[[np.ndarray, tuple[int, int]], np.ndarray | None]


class Preparation(Protocol):
    """How a measure wants its pixels."""

    @property
    def image_shape(self) -> tuple[int, int, int]: ...

    def __call__(self, picture: Image.Image) -> UInt8[np.ndarray, "h w c"]:
        """`picture` is opaque and 8-bit: mode L or RGB."""
        ...


@dataclass(frozen=True)
class Preprocessing:
    """Squash the whole image to one size.

    `box` resizes in RGB and then takes luma, as ImageNet64 was made. `bicubic` takes luma first,
    as the official ELD release does. With `is_text`, the input is passages of `width` tokens.
    """

    height: int = 64
    width: int = 64
    channels: int = 1
    resize: Resize = "box"
    is_text: bool = False

    def __post_init__(self) -> None:
        if self.resize not in _FILTERS:
            raise InputError(f"resize must be box or bicubic, not {self.resize!r}")
        if self.channels not in (1, 3) or min(self.height, self.width) < 1:
            raise InputError(f"images cannot have the shape {self.image_shape}")

    def __str__(self) -> str:
        return self.medium.describe(self.image_shape, self.resize)

    @property
    def medium(self) -> Medium:
        return TEXT if self.is_text else IMAGES

    @property
    def image_shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.channels

    @property
    def dimensions(self) -> int:
        return self.height * self.width * self.channels

    def size_at(self, reach: float) -> str:
        width, height = (f"{reach * side:.0f}" for side in (self.width, self.height))
        return f"{width} pixels" if self.width == self.height else f"{width}x{height} pixels"

    def reach(self, width: Any, height: Any) -> Any:
        """The size of a picture as a multiple of this one. For one size, or for arrays of them."""
        return np.minimum(np.float32(width) / self.width, np.float32(height) / self.height)

    def __call__(self, picture: Image.Image) -> UInt8[np.ndarray, "h w c"]:
        if self.resize == "bicubic":
            picture = self._in_mode(picture)
        picture = picture.resize((self.width, self.height), _FILTERS[self.resize])
        return np.asarray(self._in_mode(picture)).reshape(self.image_shape)

    def of_stack(self, stack: UInt8[np.ndarray, "n h w *c"]) -> UInt8[np.ndarray, "n h w c"]:
        """The same pixels, of many small images at once."""
        if self.resize == "bicubic":
            stack = self._stack_in_mode(stack)
        stack = resized(stack, (self.width, self.height), _FILTERS[self.resize])
        return self._stack_in_mode(stack).reshape(-1, *self.image_shape)

    def _stack_in_mode(self, stack: UInt8[np.ndarray, "n h w *c"]) -> UInt8[np.ndarray, "n h w *d"]:
        if stack.shape[3:] == ((3,) if self.channels == 3 else ()):
            return stack
        tall = np.asarray(self._in_mode(Image.fromarray(stack.reshape(-1, *stack.shape[2:]))))
        return tall.reshape(*stack.shape[:2], *tall.shape[1:])

    def _in_mode(self, picture: Image.Image) -> Image.Image:
        mode = "L" if self.channels == 1 else "RGB"
        return picture if picture.mode == mode else picture.convert(mode)

    def resize_weights(self, before: int, after: int) -> Float32[np.ndarray, "after before"]:
        return resize_weights(before, after, _FILTERS[self.resize])


def resized(
    stack: UInt8[np.ndarray, "n H W *c"], size: tuple[int, ...], kind: Image.Resampling
) -> UInt8[np.ndarray, "n h w *c"]:
    """Pillow resizes rows and then columns, so these pass as one tall and one wide picture."""
    (count, height, width), channels = stack.shape[:3], stack.shape[3:]
    if width != size[0]:
        tall = Image.fromarray(stack.reshape(-1, width, *channels))
        stack = np.asarray(tall.resize((size[0], tall.height), kind))
        stack = stack.reshape(count, height, size[0], *channels)
    if height != size[1]:
        wide = Image.fromarray(stack.swapaxes(0, 1).reshape(height, -1, *channels))
        stack = np.asarray(wide.resize((wide.width, size[1]), kind))
        stack = stack.reshape(size[1], count, size[0], *channels).swapaxes(0, 1)
    return stack


def resize_weights(
    before: int, after: int, kind: Image.Resampling, span: tuple[float, float] | None = None
) -> Float32[np.ndarray, "after before"]:
    """A filter along one axis as a matrix, taken from Pillow so that the two agree."""
    identity = Image.fromarray(np.eye(before, dtype=np.float32))
    start, stop = span or (0, before)
    return np.asarray(identity.resize((before, after), kind, (0, start, before, stop)))


@dataclass(frozen=True)
class CentreCrop:
    """A classifier's preprocessing: a square in colour, `share` of the shorter side."""

    side: int
    share: float
    interpolation: str

    @property
    def image_shape(self) -> tuple[int, int, int]:
        return self.side, self.side, 3

    def __call__(self, picture: Image.Image) -> UInt8[np.ndarray, "side side 3"]:
        # Enlarging the whole of a long thin picture could fill the memory.
        picture = _centre(picture, [min(s, _MAX_ASPECT * min(picture.size)) for s in picture.size])
        shorter = int(self.side / self.share)
        width, height = (shorter * side // min(picture.size) for side in picture.size)
        kind = _FILTERS["bicubic"] if self.interpolation == "bicubic" else Image.Resampling.BILINEAR
        resized = picture.convert("RGB").resize((width, height), kind)
        return np.asarray(_centre(resized, [self.side] * 2))


def _centre(picture: Image.Image, size: list[int]) -> Image.Image:
    left, top = (round((whole - part) / 2) for whole, part in zip(picture.size, size, strict=True))
    return picture.crop((left, top, left + size[0], top + size[1]))
