"""Rows of an array that lies in a file in C order, as in NumPy's and MNIST's formats."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import IO

import numpy as np

from eld_jax.errors import Unreadable, reading
from eld_jax.sources.base import Request
from eld_jax.sources.batch import Offsets, StoredFile
from eld_jax.sources.remote import Location

Blocks = Iterator[tuple[Offsets, Callable[[], np.ndarray]]]

_MAX_IMAGE_BYTES = 4 * 2**30
# A worker reads its own block, and a streamed one waits in the main process.
_PLANNED_BYTES, _STREAMED_BYTES = 2**23, 2**19


@dataclass(frozen=True)
class RawArray:
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def _row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    def wanted_rows(
        self, file: StoredFile, request: Request, block_bytes: int = _STREAMED_BYTES
    ) -> Iterator[Offsets]:
        if self._row_bytes > _MAX_IMAGE_BYTES:
            cause = f"it claims images of {self.shape[1:]}, over the limit of 4 GiB"
            raise Unreadable(file.name, cause)
        return request.blocks(file, self.shape[0], block_bytes // max(self._row_bytes, 1))

    def planned(self, path: Location, origin: int, file: StoredFile, request: Request) -> Blocks:
        """Reads nothing until a block is asked for."""
        whole = (file.size - origin) // self._row_bytes if self._row_bytes else self.shape[0]
        for rows in self.wanted_rows(file, request, _PLANNED_BYTES):
            if len(present := rows[rows < whole]):
                yield present, partial(self._read_file, path, origin, present)
            if len(present) < len(rows):
                raise self._cut_short(whole)

    def streamed(self, stream: IO[bytes], file: StoredFile, request: Request) -> Blocks:
        origin = stream.tell()
        for rows in self.wanted_rows(file, request):
            if len(block := self._read(stream, origin, rows)):
                yield rows[: len(block)], partial(np.asarray, block)
            if len(block) < len(rows):
                raise self._cut_short(rows[len(block)])

    def _cut_short(self, row: int) -> ValueError:
        return ValueError(f"it is cut short, at image {row} of {self.shape[0]}")

    def _read_file(self, path: Location, origin: int, rows: Offsets) -> np.ndarray:
        with reading(path), path.open("rb") as stream:
            if len(block := self._read(stream, origin, rows)) < len(rows):
                raise self._cut_short(rows[len(block)])
        return block

    def _read(self, stream: IO[bytes], origin: int, rows: Offsets) -> np.ndarray:
        """As many of the rows as the stream has. Neighbours are read together."""
        parts = []
        for run in np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1):
            stream.seek(origin + int(run[0]) * self._row_bytes)
            parts.append(stream.read(len(run) * self._row_bytes))
        data = b"".join(parts)
        whole = len(data) // self._row_bytes if self._row_bytes else len(rows)
        return np.ndarray((whole, *self.shape[1:]), self.dtype, data)
