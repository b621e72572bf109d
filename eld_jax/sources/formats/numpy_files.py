"""`.npy` and `.npz` files, read a block of rows at a time. Pickled objects are never loaded."""

import math
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from eld_jax.errors import reading
from eld_jax.sources.batch import StoredFile
from eld_jax.sources.formats.raw_arrays import RawArray, read_up_to
from eld_jax.sources.formats.stored_arrays import Contiguous, StoredArray
from eld_jax.sources.window import Place

SUFFIXES = (".npy", ".npz")
_MAX_HEADER_BYTES, _LARGE_OBJECT_BYTES = 10_000, 1024


@dataclass(frozen=True)
class NumpyArray(Contiguous):
    def mapped(self) -> np.ndarray:
        """Left on the disk, if it is a local `.npy`."""
        if self.key or not isinstance(self.raw.path, Path):
            return self.load()
        with reading(self.raw.path):
            return np.load(self.raw.path, mmap_mode="r", allow_pickle=False)

    def load_each(self, arrays: Sequence[StoredArray]) -> Iterator[np.ndarray]:
        path = self.raw.path
        with reading(path), path.open("rb") as stream, zipfile.ZipFile(stream) as archive:
            for array in arrays:
                assert isinstance(array, NumpyArray)
                with archive.open(f"{array.key}.npy") as member:
                    member.seek(array.raw.origin)
                    data = read_up_to(member, array.dtype.itemsize * math.prod(array.shape))
                order = "F" if array.is_fortran else "C"
                yield np.ndarray(array.shape, array.dtype, data, order=order)  # type: ignore[arg-type]


@contextmanager
def _member(name: str, stream: IO[bytes]) -> Iterator[IO[bytes]]:
    with zipfile.ZipFile(stream) as archive, archive.open(name) as member:
        yield member


def _array(path: Place, key: str, stream: IO[bytes]) -> NumpyArray:
    if npy.read_magic(stream) == (1, 0):
        read = npy.read_array_header_1_0
    else:
        read, start = npy.read_array_header_2_0, stream.tell()
        if int.from_bytes(stream.read(4), "little") > _MAX_HEADER_BYTES:  # It would be read first.
            raise ValueError("its header is damaged")
        stream.seek(start)
    with warnings.catch_warnings(action="ignore"):  # On a header from Python 2, or a damaged one.
        shape, is_fortran, dtype = read(stream)
    if min(shape, default=0) < 0 or dtype.shape or not dtype.itemsize:
        raise ValueError("its header is damaged")
    is_fortran &= len(shape) > 1
    stored = (shape[::-1] if is_fortran else shape) or (1,)
    unpack = partial(_member, f"{key}.npy") if key else None
    raw = RawArray(path, stream.tell(), stored, dtype, unpack)
    return NumpyArray(key, shape, dtype, False, raw, is_fortran)


def list_arrays(path: Place) -> dict[str, NumpyArray]:
    with reading(path), path.open("rb") as stream:
        is_zip = stream.read(2) == b"PK"
        stream.seek(0)
        if not is_zip:
            return {"": _array(path, "", stream)}
        arrays = {}
        with zipfile.ZipFile(stream) as archive:
            for name in archive.namelist():
                if name.endswith(".npy") and (key := name.removesuffix(".npy")):
                    with archive.open(name) as member:
                        arrays[key] = _array(path, key, member)
        return arrays


def holds_large_objects(path: Place, file: StoredFile) -> bool:
    """As images of different sizes are saved, and as paths and captions are not."""
    counts = [math.prod(a.shape) for a in list_arrays(path).values() if a.dtype.hasobject]
    return bool(counts) and file.size > _LARGE_OBJECT_BYTES * (sum(counts) + 1)
