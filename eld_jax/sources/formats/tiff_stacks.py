"""TIFF files of several pages. One that proves to be a single image is read as any image file."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate

import numpy as np

from eld_jax.decode.pictures import Content, decoding
from eld_jax.decode.pixels import UnusableImage
from eld_jax.errors import Unreadable, reading
from eld_jax.sources import kinds
from eld_jax.sources.base import PIECE_BYTES, Piece, Request, Shard, at_hand
from eld_jax.sources.batch import Batch, StoredFile
from eld_jax.sources.options import ReadOptions
from eld_jax.sources.window import Place


def identify_member(name: str, size: int, open_file: kinds.Open) -> kinds.Kind:
    return identify(name, open_file, lambda: size)


def identify(name: str, open_file: kinds.Open, size: Callable[[], int]) -> kinds.Kind:
    """As `kinds.identify`. A pyramid is an image, and so is a TIFF that cannot be opened."""
    if (kind := kinds.identify(name, open_file, size)) is kinds.STACK:
        try:
            return kinds.IMAGE if _count(name, open_file) == (1, True) else kind
        except Unreadable:
            return kinds.IMAGE
    return kind


def _count(name: object, open_file: kinds.Open) -> tuple[int, bool]:
    from eld_jax.decode import tiff

    with reading(name), open_file() as stream, tiff.opened(stream) as (series, is_whole):
        return sum(map(len, series)), is_whole


def open_shard(path: Place, file: StoredFile, options: ReadOptions) -> Shard:
    count, is_whole = _count(path, lambda: path.open("rb"))
    return Shard(partial(_pieces, path, file), file, count if is_whole else None, travels=False)


def _pieces(path: Place, file: StoredFile, request: Request) -> Iterator[Piece]:
    from eld_jax.decode import tiff

    def read(series: tiff.Series, index: int) -> Content:
        try:
            with decoding():
                return series.read(index)
        except UnusableImage as fault:
            return fault.with_traceback(None)

    folder = file.name.rpartition(":")[2].rpartition("/")[0] or None
    with reading(path), path.open("rb") as stream, tiff.opened(stream) as (found, is_whole):
        for series, end in zip(found, accumulate(map(len, found)), strict=True):
            size, first = PIECE_BYTES // max(series.image_bytes, 1), end - len(series)
            for rows in request.blocks(file, end, size, first):
                images = [read(series, index) for index in np.subtract(rows, first).tolist()]
                yield at_hand(Batch(file.rows(rows, [folder] * len(rows)), images))
        if not is_whole:
            raise ValueError(tiff.CUT_SHORT)
