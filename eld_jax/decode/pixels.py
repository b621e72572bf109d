"""Arrays of any usual layout and dtype, as 8-bit pixels."""

import math

import numpy as np
import xxhash
from jaxtyping import Shaped, UInt8

from eld_jax.errors import InputError
from eld_jax.options import ValueRange

_CHANNELS = (1, 3, 4)


class UnusableImage(Exception):
    """This image is skipped; the message is the cause."""


def batch_shape(shape: tuple[int, ...]) -> tuple[int, ...] | None:
    """The shape as `[n, ...]` with one image per row, or None if it holds no images.

    Three axes are one image if the last could be channels, and gray images otherwise.
    """
    if len(shape) == 3:
        return (1, *shape) if shape[-1] in _CHANNELS else shape
    if len(shape) == 4 and (shape[-1] in _CHANNELS or shape[1] in _CHANNELS):
        return shape
    return None


def channels_last(image: Shaped[np.ndarray, "..."]) -> Shaped[np.ndarray, "..."]:
    """One row of a batch as `[h, w]` if gray, and otherwise `[h, w, c]`."""
    return stack_channels_last(image[None])[0]


def stack_channels_last(stack: Shaped[np.ndarray, "n ..."]) -> Shaped[np.ndarray, "n ..."]:
    if stack.ndim == 4 and stack.shape[-1] not in _CHANNELS:
        stack = np.moveaxis(stack, 1, -1)
    return stack[..., 0] if stack.ndim == 4 and stack.shape[-1] == 1 else stack


def pixel_hash(pixels: UInt8[np.ndarray, "h w c"]) -> bytes:
    return xxhash.xxh3_128_digest(np.ascontiguousarray(pixels).data)


def to_uint8(
    values: Shaped[np.ndarray, "*shape"], value_range: ValueRange | None
) -> UInt8[np.ndarray, "*shape"]:
    """Scale and round, so that the result equals the PNG that a user would save."""
    if values.dtype == np.uint8 and value_range is None:
        return values
    black, white = value_range or _natural_range(values.dtype)
    if not (math.isfinite(white - black) and black < white):
        raise InputError(f"--value-range needs black below white, not {black:g} {white:g}")
    exact: np.ndarray = values.astype(np.float32 if values.dtype.itemsize <= 4 else np.float64)
    if not np.isfinite(exact).all():
        raise UnusableImage("holds NaN or infinity")
    levels = np.rint((exact - black) / (white - black) * 255)
    # Generators overshoot a stated range a little. Far outside it, the range is the wrong one.
    slack = 255 if value_range else 0
    if levels.min() < -slack or levels.max() > 255 + slack:
        raise InputError(
            f"values run from {exact.min():.4g} to {exact.max():.4g}, outside [{black:g}, "
            f"{white:g}]; give black and white with --value-range, such as --value-range -1 1 "
            "(value_range= in Python)"
        )
    return levels.clip(0, 255).astype(np.uint8)


def _natural_range(dtype: np.dtype) -> ValueRange:
    if dtype.kind == "u" and dtype.itemsize == 2:
        return 0, 65535
    return (0, 255) if dtype.kind in "iu" else (0, 1)
