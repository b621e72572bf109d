"""Rows of an array that lies in a file in C order, as in NumPy's and most other formats."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import IO

import numpy as np

from eld_jax.errors import Unreadable, reading
from eld_jax.sources.base import Request
from eld_jax.sources.batch import Offsets, StoredFile
from eld_jax.sources.window import Place, is_local

Blocks = Iterator[tuple[Offsets, Callable[[], np.ndarray]]]
Unpack = Callable[[IO[bytes]], AbstractContextManager[IO[bytes]]]

_MAX_IMAGE_BYTES = 4 * 2**30
# Small blocks of a compressed array keep the workers busy while the next is unpacked.
_PLANNED_BYTES, STREAMED_BYTES = 2**23, 2**19
# A header may claim any size, so memory is taken only as the bytes arrive.
_BYTES_PER_READ = 2**24


def wanted_rows(
    shape: tuple[int, ...], dtype: np.dtype, file: StoredFile, request: Request, block_bytes: int
) -> Iterator[Offsets]:
    if (row_bytes := math.prod(shape[1:]) * dtype.itemsize) > _MAX_IMAGE_BYTES:
        raise Unreadable(file.name, f"it claims images of {shape[1:]}, over the limit of 4 GiB")
    if shape[0] and not row_bytes:
        raise Unreadable(file.name, f"its images are empty, with the shape {shape[1:]}")
    return request.blocks(file, shape[0], block_bytes // max(row_bytes, 1))


def read_up_to(stream: IO[bytes], count: int) -> bytes:
    parts = []
    while count > 0 and (part := stream.read(min(count, _BYTES_PER_READ))):
        parts.append(part)
        count -= len(part)
    return b"".join(parts)


@dataclass(frozen=True)
class RawArray:
    """`origin` is where its values begin: in the file, or in the stream that `unpack` opens."""

    path: Place
    origin: int
    shape: tuple[int, ...]
    dtype: np.dtype
    unpack: Unpack | None = None

    @property
    def is_read_by_workers(self) -> bool:
        return self.unpack is None and is_local(self.path)

    @property
    def _row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    @contextmanager
    def _opened(self) -> Iterator[IO[bytes]]:
        with reading(self.path), self.path.open("rb") as stream:
            if self.unpack is None:
                yield stream
            else:
                with self.unpack(stream) as unpacked:
                    yield unpacked

    def read(self, rows: Offsets | slice) -> np.ndarray:
        with self._opened() as stream:
            if isinstance(rows, slice):  # From the first row.
                count = min(rows.stop, self.shape[0])
                stream.seek(self.origin)
                block = self._as_rows(read_up_to(stream, count * self._row_bytes), count)
            else:
                block, count = self._read(stream, rows), len(rows)
            if len(block) < count:
                raise ValueError("it is cut short")
        return block

    def blocks(self, file: StoredFile, request: Request) -> Blocks:
        """The wanted rows, and a way to get each block of them."""
        size = STREAMED_BYTES if self.unpack else _PLANNED_BYTES
        wanted = wanted_rows(self.shape, self.dtype, file, request, size)
        if self.is_read_by_workers:
            whole = (file.size - self.origin) // max(self._row_bytes, 1)
            for rows in wanted:
                if len(present := rows[rows < whole]):
                    yield present, partial(self.read, present)
                if len(present) < len(rows):
                    raise self._cut_short(whole)
            return
        with self._opened() as stream:
            for rows in wanted:
                if len(block := self._read(stream, rows)):
                    yield rows[: len(block)], partial(np.asarray, block)
                if len(block) < len(rows):
                    raise self._cut_short(rows[len(block)])

    def _cut_short(self, row: int) -> Unreadable:
        return Unreadable(self.path, f"it is cut short, at image {row} of {self.shape[0]}")

    def _read(self, stream: IO[bytes], rows: Offsets) -> np.ndarray:
        """As many of the rows as the stream has. Neighbours are read together."""
        parts = []
        for run in np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1):
            stream.seek(self.origin + int(run[0]) * self._row_bytes)
            parts.append(read_up_to(stream, len(run) * self._row_bytes))
        return self._as_rows(b"".join(parts), len(rows))

    def _as_rows(self, data: bytes, asked: int) -> np.ndarray:
        if self.dtype.hasobject:
            raise ValueError("it holds pickled objects, which are never loaded")
        whole = len(data) // self._row_bytes if self._row_bytes else asked
        return np.ndarray((whole, *self.shape[1:]), self.dtype, data)
