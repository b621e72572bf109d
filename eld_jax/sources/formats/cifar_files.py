"""CIFAR-10's and CIFAR-100's binary files."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from eld_jax.errors import reading
from eld_jax.sources.base import Piece, Request, Shard
from eld_jax.sources.batch import Batch, Offsets, StoredFile
from eld_jax.sources.formats.cifar_records import PIXEL_BYTES, SHAPE, label_bytes
from eld_jax.sources.formats.raw_arrays import RawArray
from eld_jax.sources.options import ReadOptions
from eld_jax.sources.window import Place

_COARSE = "coarse_label"


def open_shard(path: Place, file: StoredFile, options: ReadOptions) -> Shard:
    with reading(path), path.open("rb") as stream:
        length = PIXEL_BYTES + label_bytes(stream, file.size)
    records = RawArray(path, 0, (-(-file.size // length), length), np.dtype(np.uint8))
    columns = (_COARSE,) if length == PIXEL_BYTES + 2 else ()
    return Shard(partial(_pieces, records, file), file, records.shape[0], columns=columns)


def _pieces(records: RawArray, file: StoredFile, request: Request) -> Iterator[Piece]:
    return (partial(_batch, file, *block) for block in records.blocks(file, request))


def _batch(file: StoredFile, rows: Offsets, get: Callable[[], np.ndarray]) -> Batch:
    labels, pixels = np.split(get(), [-PIXEL_BYTES], axis=1)
    *coarse, fine = labels.T.astype(str).tolist()
    columns = {_COARSE: coarse[0]} if coarse else {}
    return Batch(file.rows(rows, fine), pixels.reshape(-1, *SHAPE), columns)
