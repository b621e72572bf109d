"""Arrow streams, which Hugging Face's `save_to_disk` writes, and Arrow or Feather files."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import IO, Any

import pyarrow as pa

from eld_jax.errors import reading
from eld_jax.sources.base import PIECE_BYTES, Piece, Request, Shard
from eld_jax.sources.batch import StoredFile
from eld_jax.sources.formats.image_columns import PEEKED_ROWS, Plan
from eld_jax.sources.options import ReadOptions
from eld_jax.sources.window import Place

_FILE, _END_OF_STREAM = b"ARROW1", bytes(4)


def open_shard(path: Place, file: StoredFile, options: ReadOptions) -> Shard | None:
    """The file's images, or None if it holds none."""
    with reading(path), path.open("rb") as stream:
        schema, batches = _opened(stream)
        first: list[pa.RecordBatch] = []

        def peek(names: list[str]) -> dict[str, list[Any]]:
            first[:] = first or islice(batches, 1)
            cells = first[0].select(names)[:PEEKED_ROWS].to_pydict() if first else {}
            return {name: cells.get(name, []) for name in names}

        if (plan := Plan.of(path, file, schema, peek, options)) is None:
            return None
    return Shard(partial(_pieces, plan), file, columns=plan.offered, classes=plan.classes)


def _opened(stream: IO[bytes]) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    is_file = stream.read(len(_FILE)) == _FILE
    stream.seek(0)
    if is_file:
        file = pa.ipc.open_file(stream)
        return file.schema, map(file.get_batch, range(file.num_record_batches))
    reader = pa.ipc.open_stream(stream)

    def batches() -> Iterator[pa.RecordBatch]:
        yield from reader
        stream.seek(stream.tell() - len(_END_OF_STREAM))
        if stream.read() != _END_OF_STREAM:  # Arrow takes the end of the file for that of the data.
            raise ValueError("it is cut short")

    return reader.schema, batches()


def _slices(plan: Plan, request: Request) -> Iterator[pa.RecordBatch]:
    with reading(plan.path), plan.path.open("rb") as stream:
        before = 0
        for whole in _opened(stream)[1]:
            whole.validate(full=True)  # Nothing else checks its offsets against its buffers.
            rows, position = whole.select(plan.names), stream.tell()
            size = max(1, min(PIECE_BYTES * len(rows) // max(rows.nbytes, 1), request.most))
            for start in range(0, len(rows), size):
                done = min(start + size, len(rows)) / len(rows)
                request.reached((before + (position - before) * done) / plan.file.size)
                yield rows[start : start + size]
            before = position
        request.reached(1.0)


def _pieces(plan: Plan, request: Request) -> Iterator[Piece]:
    if plan.image.is_list:
        yield from plan.listed(_slices(plan, request), request)
        return
    start = 0
    for rows in _slices(plan, request):
        if len(offsets := request.among(plan.file, start, start + len(rows))):
            # A slice would take the whole of its batch along to a worker.
            yield partial(plan.batch, pa.concat_batches([rows]), start, offsets)
        start += len(rows)
