"""Measures of the pixels themselves."""

import numpy as np

from eld_jax.decode.batches import Stack
from eld_jax.decode.pixels import pixel_hash
from eld_jax.decode.preprocess import Preparation
from eld_jax.measures.base import Columns, HostMeasure

_PART_VALUES = 2**16


def pixels(preparation: Preparation) -> HostMeasure:
    """The column `pixels`."""
    return HostMeasure(preparation, "pixels", _pixels)


def hash_and_contrast(preparation: Preparation) -> HostMeasure:
    """A 128-bit `hash` as four words, and `contrast`: the largest SD of a channel, in levels."""
    return HostMeasure(preparation, "xxh3-128 and contrast", _hash_and_contrast)


def _pixels(stack: Stack) -> Columns:
    return {"pixels": stack}


def _hash_and_contrast(stack: Stack) -> Columns:
    hashes = np.frombuffer(b"".join(map(pixel_hash, stack)), np.uint32).reshape(-1, 4)
    parts = np.array_split(stack, np.clip(stack.size // _PART_VALUES, 1, max(len(stack), 1)))
    return {"hash": hashes, "contrast": np.concatenate([*map(_contrast, parts)])}


def _contrast(stack: Stack) -> np.ndarray:
    count, height, width, channels = stack.shape
    planes = np.moveaxis(stack.reshape(count, height * width, channels), 2, 1)
    centred = planes.astype(np.float32, order="C")
    centred -= centred.mean(axis=2, keepdims=True)
    return np.sqrt(np.vecdot(centred, centred).max(axis=1) / (height * width))
