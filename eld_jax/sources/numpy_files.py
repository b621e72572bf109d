"""`.npy` and `.npz` files, read a row at a time. Pickled objects are never loaded."""

import math
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from eld_jax.errors import InputError, reading
from eld_jax.sources.base import ReadOptions, Sample, StoredFile
from eld_jax.sources.pixels import batch_shape

SUFFIXES = (".npy", ".npz")
_LABEL_KEYS = ("label", "labels", "arr_1")
_MAX_IMAGE_BYTES = 4 * 2**30


@dataclass(frozen=True)
class StoredArray:
    """An array's header. `key` is None in a `.npy` file."""

    path: Path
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

    def rows(self, shape: tuple[int, ...]) -> Iterator[np.ndarray]:
        """The rows of the array, taken as having `shape`."""
        if self.fortran_order:  # Its rows are not contiguous in the file.
            yield from self.load().reshape(shape)
            return
        row_bytes = math.prod(shape[1:]) * self.dtype.itemsize
        if row_bytes > _MAX_IMAGE_BYTES:
            raise InputError(f"{self.path} claims images of {shape[1:]}, over the limit of 4 GiB")
        with _open(self.path, self.key) as stream:
            _read_header(stream)
            for row in range(shape[0]):
                data = stream.read(row_bytes)
                if len(data) < row_bytes:
                    raise InputError(f"{self.path} is cut short, at image {row} of {shape[0]}")
                yield np.frombuffer(data, self.dtype).reshape(shape[1:])


@contextmanager
def _open(path: Path, key: str | None) -> Iterator[IO[bytes]]:
    with reading(path):
        if key is None:
            with path.open("rb") as stream:
                yield stream
        else:
            with zipfile.ZipFile(path) as archive, archive.open(f"{key}.npy") as member:
                yield member


def _read_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    first_version = npy.read_magic(stream) == (1, 0)
    return (npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0)(stream)


def list_arrays(path: Path) -> dict[str | None, StoredArray]:
    keys: list[str | None] = [None]
    if path.suffix.lower() == ".npz":
        with reading(path), zipfile.ZipFile(path) as archive:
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

    @property
    def count(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Sample]:
        labels = None if self.labels is None else self.labels.load().ravel().astype(str)
        for row, image in enumerate(self.images.rows(self.shape)):
            label = None if labels is None else str(labels[row])
            yield Sample(f"{self.file.name}:{row}", image, self.file, row, label)


def open_shard(path: Path, name: str, options: ReadOptions) -> ArrayShard | None:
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
    labels = (
        array
        for key in _LABEL_KEYS
        if (array := arrays.get(key)) and array.holds_vector and array.dtype.kind in "biuSU"
        if array.shape[:1] == shape[:1]
    )
    return ArrayShard(StoredFile.of(path, name), found[0], shape, next(labels, None))
