"""The columns that every scored image has, in a table on disk or in memory."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from jaxtyping import Bool, Float32, Int32, UInt32

from eld_jax.scoring.pipeline import ScoredBatch

SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "energy": pa.float32(),
        "hash": pa.binary(16),
        "contrast": pa.float32(),
        "width": pa.int32(),
        "height": pa.int32(),
        "format": pa.string(),
        "label": pa.string(),
        "shard": pa.string(),
        "offset": pa.int64(),
        "size": pa.int64(),
        "stamp": pa.string(),
    }
)
# In 8-bit levels. Compression leaves about one on a flat frame.
BLANK_CONTRAST = 2.0


class Vectors(NamedTuple):
    """`sides` is each image's shorter side before resizing."""

    energies: Float32[np.ndarray, " n"]
    hashes: UInt32[np.ndarray, "n 4"]
    sides: Int32[np.ndarray, " n"]
    is_blank: Bool[np.ndarray, " n"]


def as_rows(batch: ScoredBatch) -> pa.RecordBatch:
    samples, decoded = zip(*batch.images, strict=True)
    ids, _, files, offsets, labels, *_ = zip(*samples, strict=True)
    _, *about_images = zip(*decoded, strict=True)
    shards, sizes, stamps = zip(*(file or (None,) * 3 for file in files), strict=True)
    columns = [ids, batch.energies, *about_images, labels, shards, offsets, sizes, stamps]
    return pa.record_batch(columns, schema=SCHEMA)


def read_vectors(batches: Callable[[list[str]], Iterable[pa.RecordBatch]], count: int) -> Vectors:
    energies, sides = np.empty(count, np.float32), np.empty(count, np.int32)
    hashes, is_blank = np.empty((count, 4), np.uint32), np.empty(count, bool)
    start = 0
    for rows in batches(["energy", "hash", "contrast", "width", "height"]):
        span = slice(start, start := start + len(rows))
        energies[span] = rows["energy"]
        words = np.frombuffer(rows["hash"].buffers()[1], np.uint32).reshape(-1, 4)
        hashes[span] = words[rows["hash"].offset :][: len(rows)]
        sides[span] = np.minimum(rows["width"], rows["height"])
        is_blank[span] = np.less(rows["contrast"], BLANK_CONTRAST)
    return Vectors(energies, hashes, sides, is_blank)
