"""Measures of the pixels themselves."""

import numpy as np

from eld_jax.decode.batches import Stack
from eld_jax.decode.borders import border_widths
from eld_jax.decode.pixels import pixel_hash
from eld_jax.decode.preprocess import Preparation
from eld_jax.measures.base import Columns, HostMeasure

_PART_VALUES = 2**16
# In levels. Compression leaves about one on a flat frame.
_FAINT = 2.0
# Over this many pixels, a dark picture stays correlated. A sparse one is skewed.
_REACH, _CORRELATION, _SKEW = 4, 0.25, 2.5


def pixels(preparation: Preparation) -> HostMeasure:
    """The column `pixels`."""
    return HostMeasure(preparation, "pixels", _pixels)


def hash_and_contrast(preparation: Preparation) -> HostMeasure:
    """The columns `hash`, as four words, `contrast`, `is_blank` and `is_bordered`."""
    return HostMeasure(preparation, "xxh3-128 and contrast", _hash_and_contrast)


def _pixels(stack: Stack) -> Columns:
    return {"pixels": stack}


def _hash_and_contrast(stack: Stack) -> Columns:
    hashes = np.frombuffer(b"".join(map(pixel_hash, stack)), np.uint32).reshape(-1, 4)
    parts = np.array_split(stack, np.clip(stack.size // _PART_VALUES, 1, max(len(stack), 1)))
    contrast = np.concatenate([*map(_contrast, parts)])
    is_blank = contrast < _FAINT
    is_blank[is_blank] = [_shows_nothing(image) for image in stack[is_blank]]
    is_bordered = border_widths(stack[..., stack.shape[3] // 2]).any(axis=1)
    return {"hash": hashes, "contrast": contrast, "is_blank": is_blank, "is_bordered": is_bordered}


def _shows_nothing(image: np.ndarray) -> bool:
    """Of a faint image. Noise is as often above its mean as below, and does not reach far."""
    if np.ptp(image, axis=(0, 1)).max() <= _FAINT:
        return True
    values = image - image.mean(axis=(0, 1), dtype=np.float32)
    values /= values.std()
    pairs = values[_REACH:] * values[:-_REACH], values[:, _REACH:] * values[:, :-_REACH]
    has_shapes = any(each.size and each.mean() > _CORRELATION for each in pairs)
    return not has_shapes and abs(np.mean(values**3)) < _SKEW


def _contrast(stack: Stack) -> np.ndarray:
    count, height, width, channels = stack.shape
    planes = np.moveaxis(stack.reshape(count, height * width, channels), 2, 1)
    centred = planes.astype(np.float32, order="C")
    centred -= centred.mean(axis=2, keepdims=True)
    return np.sqrt(np.vecdot(centred, centred).max(axis=1) / (height * width))
