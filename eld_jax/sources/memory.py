"""Images that a program already holds: an array, or an iterable of batches."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sized
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from eld_jax.errors import InputError
from eld_jax.sources.base import Content, ReadOptions, Sample, Source, Wanted
from eld_jax.sources.pixels import batch_shape

_IMAGE_KEYS = ("image", "images", "pixel_values", "input")
_SINGLE_IMAGES = (Image.Image, bytes, str, os.PathLike)


def from_memory(images: Any, options: ReadOptions, name: str = "the images") -> Source:
    count = None
    batches = images
    if hasattr(images, "__array__"):
        batches = [_as_batch(images)]
        count = len(batches[0])
    elif isinstance(images, (Image.Image, bytes, Mapping)):
        batches = [images]
    elif not isinstance(images, (Iterable, Sized)):
        kind = type(images).__name__
        raise InputError(f"expected a path, an array or an iterable of batches, not {kind}")

    return Source(name, name, [_InMemory(batches, count)], options)


@dataclass(frozen=True)
class _InMemory:
    batches: Iterable[Any]
    count: int | None
    file = None

    def samples(self, wanted: Wanted) -> Iterator[Sample]:
        contents = (content for batch in self.batches for content in _contents(batch))
        return (Sample(str(row), each) for row, each in enumerate(contents) if wanted(str(row)))


def _contents(batch: Any) -> Iterator[Content]:
    if isinstance(batch, _SINGLE_IMAGES):
        yield batch if isinstance(batch, (Image.Image, bytes)) else Path(batch)
    elif isinstance(batch, Mapping):
        key = next((key for key in _IMAGE_KEYS if key in batch), None)
        if key is None:
            raise InputError(f"a batch has the keys {list(batch)}, and none of {_IMAGE_KEYS}")
        yield from _contents(batch[key])
    elif isinstance(batch, (list, tuple)):
        for part in batch if _lists_images(batch) else batch[:1]:
            yield from _contents(part)
    else:
        # Copied, as a loader may refill its buffer while these wait to be decoded.
        yield from (image.copy() for image in _as_batch(batch))


def _lists_images(batch: list | tuple) -> bool:
    """Whether this is `[image, image, ...]`, as against `(images, labels)`."""
    if all(isinstance(part, _SINGLE_IMAGES) and type(part) is type(batch[0]) for part in batch):
        return True
    return all(isinstance(part, Image.Image) for part in batch) or (
        {getattr(part, "ndim", None) for part in batch} in ({2}, {3})
    )


def _as_batch(images: Any) -> np.ndarray:
    array = np.asarray(images)
    shape = (1, *array.shape) if array.ndim == 2 else batch_shape(array.shape)
    if shape is None or not np.can_cast(array.dtype, np.float64):
        raise InputError(
            "images must be numbers shaped [n, h, w], [n, h, w, c] or [n, c, h, w] with 1, 3 or 4 "
            f"channels, not {array.dtype} {list(array.shape)}"
        )
    return array.reshape(shape)
