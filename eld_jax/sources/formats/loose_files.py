"""Images that are each a file of their own. An image's label is the folder that it lies in."""

import posixpath
from collections.abc import Iterator
from functools import partial
from itertools import compress
from pathlib import Path

import numpy as np
import pyarrow as pa

from eld_jax.sources import sidecars
from eld_jax.sources.base import Piece, ReadOptions, Request, Shard, everything
from eld_jax.sources.batch import BUILT_IN_COLUMNS, SCHEMA, Batch, StoredFile, printable
from eld_jax.sources.remote import Location

# HEIC and JPEG XL cannot be decoded. They are listed so as to be reported, not passed over.
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".apng", ".webp", ".tif", ".tiff", ".gif", ".bmp"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".jp2", ".heic", ".heif", ".jxl"),
)
# A few large photographs must still spread over the workers.
_SHARDS, _LEAST_FILES, _MOST_FILES = 128, 4, 256


def open_shards(root: Location, names: list[str], options: ReadOptions) -> list[Shard]:
    size = min(max(len(names) // _SHARDS, _LEAST_FILES), _MOST_FILES)
    parts = (names[start : start + size] for start in range(0, len(names), size))
    travels = isinstance(root, Path)
    return [
        Shard(partial(_pieces, root, part, options), None, len(part), travels) for part in parts
    ]


def _pieces(
    root: Location, names: list[str], options: ReadOptions, request: Request
) -> Iterator[Piece]:
    if request.wanted is not everything:
        names = list(compress(names, request.wanted(pa.array(list(map(printable, names))))))
    for start in range(0, len(names), request.most):
        yield partial(_read, root, names[start : start + request.most], options)


def _read(root: Location, names: list[str], options: ReadOptions) -> Batch:
    paths = [root / name for name in names]
    ids, sizes, stamps = zip(*map(StoredFile.of, paths, names), strict=True)
    labels = [each.rpartition("/")[0] or None for each in ids]
    offsets = np.zeros(len(ids), np.int64)
    rows = pa.record_batch([ids, labels, ids, offsets, sizes, stamps], schema=SCHEMA)
    beside = [partial(_beside, root, name) for name in names]
    asked = [name for name in options.columns if name not in BUILT_IN_COLUMNS]
    found = [sidecars.read_columns(read, asked) for read in beside] if asked else []
    files = [sidecars.read_files(read) for read in beside] if options.with_sidecars else []
    return Batch(rows, paths, {name: [own.get(name) for own in found] for name in asked}, files)


def _beside(root: Location, name: str, suffix: str) -> bytes | None:
    path = root / f"{posixpath.splitext(name)[0]}.{suffix}"
    if not path.is_file():
        return None
    with path.open("rb") as stream:
        return stream.read(sidecars.MAX_BYTES)
