"""Parquet files with encoded images, in a bytes column or a Hugging Face image struct."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from eld_jax.errors import InputError, reading
from eld_jax.sources.base import PIECE_BYTES, Piece, ReadOptions, Request, Shard
from eld_jax.sources.batch import BUILT_IN_COLUMNS, Batch, Offsets, StoredFile
from eld_jax.sources.remote import Location
from eld_jax.sources.sidecars import as_text, from_records

SUFFIXES = (".parquet",)
_LABELS = ("label", "labels", "fine_label")
# A row group is read from its start. So one worker takes a small one, and a larger is streamed.
_WHOLE_GROUP_BYTES, _WHOLE_GROUP_PIECES = 2**25, 8


@dataclass(frozen=True)
class _Reader:
    path: Location
    file: StoredFile
    image: str
    label: str | None
    others: tuple[str, ...]
    metadata: tuple[str, ...]

    @property
    def _names(self) -> list[str]:
        return sorted(filter(None, {self.image, self.label, *self.others, *self.metadata}))

    def pieces(self, request: Request) -> Iterator[Piece]:
        with reading(self.path), self.path.open("rb") as stream:
            parquet, end = open_parquet(stream), 0
            for index in range(parquet.num_row_groups):
                group = parquet.metadata.row_group(index)
                start, end = end, end + group.num_rows
                if len(chosen := request.among(self.file, start, end)) == 0:
                    continue
                is_small = group.total_byte_size <= _WHOLE_GROUP_BYTES
                is_few = len(chosen) <= _WHOLE_GROUP_PIECES * request.most
                if is_small and is_few and isinstance(self.path, Path):
                    yield partial(self._read_group, index, start, chosen)
                    continue
                fitting = PIECE_BYTES * group.num_rows // max(group.total_byte_size, 1)
                size = max(1, min(fitting, request.most))
                for rows in parquet.iter_batches(size, [index], self._names, use_threads=False):
                    first, last = chosen.searchsorted([start, start + len(rows)])
                    if len(offsets := chosen[first:last]):
                        yield partial(self._batch, rows, start, offsets)
                    start += len(rows)

    def _read_group(self, index: int, start: int, offsets: Offsets) -> Batch:
        with reading(self.path), self.path.open("rb") as stream:
            parquet = pq.ParquetFile(stream, metadata=_footer(self.path, self.file))
            rows = parquet.read_row_group(index, self._names, use_threads=False)
        return self._batch(rows, start, offsets)

    def _batch(self, rows: pa.Table | pa.RecordBatch, start: int, offsets: Offsets) -> Batch:
        with reading(self.path):
            values = rows.to_pydict()
        if len(offsets) < len(rows):  # Arrow's `take` cannot read the view types.
            places = (offsets - start).tolist()
            values = {name: [own[i] for i in places] for name, own in values.items()}
        images = [each["bytes"] if isinstance(each, dict) else each for each in values[self.image]]
        texts = {name: [*map(as_text, values[name])] for name in (*self.others, self.label) if name}
        return Batch(
            self.file.rows(offsets, texts.get(self.label or "")),
            images,
            {name: texts[name] for name in self.others},
            from_records({name: values[name] for name in self.metadata}),
        )


@lru_cache(maxsize=4)
def _footer(path: Path, _version: StoredFile) -> pq.FileMetaData:
    with path.open("rb") as stream:
        return pq.read_metadata(stream)


def open_parquet(stream: IO[bytes]) -> pq.ParquetFile:
    """So that it holds a page at a time."""
    return pq.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)


def _holds_bytes(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0:
        kind = kind.field("bytes").type
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view())


def open_shard(path: Location, name: str, options: ReadOptions) -> Shard | None:
    """The file's images, or None if it holds none."""
    with reading(path), path.open("rb") as stream:
        parquet = pq.ParquetFile(stream)
        schema, count = parquet.schema_arrow, parquet.metadata.num_rows
    found = [field.name for field in schema if _holds_bytes(field.type)]
    if not found:
        return None
    listed = ", ".join(found)
    if options.column is None and len(found) > 1:
        raise InputError(
            f"{path} has several image columns ({listed}); name one with a column option"
        )
    if options.column not in (None, *found):
        raise InputError(f"{path} has no image column {options.column!r}; it has {listed}")
    for column in options.columns:
        if column not in (*schema.names, *BUILT_IN_COLUMNS):
            raise InputError(f"{path} has no column {column!r}; it has {', '.join(schema.names)}")
    label = next((column for column in schema.names if column.lower() in _LABELS), None)
    others = tuple(column for column in options.columns if column in schema.names)
    image = options.column or found[0]
    metadata = tuple(c for c in schema.names if options.with_sidecars and c not in found)
    file = StoredFile.of(path, name)
    return Shard(_Reader(path, file, image, label, others, metadata).pieces, file, count)
