"""MNIST's idx files, plain or gzipped. The labels are in the file of the matching name."""

import gzip
import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO

import numpy as np

from eld_jax.errors import reading
from eld_jax.sources.base import Location, ReadOptions, Sample, StoredFile, Wanted
from eld_jax.sources.numpy_files import read_rows

SUFFIXES = ("idx3-ubyte", "idx3-ubyte.gz")
_UNSIGNED_BYTES = b"\0\0\x08"


@contextmanager
def _open(path: Location) -> Iterator[tuple[IO[bytes], tuple[int, ...]]]:
    """The stream after its header, and the shape."""
    with reading(path), path.open("rb") as raw:
        # Browsers often unpack a download and keep its `.gz`.
        is_packed = raw.read(2) == b"\x1f\x8b"
        raw.seek(0)
        stream: IO[bytes] = gzip.GzipFile(fileobj=raw) if is_packed else raw  # type: ignore[assignment]
        magic = stream.read(4)
        if len(magic) < 4 or not magic.startswith(_UNSIGNED_BYTES):
            raise ValueError("it is not an idx file of bytes")
        yield stream, struct.unpack(f">{magic[3]}I", stream.read(4 * magic[3]))


@dataclass(frozen=True)
class IdxShard:
    path: Location
    file: StoredFile
    count: int
    labels: Location | None

    def samples(self, wanted: Wanted) -> Iterator[Sample]:
        chosen = self.file.wanted_rows(self.count, wanted)
        if not chosen.any():
            return
        labels = self._read_labels()
        with _open(self.path) as (stream, shape):
            for row, image in read_rows(stream, shape, np.dtype(np.uint8), chosen):
                label = None if labels is None else str(labels[row])
                yield Sample(self.file.row_id(row), image, self.file, row, label)

    def _read_labels(self) -> bytes | None:
        if self.labels is None:
            return None
        with _open(self.labels) as (stream, shape):
            if (
                math.prod(shape) != self.count
                or len(labels := stream.read(self.count)) < self.count
            ):
                raise ValueError(f"{self.labels.name} does not have one label for each image")
        return labels


def open_shard(path: Location, name: str, options: ReadOptions) -> IdxShard:
    with _open(path) as (_, shape):
        if len(shape) != 3:
            raise ValueError(f"its shape is {list(shape)}, not [n, h, w]")
    stem = path.name.replace("images", "labels").replace("idx3", "idx1").removesuffix(".gz")
    beside = (path.parent / stem, path.parent / f"{stem}.gz")
    labels = next((each for each in beside if each.is_file()), None)
    file = StoredFile.of(path, name)
    if labels is not None:  # The rows are stale if either file changes.
        file = file._replace(stamp=f"{file.stamp} {StoredFile.of(labels, '').stamp}")
    return IdxShard(path, file, shape[0], labels)
