"""`.npy` and `.npz` files, read a block of rows at a time. Pickled objects are never loaded."""

import math
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from eld_jax.decode.pixels import batch_shape
from eld_jax.errors import InputError, reading
from eld_jax.sources.base import Piece, ReadOptions, Request, Shard
from eld_jax.sources.batch import Batch, Offsets, StoredFile
from eld_jax.sources.formats.raw_arrays import Blocks, RawArray
from eld_jax.sources.remote import Location
from eld_jax.sources.sidecars import as_text, from_records

SUFFIXES = (".npy", ".npz")
_LABEL_KEYS = ("label", "labels", "arr_1")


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

    def blocks(self, shape: tuple[int, ...], file: StoredFile, request: Request) -> Blocks:
        """The wanted rows of the array, taken as having `shape`, and a way to get each block."""
        raw = RawArray(shape, self.dtype)
        if self.fortran_order:  # Its rows are not contiguous in the file.
            whole = cache(lambda: self.load().reshape(shape))
            for rows in raw.wanted_rows(file, request):
                yield rows, partial(whole().take, rows, 0)
            return
        with _open(self.path, self.key) as stream:
            _read_header(stream)
            if self.is_read_by_workers:
                yield from raw.planned(self.path, stream.tell(), file, request)
            else:
                yield from raw.streamed(stream, file, request)

    @property
    def is_read_by_workers(self) -> bool:
        return self.key is None and isinstance(self.path, Path) and not self.fortran_order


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
class _Reader:
    file: StoredFile
    images: StoredArray
    shape: tuple[int, ...]
    labels: StoredArray | None
    columns: dict[str, StoredArray]
    with_sidecars: bool

    def pieces(self, request: Request) -> Iterator[Piece]:
        vector = cache(lambda array: array.load().ravel())

        def texts(array: StoredArray, rows: Offsets) -> list[str | None]:
            return list(map(as_text, vector(array)[rows].tolist()))

        for rows, get in self.images.blocks(self.shape, self.file, request):
            labels = self.labels and texts(self.labels, rows)
            columns = {name: texts(array, rows) for name, array in self.columns.items()}
            yield partial(self._batch, rows, get, labels, columns)

    def _batch(
        self, rows: Offsets, get: Callable[[], np.ndarray], labels: Any, columns: dict[str, Any]
    ) -> Batch:
        files = from_records(columns) if self.with_sidecars else []
        return Batch(self.file.rows(rows, labels), get(), columns, files)


def open_shard(path: Location, name: str, options: ReadOptions) -> Shard | None:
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
    reader = _Reader(file, found[0], shape, label, columns, options.with_sidecars)
    return Shard(reader.pieces, file, shape[0], found[0].is_read_by_workers)
