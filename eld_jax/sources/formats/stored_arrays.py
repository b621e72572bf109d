"""An array in a file, known by its header: what NumPy's, HDF5's and safetensors' readers give."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from eld_jax.sources.base import Request
from eld_jax.sources.batch import StoredFile
from eld_jax.sources.formats.raw_arrays import STREAMED_BYTES, Blocks, RawArray, wanted_rows

Shape = tuple[int, ...]


@dataclass(frozen=True)
class StoredArray(ABC):
    """`key` is empty in a `.npy`. With `is_encoded`, it is one image's file, or a list of them."""

    key: str
    shape: Shape
    dtype: np.dtype
    is_encoded: bool

    @property
    def holds_vector(self) -> bool:
        return math.prod(self.shape[1:]) == 1

    @property
    def is_read_by_workers(self) -> bool:
        return False

    def load(self) -> np.ndarray:
        return self.start(max(self.shape[:1], default=1))

    @abstractmethod
    def start(self, count: int) -> np.ndarray:
        """Up to this many entries of the first axis."""

    @abstractmethod
    def blocks(self, shape: Shape, file: StoredFile, request: Request) -> Blocks:
        """The wanted rows of the array, taken as having `shape`, and a way to get each block."""

    def load_each(self, arrays: Sequence["StoredArray"]) -> Iterator[np.ndarray]:
        """Of the same file as this one."""
        return (each.load() for each in arrays)


@dataclass(frozen=True)
class Contiguous(StoredArray):
    """In Fortran order, `raw` has the axes reversed."""

    raw: RawArray
    is_fortran: bool = False

    @property
    def is_read_by_workers(self) -> bool:
        return self.raw.is_read_by_workers and not self.is_fortran

    def start(self, count: int) -> np.ndarray:
        if self.is_fortran:
            return self.raw.read(slice(self.raw.shape[0])).T[:count]
        return self.raw.read(slice(count)) if self.shape else self.raw.read(slice(1))[0]

    def blocks(self, shape: Shape, file: StoredFile, request: Request) -> Blocks:
        if not self.is_fortran:
            yield from replace(self.raw, shape=shape).blocks(file, request)
            return
        whole = cache(lambda: self.load().reshape(shape))  # Its rows are scattered in the file.
        for rows in wanted_rows(shape, self.dtype, file, request, STREAMED_BYTES):
            yield rows, partial(np.asarray, whole()[rows])


def describe(arrays: Mapping[str, StoredArray], most: int = 8) -> str:
    def one(array: StoredArray) -> str:
        if array.dtype.hasobject and isinstance(array, Contiguous):
            return "pickled objects, which are never loaded"
        return f"{array.dtype} {list(array.shape)}"

    parts = [f"{key} ({one(array)})" if key else one(array) for key, array in arrays.items()]
    return ", ".join(parts[:most]) + ", ..." * (len(parts) > most) or "no arrays"
