"""Images that a program already holds: an array, or an iterable of batches."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from functools import partial
from itertools import compress, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image

from eld_jax.decode.pictures import Content
from eld_jax.decode.pixels import batch_shape
from eld_jax.errors import InputError
from eld_jax.sources.base import PIECE_BYTES, Piece, ReadOptions, Request, Shard, Source, at_hand
from eld_jax.sources.batch import SCHEMA, Batch

_IMAGE_KEYS = ("image", "images", "pixel_values", "input")
_SINGLE_IMAGES = (Image.Image, bytes, str, os.PathLike)
# Their sizes are not known before they are decoded.
_FILES_PER_PIECE = 16


def from_memory(images: Any, options: ReadOptions, name: str = "the images") -> Source:
    if hasattr(images, "__array__"):
        array = _as_batch(images)
        shard = Shard(partial(_pieces, partial(_slices, array)), None, len(array), travels=False)
        return Source(name, name, [shard], options)
    if isinstance(images, (Image.Image, bytes, Mapping)):
        images = [images]
    elif not isinstance(images, (Iterable, Sized)):
        kind = type(images).__name__
        raise InputError(f"expected a path, an array or an iterable of batches, not {kind}")
    shard = Shard(partial(_pieces, partial(_gathered, images)), travels=False)
    return Source(name, name, [shard], options)


def _per_piece(image: Content, most: int) -> int:
    fitting = PIECE_BYTES // max(image.nbytes, 1) if isinstance(image, np.ndarray) else None
    return max(1, min(most, _FILES_PER_PIECE if fitting is None else fitting))


def _slices(array: np.ndarray, most: int) -> Iterator[np.ndarray]:
    size = _per_piece(array[:1], most)
    return (array[start : start + size] for start in range(0, len(array), size))


def _gathered(batches: Iterable[Any], most: int) -> Iterator[Sequence[Content]]:
    contents = (content for batch in batches for content in _contents(batch))
    return ([first, *islice(contents, _per_piece(first, most) - 1)] for first in contents)


def _pieces(parts: Callable[[int], Iterator[Any]], request: Request) -> Iterator[Piece]:
    end = 0
    for part in parts(request.most):
        offsets = np.arange(end, end := end + len(part))
        ids = pa.array(offsets).cast(pa.string())
        none = [pa.nulls(len(part), kind) for kind in SCHEMA.types]
        rows = pa.record_batch([ids, *none[1:3], offsets, *none[4:]], schema=SCHEMA)
        if (is_wanted := request.wanted(ids)).all():
            yield at_hand(Batch(rows, part))
        elif is_wanted.any():
            yield at_hand(Batch(rows.filter(is_wanted), list(compress(part, is_wanted))))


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
