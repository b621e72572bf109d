"""`.npy` and `.npz` files, read a row at a time. Pickled objects are never loaded."""

import math
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
from jaxtyping import Bool
from numpy.lib import format as npy

from eld_jax.errors import InputError, reading
from eld_jax.sources.base import Location, ReadOptions, Sample, StoredFile, Wanted
from eld_jax.sources.pixels import batch_shape
from eld_jax.sources.sidecars import as_text, from_record

SUFFIXES = (".npy", ".npz")
_LABEL_KEYS = ("label", "labels", "arr_1")
_MAX_IMAGE_BYTES = 4 * 2**30
_BLOCK_BYTES = 2**18


@dataclass(frozen=True)
class StoredArray:
    """An array's header. `key` is None in a `.npy` file."""

    path: Location
    key: str | None
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype

    @property
    def holds_vector(self) -> bool:
        return math.prod(self.shape[1:]) == 1

    @property
    def holds_images(self) -> bool:
        is_numeric = self.dtype.kind in "biuf"
        return is_numeric and batch_shape(self.shape) is not None and not self.holds_vector

    def load(self) -> np.ndarray:
        with _open(self.path, self.key) as stream:
            return npy.read_array(stream, allow_pickle=False)

    def mapped(self) -> np.ndarray:
        """Left on the disk, if it is a local `.npy`."""
        if self.key is not None or not isinstance(self.path, Path):
            return self.load()
        with reading(self.path):
            return np.load(self.path, mmap_mode="r", allow_pickle=False)

    def rows(
        self, shape: tuple[int, ...], chosen: Bool[np.ndarray, " n"]
    ) -> Iterator[tuple[int, np.ndarray]]:
        """The chosen rows of the array, taken as having `shape`, with their numbers."""
        if self.fortran_order:  # Its rows are not contiguous in the file.
            whole = self.load().reshape(shape)
            yield from ((int(row), whole[row]) for row in np.flatnonzero(chosen))
            return
        with _open(self.path, self.key) as stream:
            _read_header(stream)
            yield from read_rows(stream, shape, self.dtype, chosen)


def read_rows(
    stream: IO[bytes], shape: tuple[int, ...], dtype: np.dtype, chosen: Bool[np.ndarray, " n"]
) -> Iterator[tuple[int, np.ndarray]]:
    """From an array's bytes in C order, a block at a time. Blocks with no chosen row are passed."""
    row_bytes = math.prod(shape[1:]) * dtype.itemsize
    if row_bytes > _MAX_IMAGE_BYTES:
        raise ValueError(f"it claims images of {shape[1:]}, over the limit of 4 GiB")
    origin, per_block = stream.tell(), max(1, _BLOCK_BYTES // max(row_bytes, 1))
    for start in range(0, shape[0], per_block):
        inside = np.flatnonzero(chosen[start : start + per_block]).tolist()
        if not inside:
            continue
        stream.seek(origin + start * row_bytes)
        data = stream.read((inside[-1] + 1) * row_bytes)
        whole = len(data) // row_bytes if row_bytes else per_block
        block = np.ndarray((whole, *shape[1:]), dtype, data)
        for row in inside:
            if row >= whole:
                raise ValueError(f"it is cut short, at image {start + whole} of {shape[0]}")
            yield start + row, block[row]


@contextmanager
def _open(path: Location, key: str | None) -> Iterator[IO[bytes]]:
    with reading(path), path.open("rb") as stream:
        if key is None:
            yield stream
        else:
            with zipfile.ZipFile(stream) as archive, archive.open(f"{key}.npy") as member:
                yield member


def _read_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    first_version = npy.read_magic(stream) == (1, 0)
    return (npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0)(stream)


def list_arrays(path: Location) -> dict[str | None, StoredArray]:
    keys: list[str | None] = [None]
    if path.suffix.lower() == ".npz":
        with reading(path), path.open("rb") as stream, zipfile.ZipFile(stream) as archive:
            keys = [name[:-4] for name in archive.namelist() if name.endswith(".npy")]
    arrays = {}
    for key in keys:
        with _open(path, key) as stream:
            arrays[key] = StoredArray(path, key, *_read_header(stream))
    return arrays


def describe(arrays: dict[str | None, StoredArray]) -> str:
    def one(array: StoredArray) -> str:
        if array.dtype.hasobject:
            return "pickled objects, which are never loaded"
        return f"{array.dtype} {list(array.shape)}"

    parts = (f"{key} ({one(array)})" if key else one(array) for key, array in arrays.items())
    return ", ".join(parts) or "no arrays"


@dataclass(frozen=True)
class ArrayShard:
    file: StoredFile
    images: StoredArray
    shape: tuple[int, ...]
    labels: StoredArray | None
    columns: dict[str, StoredArray]
    with_sidecars: bool

    @property
    def count(self) -> int:
        return self.shape[0]

    def samples(self, wanted: Wanted) -> Iterator[Sample]:
        chosen = self.file.wanted_rows(self.count, wanted)
        if not chosen.any():
            return
        labels = None if self.labels is None else self.labels.load().ravel()
        others = {name: array.load().ravel() for name, array in self.columns.items()}
        for row, image in self.images.rows(self.shape, chosen):
            label = None if labels is None else as_text(labels.item(row))
            columns = {name: as_text(values.item(row)) for name, values in others.items()}
            files = from_record(columns) if self.with_sidecars else {}
            yield Sample(self.file.row_id(row), image, self.file, row, label, columns, files)


def open_shard(path: Location, name: str, options: ReadOptions) -> ArrayShard | None:
    """The file's images, or None if it holds none."""
    arrays = list_arrays(path)
    if options.column is not None and None not in arrays:
        if options.column not in arrays:
            return None
        found = [arrays[options.column]]
    else:
        found = list(arrays.values())
    found = [array for array in found if array.holds_images]
    if not found:
        return None
    if len(found) > 1:
        keys = ", ".join(str(array.key) for array in found)
        raise InputError(f"{path} has several image arrays ({keys}); name one with a column option")
    shape = batch_shape(found[0].shape)
    assert shape is not None
    vectors = {
        key: array
        for key, array in arrays.items()
        if key and array.holds_vector and array.shape[:1] == shape[:1]
        if array.dtype.kind in "biufSU"
    }
    labels = (vectors[k] for k in _LABEL_KEYS if k in vectors and vectors[k].dtype.kind != "f")
    columns = {k: v for k, v in vectors.items() if options.with_sidecars or k in options.columns}
    file, label = StoredFile.of(path, name), next(labels, None)
    return ArrayShard(file, found[0], shape, label, columns, options.with_sidecars)
