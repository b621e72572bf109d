"""Which arrays of a file are its images, and which their labels."""

import math
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from eld_jax.decode import layouts
from eld_jax.decode.batches import suits_a_device
from eld_jax.errors import InputError
from eld_jax.sources.base import PIECE_BYTES, Piece, Request, Shard, at_hand
from eld_jax.sources.batch import Batch, Offsets, StoredFile
from eld_jax.sources.formats.stored_arrays import Shape, StoredArray, describe
from eld_jax.sources.names import is_derived
from eld_jax.sources.options import ReadOptions
from eld_jax.sources.sidecars import as_text, from_records
from eld_jax.sources.window import Place

ListArrays = Callable[[Place], Mapping[str, StoredArray]]

_LABEL_KEYS = ("label", "labels", "fine_labels", "arr_1", "y", "target", "targets")
_WEIGHTS = re.compile(r"[./_](weight|bias|kernel)(:0)?$")
_LISTED = 8


def image_shape(array: StoredArray, options: ReadOptions) -> Shape | None:
    """As `[n, ...]`, or None if it holds no images."""
    if array.is_encoded:
        return array.shape if array.shape and array.dtype != np.uint8 else (1,)
    if array.holds_vector:
        return None
    has_bands = bool(options.pixels.bands) and not options.pixels.shares_bands
    return layouts.batch_shape(array.shape, array.dtype, array.start, has_bands)


def open_shard(
    list_arrays: ListArrays, path: Place, file: StoredFile, options: ReadOptions
) -> Shard | None:
    """The file's images, or None if it holds none."""
    try:
        return _shard(list_arrays(path), path, file, options)
    except layouts.UnclearShape as error:
        raise InputError(f"{path}: {error}") from None


def _shard(
    arrays: Mapping[str, StoredArray], path: Place, file: StoredFile, options: ReadOptions
) -> Shard | None:
    if options.column is None and any(map(_WEIGHTS.search, arrays)):
        return None
    named = _named(arrays, options)
    if len(singles := _single_images(named or list(arrays.values()), options)) > 1:
        pieces = partial(_one_for_each_key, singles, file)
        return Shard(pieces, file, len(singles), travels=False)
    found = {a.key: shape for a in named or arrays.values() if (shape := image_shape(a, options))}
    if found and options.column is not None and not named and "" not in arrays:
        raise InputError(f"{path} has no array {options.column!r}; it has {describe(arrays)}")
    likely = {k: shape for k, shape in found.items() if _is_likely(arrays[k], shape, file.name)}
    if len(chosen := likely or found) > 1:
        keys = list(chosen)
        raise InputError(
            f"{path} has several image arrays ({', '.join(keys[:_LISTED])}); choose one, as in "
            f"{options.column_flag} {keys[0]}"
        )
    if not chosen:
        return None
    ((key, shape),) = chosen.items()
    vectors = _vectors_beside(arrays, key, shape[0])
    # As in `x_train` and `y_train`, or `train_images` and `train_labels`.
    paired = re.sub(r"(?i)(?<![a-z])(x|images?)(?![a-z])", _label_word, posixpath.basename(key))
    by_name = {name.lower(): each for name, each in vectors.items() if each.dtype.kind != "f"}
    label = next(filter(None, map(by_name.get, (paired.lower(), *_LABEL_KEYS))), None)
    columns = {k: v for k, v in vectors.items() if options.with_sidecars or k in options.columns}
    reader = _Reader(file, arrays[key], shape, label, columns, options.with_sidecars)
    travels, is_aside = arrays[key].is_read_by_workers, not (likely or named)
    is_large = arrays[key].dtype == np.uint8 and suits_a_device(shape[1:])
    return Shard(
        reader.pieces,
        file,
        shape[0],
        travels,
        tuple(vectors),
        is_aside=is_aside,
        has_large_arrays=is_large,
    )


def _label_word(found: re.Match[str]) -> str:
    return "y" if len(found[0]) == 1 else "label" + found[0][len("image") :]


def _named(arrays: Mapping[str, StoredArray], options: ReadOptions) -> list[StoredArray]:
    column = (options.column or "").lstrip("/")
    if column and column in arrays:
        return [arrays[column]]
    return [each for key, each in arrays.items() if column and posixpath.basename(key) == column]


