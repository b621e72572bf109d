"""MNIST's idx files, plain or compressed. The labels are in the file of the matching name."""

import math
import re
import struct
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial

import numpy as np

from eld_jax.errors import Unreadable, reading
from eld_jax.sources.base import Piece, Request, Shard, at_hand
from eld_jax.sources.batch import Batch, StoredFile
from eld_jax.sources.formats.raw_arrays import RawArray
from eld_jax.sources.kinds import unpacker
from eld_jax.sources.options import ReadOptions
from eld_jax.sources.window import Place, Window

_DTYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}


def _array(path: Place) -> RawArray:
    with reading(path), path.open("rb") as raw:
        # Browsers often unpack a download and keep its `.gz`.
        unpack = unpacker(raw.read(6))
        raw.seek(0)
        with (unpack or nullcontext)(raw) as stream:
            magic = stream.read(4)
            if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _DTYPES or not magic[3]:
                raise ValueError("it is not an idx file")
            if len(sizes := stream.read(4 * magic[3])) < 4 * magic[3]:
                raise ValueError("it is cut short")
    shape = struct.unpack(f">{magic[3]}I", sizes)
    return RawArray(path, 4 + len(sizes), shape, np.dtype(_DTYPES[magic[2]]), unpack)


def _pieces(
    images: RawArray, labelled_in: Place | None, file: StoredFile, request: Request
) -> Iterator[Piece]:
    labels = None if labelled_in is None else _read_labels(labelled_in, images.shape[0])
    for rows, get in images.blocks(file, request):
        own = None if labels is None else labels[rows].astype(str).tolist()
        yield at_hand(Batch(file.rows(rows, own), get()))


def _read_labels(path: Place, count: int) -> np.ndarray:
    if (labels := _array(path)).shape[0] != count or math.prod(labels.shape) != count:
        raise Unreadable(path, f"{path.name} does not have one label for each image")
    return labels.read(slice(count)).ravel()


def _labels_beside(path: Place) -> Place | None:
    stem = re.sub("idx[34]", "idx1", path.name.replace("images", "labels")).removesuffix(".gz")
    if isinstance(path, Window) or stem == path.name.removesuffix(".gz"):
        return None
    return next((p for p in (path.parent / stem, path.parent / f"{stem}.gz") if p.is_file()), None)


def open_shard(path: Place, file: StoredFile, options: ReadOptions) -> Shard:
    if len((images := _array(path)).shape) not in (3, 4):
        raise Unreadable(path, f"its shape is {list(images.shape)}, not [n, h, w]")
    if (labels := _labels_beside(path)) is not None:  # The rows are stale if either file changes.
        other = StoredFile.of(labels, "")
        file = file._replace(stamp=f"{file.stamp} {other.stamp}", mark=file.mark ^ other.mark // 2)
    return Shard(partial(_pieces, images, labels, file), file, images.shape[0], travels=False)
