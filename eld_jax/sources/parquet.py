"""Parquet files with encoded images, in a bytes column or a Hugging Face image struct."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from jaxtyping import Bool

from eld_jax.errors import InputError, reading
from eld_jax.sources.base import (
    BUILT_IN_COLUMNS,
    Location,
    ReadOptions,
    Sample,
    StoredFile,
    Wanted,
)
from eld_jax.sources.sidecars import as_text, from_record

SUFFIXES = (".parquet",)
_ROWS_PER_READ = 64
_LABELS = ("label", "labels", "fine_label")


@dataclass(frozen=True)
class ParquetShard:
    path: Location
    file: StoredFile
    count: int
    image_column: str
    label_column: str | None
    other_columns: tuple[str, ...]
    metadata_columns: tuple[str, ...]

    def samples(self, wanted: Wanted) -> Iterator[Sample]:
        chosen = self.file.wanted_rows(self.count, wanted)
        if not chosen.any():
            return
        names = {self.image_column, self.label_column, *self.other_columns, *self.metadata_columns}
        for row, record in read_rows(self.path, sorted(filter(None, names)), chosen):
            image = record[self.image_column]
            content = image["bytes"] if isinstance(image, dict) else image
            columns = {name: as_text(record[name]) for name in self.other_columns}
            label = as_text(record.get(self.label_column))
            files = from_record({name: record[name] for name in self.metadata_columns})
            yield Sample(self.file.row_id(row), content, self.file, row, label, columns, files)


def read_rows(
    path: Location, columns: list[str], chosen: Bool[np.ndarray, " n"] | None = None
) -> Iterator[tuple[int, dict]]:
    """Numbered rows. A row group with none of the chosen is not read."""
    with reading(path), path.open("rb") as stream:
        parquet = pq.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
        end = 0
        for group in range(parquet.num_row_groups):
            row, end = end, end + parquet.metadata.row_group(group).num_rows
            if chosen is not None and not chosen[row:end].any():
                continue
            for batch in parquet.iter_batches(_ROWS_PER_READ, [group], columns, use_threads=False):
                for record in batch.to_pylist():
                    if chosen is None or chosen[row]:
                        yield row, record
                    row += 1


def _holds_bytes(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0:
        kind = kind.field("bytes").type
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view())


def open_shard(path: Location, name: str, options: ReadOptions) -> ParquetShard | None:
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
    return ParquetShard(path, StoredFile.of(path, name), count, image, label, others, metadata)