def _is_likely(array: StoredArray, shape: Shape, file_name: str) -> bool:
    """As against masks, features and the like, which are read only where there is nothing else."""
    in_colour = len(shape) == 4 and 3 in (shape[1], shape[3])  # As in `no_mask.npy`, of faces.
    if any(is_derived(name, is_only_word=in_colour) for name in (array.key, file_name)):
        return False
    return array.is_encoded or layouts.could_be_pictures(shape, array.dtype, array.start)


def _single_images(arrays: list[StoredArray], options: ReadOptions) -> list[StoredArray]:
    """Empty unless the file has an array for each image."""

    def is_single(array: StoredArray) -> bool:
        shape = array.shape
        if array.is_encoded:
            return image_shape(array, options) == (1,)
        return len(shape) == 2 or (len(shape) == 3 and (shape[0] == 3 or shape[2] in (1, 3, 4)))

    found = [
        each
        for each in arrays
        if each.is_encoded or (len(each.shape) > 1 and min(sorted(each.shape)[-2:]) >= 8)
        if not is_derived(each.key)
    ]
    if len(found) < 2 or not all(map(is_single, found)):
        return []
    shapes = (image_shape(each, options) for each in found[:_LISTED])
    counts = {shape[0] if shape else 0 for shape in shapes}
    return found if counts == {1} or (len(found) > _LISTED and 1 in counts) else []


def _vectors_beside(arrays: Mapping[str, StoredArray], key: str, count: int) -> dict[str, Any]:
    folder = posixpath.dirname(key)
    return {
        posixpath.basename(other): array
        for other, array in arrays.items()
        if other != key and posixpath.dirname(other) == folder and not array.is_encoded
        if array.holds_vector and array.shape[:1] == (count,)
        if array.dtype.kind in "biufSU" or _holds_text(array.dtype)
    }


def _holds_text(dtype: Any) -> bool:
    """As h5py marks strings of any length."""
    return (dtype.metadata or {}).get("vlen") in (str, bytes)


@dataclass(frozen=True)
class _Reader:
    file: StoredFile
    images: StoredArray
    shape: Shape
    labels: StoredArray | None
    columns: dict[str, StoredArray]
    with_sidecars: bool

    def pieces(self, request: Request) -> Iterator[Piece]:
        vector = cache(lambda array: array.load().ravel())

        def texts(array: StoredArray, rows: Offsets) -> list[str | None]:
            return list(map(as_text, vector(array)[rows].tolist()))

        if self.images.is_encoded and self.shape != self.images.shape:
            yield from _one_for_each_key([self.images], self.file, request)
            return
        for rows, get in self.images.blocks(self.shape, self.file, request):
            labels = self.labels and texts(self.labels, rows)
            columns = {name: texts(array, rows) for name, array in self.columns.items()}
            yield partial(self._batch, rows, get, labels, columns)

    def _batch(
        self, rows: Offsets, get: Callable[[], np.ndarray], labels: Any, columns: dict[str, Any]
    ) -> Batch:
        files = from_records(columns) if self.with_sidecars else []
        images = [np.asarray(e).tobytes() for e in get()] if self.images.is_encoded else get()
        return Batch(self.file.rows(rows, labels), images, columns, files)


def _one_for_each_key(
    arrays: list[StoredArray], file: StoredFile, request: Request
) -> Iterator[Piece]:
    ids = file.ids(pa.array([each.key for each in arrays]))
    chosen = np.flatnonzero(request.wanted(ids))
    loaded = arrays[0].load_each([arrays[row] for row in chosen])
    largest = max(math.prod(each.shape) * each.dtype.itemsize for each in arrays)
    step = min(max(PIECE_BYTES // largest, 1), request.most)
    for start in range(0, len(chosen), step):
        rows = chosen[start : start + step]
        own = [arrays[row] for row in rows]
        images = [
            values.tobytes() if array.is_encoded else values
            for array, values in zip(own, islice(loaded, len(own)), strict=True)
        ]
        labels = [posixpath.dirname(each.key) or None for each in own]
        yield at_hand(Batch(file.rows(rows, labels, ids.take(rows)), images))
