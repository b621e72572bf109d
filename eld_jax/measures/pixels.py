"""Measures of the pixels themselves."""

import numpy as np

from eld_jax.decode.batches import Stack
from eld_jax.decode.borders import border_widths
from eld_jax.decode.pixels import pixel_hash
from eld_jax.decode.preprocess import Preparation, Preprocessing
from eld_jax.measures.base import Columns, HostMeasure
from eld_jax.stats.copies.signatures import SIDE, colours_of, hashes_and_edges

GRAY, COLOUR = Preprocessing(SIDE, SIDE, 1), Preprocessing(SIDE, SIDE, 3)

_PART_PIXELS = 2**17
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


def of_pixels(preprocessing: Preprocessing) -> list[HostMeasure]:
    """Every column of a table that needs no model. Text has no signature."""
    signature = [
        HostMeasure(GRAY, "hash and edges", _edges),
        HostMeasure(COLOUR, "levels", _levels),
    ]
    return [hash_and_contrast(preprocessing), *([] if preprocessing.is_text else signature)]


def _edges(stack: Stack) -> Columns:
    hashes, edges = zip(*(hashes_and_edges(part[..., 0]) for part in _parts(stack)), strict=True)
    return {"perceptual_hash": np.concatenate(hashes), "edge_signs": np.concatenate(edges)}


def _levels(stack: Stack) -> Columns:
    return {"colour_levels": np.concatenate([*map(colours_of, _parts(stack))])}


def _parts(stack: Stack) -> list[Stack]:
    """Each stays in the cache."""
    return np.array_split(stack, np.clip(stack[..., 0].size // _PART_PIXELS, 1, max(len(stack), 1)))


def _pixels(stack: Stack) -> Columns:
    return {"pixels": stack}


def _hash_and_contrast(stack: Stack) -> Columns:
    hashes = np.frombuffer(b"".join(map(pixel_hash, stack)), np.uint32).reshape(-1, 4)
    contrast = np.concatenate([*map(_contrast, _parts(stack))])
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
