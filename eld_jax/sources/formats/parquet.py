"""Parquet files of images."""

from collections.abc import Iterator
from functools import lru_cache, partial
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from eld_jax.errors import reading
from eld_jax.sources.base import PIECE_BYTES, Piece, Request, Shard
from eld_jax.sources.batch import Batch, Offsets, StoredFile
from eld_jax.sources.formats.image_columns import PEEKED_ROWS, Plan
from eld_jax.sources.options import ReadOptions
from eld_jax.sources.window import Place, is_local

# A row group is read from its start. So one worker takes a small one, and a larger is streamed.
_WHOLE_GROUP_BYTES, _WHOLE_GROUP_PIECES = 2**25, 8


def open_shard(path: Place, file: StoredFile, options: ReadOptions) -> Shard | None:
    """The file's images, or None if it holds none."""
    with reading(path), path.open("rb") as stream:
        parquet = open_parquet(stream)

        def peek(names: list[str]) -> dict[str, list[Any]]:
            first = next(parquet.iter_batches(PEEKED_ROWS, columns=names, use_threads=False), None)
            return {name: [] for name in names} if first is None else first.to_pydict()

        if (plan := Plan.of(path, file, parquet.schema_arrow, peek, options)) is None:
            return None
    count = None if plan.image.is_list else parquet.metadata.num_rows
    return Shard(partial(_pieces, plan), file, count, columns=plan.offered, classes=plan.classes)


def _pieces(plan: Plan, request: Request) -> Iterator[Piece]:
    with reading(plan.path), plan.path.open("rb") as stream:
        parquet, end = open_parquet(stream), 0
        if plan.image.is_list:
            yield from plan.listed(_every_row(parquet, plan, request), request)
            return
        for index in range(parquet.num_row_groups):
            group = parquet.metadata.row_group(index)
            start, end = end, end + group.num_rows
            if len(chosen := request.among(plan.file, start, end)) == 0:
                continue
            is_small = group.total_byte_size <= _WHOLE_GROUP_BYTES
            is_few = len(chosen) <= _WHOLE_GROUP_PIECES * request.most
            if is_small and is_few and is_local(plan.path):
                yield partial(_read_group, plan, index, start, chosen)
                continue
            for rows in _batches(parquet, index, plan, request):
                first, last = chosen.searchsorted([start, start + len(rows)])
                if len(offsets := chosen[first:last]):
                    yield partial(plan.batch, rows, start, offsets)
                start += len(rows)


def _batches(
    parquet: pq.ParquetFile, index: int, plan: Plan, request: Request
) -> Iterator[pa.RecordBatch]:
    group = parquet.metadata.row_group(index)
    fitting = PIECE_BYTES * group.num_rows // max(group.total_byte_size, 1)
    size = max(1, min(fitting, request.most))
    return parquet.iter_batches(size, [index], plan.names, use_threads=False)


def _every_row(parquet: pq.ParquetFile, plan: Plan, request: Request) -> Iterator[pa.RecordBatch]:
    done = 0
    for index in range(parquet.num_row_groups):
        for rows in _batches(parquet, index, plan, request):
            request.reached((done := done + len(rows)) / parquet.metadata.num_rows)
            yield rows


def _read_group(plan: Plan, index: int, start: int, offsets: Offsets) -> Batch:
    with reading(plan.path), plan.path.open("rb") as stream:
        parquet = pq.ParquetFile(stream, metadata=_footer(plan.path, plan.file))
        rows = parquet.read_row_group(index, plan.names, use_threads=False)
    return plan.batch(rows, start, offsets)


@lru_cache(maxsize=4)
def _footer(path: Place, _version: StoredFile) -> pq.FileMetaData:
    with path.open("rb") as stream:
        return pq.read_metadata(stream)


def open_parquet(stream: IO[bytes]) -> pq.ParquetFile:
    """So that it holds a page at a time."""
    return pq.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
