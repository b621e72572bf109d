"""Images that a program already holds: an array, or an iterable of batches."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from functools import partial
from itertools import chain, compress, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image

from eld_jax.arguments import as_array
from eld_jax.decode import layouts
from eld_jax.decode.pictures import Content
from eld_jax.errors import InputError
from eld_jax.sources.base import PIECE_BYTES, Piece, Request, Shard, Source, at_hand
from eld_jax.sources.batch import SCHEMA, Batch
from eld_jax.sources.options import ReadOptions

_IMAGE_KEYS = ("image", "images", "pixel_values", "input", "img", "jpg", "png", "webp", "bytes")
_SINGLE_IMAGES = (Image.Image, bytes, str, os.PathLike)
# Their sizes are not known before they are decoded.
_FILES_PER_PIECE = 16
_MAX_DEPTH = 8


def from_memory(images: Any, options: ReadOptions, name: str = "the images") -> Source:
    if hasattr(images, "iterrows"):  # A DataFrame.
        images = images.to_dict("records")
    if _is_array(images) and (array := as_array(images)).dtype.kind not in "OSU":
        array = _as_batch(array, options)
        shard = Shard(partial(_pieces, partial(_slices, array)), None, len(array), travels=False)
        return Source(name, name, [shard], options)
    if isinstance(images, (Image.Image, bytes, Mapping)):
        images = [images]
    elif not isinstance(images, Iterable) and not _is_indexed(images):
        kind = type(images).__name__
        raise InputError(f"expected a path, an array or an iterable of batches, not {kind}")
    shard = Shard(partial(_pieces, partial(_gathered, images, options)), travels=False)
    return Source(name, name, [shard], options)


def is_single_image(value: Any) -> bool:
    """Or one with its label. A path, a vector of scores or a matrix of features is not."""
    if isinstance(value, tuple) and len(value) == 2 and not _is_array(value[1], axes=2):
        value = value[0]
    if not _is_array(value):
        return isinstance(value, (Image.Image, bytes))
    shape = tuple(value.shape)
    if len(shape) == 2:
        return "int" in str(value.dtype) and min(shape) > 1
    return len(shape) == 3 and (shape[0] in (1, 3) or shape[2] in layouts.CHANNELS)


def _is_array(value: Any, axes: int = 0) -> bool:
    return hasattr(value, "__array__") and len(getattr(value, "shape", ())) >= axes


def _is_indexed(value: Any) -> bool:
    return isinstance(value, Sized) and hasattr(value, "__getitem__")


def _per_piece(image: Content, most: int) -> int:
    fitting = PIECE_BYTES // max(image.nbytes, 1) if isinstance(image, np.ndarray) else None
    return max(1, min(most, _FILES_PER_PIECE if fitting is None else fitting))


def _slices(array: np.ndarray, most: int) -> Iterator[np.ndarray]:
    size = _per_piece(array[:1], most)
    return (array[start : start + size] for start in range(0, len(array), size))


def _gathered(batches: Any, options: ReadOptions, most: int) -> Iterator[Sequence[Content]]:
    # A dataset that can be indexed need not raise an error past its end.
    items = (
        batches if isinstance(batches, Iterable) else map(batches.__getitem__, range(len(batches)))
    )
    contents = chain.from_iterable(map(_Unpacker(options).contents, items))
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


class _Unpacker:
    """The images in each item of an iterable.

    `[3, h, w]` is a colour image or three gray ones. The first such item decides for all of them,
    as a last batch may be of any length.
    """

    def __init__(self, options: ReadOptions):
        self._options = options
        self._are_planes: bool | None = None

    def contents(self, item: Any, depth: int = 0, labels: Any = None) -> Iterator[Content]:
        if depth > _MAX_DEPTH:
            raise InputError(f"images may lie in at most {_MAX_DEPTH} lists within lists")
        if isinstance(item, _SINGLE_IMAGES):
            yield item if isinstance(item, (Image.Image, bytes)) else Path(item)
        elif hasattr(item, "read"):
            yield item.read()
        elif isinstance(item, Mapping):
            yield from self.contents(item[self._key(item)], depth + 1)
        elif isinstance(item, (list, tuple)) and _lists_images(item):
            yield from (each for part in item for each in self.contents(part, depth + 1))
        elif isinstance(item, (list, tuple)):
            yield from self.contents(item[0], depth + 1, item[1] if item[1:] else None)
        else:
            # Copied, as a loader may refill its buffer while these wait to be decoded.
            yield from (image.copy() for image in self._batch(as_array(item), labels))

    def _key(self, item: Mapping) -> Any:
        if "path" in item and item.get("bytes", b"") is None:  # As Hugging Face has a file on disk.
            return "path"
        keys = (self._options.column,) if self._options.column in item else _IMAGE_KEYS
        pictures = [key for key, value in item.items() if isinstance(value, Image.Image)]
        found = [key for key in keys if key in item][:1] or pictures
        if len(found) != 1:
            raise InputError(f"a batch has the keys {list(item)}; name its images' with column=")
        return found[0]

    def _batch(self, array: np.ndarray, labels: Any) -> np.ndarray:
        if array.ndim != 3 or layouts.is_channels_last(array.shape):
            return _as_batch(array, self._options)
        if self._are_planes is None:
            is_labelled_batch = _is_array(labels) and tuple(labels.shape) == array.shape[:1]
            is_one = len(_as_batch(array, self._options)) == 1
            self._are_planes = is_one or (len(array) == 3 and not is_labelled_batch)
        elif (
            self._are_planes
            and len(array) not in layouts.CHANNELS
            and not self._options.pixels.bands
        ):
            raise InputError(
                f"the images begin as [channels, h, w] and go on with {list(array.shape)}; give "
                "batches of gray images the shape [n, h, w, 1]"
            )
        return array[None] if self._are_planes else array


def _lists_images(batch: list | tuple) -> bool:
    """Whether this is `[image, image, ...]`, as against `(images, labels)` or `(image, mask)`."""
    if isinstance(batch, tuple) and len(batch) == 2 and _bands(batch[0]) > _bands(batch[1]):
        return False
    kinds = {Image.Image if isinstance(part, Image.Image) else type(part) for part in batch}
    if len(kinds) <= 1 and all(isinstance(part, (*_SINGLE_IMAGES, Mapping)) for part in batch):
        return not (kinds == {str} and isinstance(batch, tuple) and not os.path.isfile(batch[-1]))
    if all(isinstance(part, tuple) and is_single_image(part) for part in batch):
        return True
    axes = {getattr(part, "ndim", None) for part in batch}
    return axes in ({2}, {3}) and (len(batch) != 2 or _bands(batch[0]) <= _bands(batch[1]))


def _bands(image: Any) -> int:
    if isinstance(image, Image.Image):
        return len(image.getbands())
    return min(image.shape) if _is_array(image) and image.ndim == 3 else 1


def _as_batch(array: np.ndarray, options: ReadOptions) -> np.ndarray:
    has_bands = bool(options.pixels.bands) and not options.pixels.shares_bands
    shape = layouts.batch_shape(array.shape, array.dtype, lambda count: array[:count], has_bands)
    if shape is None and array.ndim == 2 and np.can_cast(array.dtype, np.float64):
        shape = None if layouts.is_strip(array.shape) else (1, *array.shape)
    if shape is None:
        raise InputError(
            "images must be numbers shaped [n, h, w], [n, h, w, c] or [n, c, h, w], "
            f"not {array.dtype} {list(array.shape)}"
        )
    return array.reshape(shape)
