"""MNIST's idx files, plain or gzipped. The labels are in the file of the matching name."""

import gzip
import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO

import numpy as np

from eld_jax.errors import reading
from eld_jax.sources.base import Piece, ReadOptions, Request, Shard, at_hand
from eld_jax.sources.batch import Batch, StoredFile
from eld_jax.sources.formats.raw_arrays import RawArray
from eld_jax.sources.remote import Location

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


def _pieces(
    path: Location, labelled_in: Location | None, file: StoredFile, request: Request
) -> Iterator[Piece]:
    with _open(path) as (stream, shape):
        labels = labelled_in and _read_labels(labelled_in, shape[0])
        for rows, get in RawArray(shape, np.dtype(np.uint8)).streamed(stream, file, request):
            own = [str(labels[row]) for row in rows.tolist()] if labels else None
            yield at_hand(Batch(file.rows(rows, own), get()))


def _read_labels(path: Location, count: int) -> bytes:
    with _open(path) as (stream, shape):
        if math.prod(shape) != count or len(labels := stream.read(count)) < count:
            raise ValueError(f"{path.name} does not have one label for each image")
    return labels


def open_shard(path: Location, name: str, options: ReadOptions) -> Shard:
    with _open(path) as (_, shape):
        if len(shape) != 3:
            raise ValueError(f"its shape is {list(shape)}, not [n, h, w]")
    stem = path.name.replace("images", "labels").replace("idx3", "idx1").removesuffix(".gz")
    beside = (path.parent / stem, path.parent / f"{stem}.gz")
    labels = next((each for each in beside if each.is_file()), None)
    file = StoredFile.of(path, name)
    if labels is not None:  # The rows are stale if either file changes.
        file = file._replace(stamp=f"{file.stamp} {StoredFile.of(labels, '').stamp}")
    return Shard(partial(_pieces, path, labels, file), file, shape[0], travels=False)
