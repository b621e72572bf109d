"""Parquet files with encoded images, in a bytes column or a Hugging Face image struct."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from eld_jax.errors import InputError, reading
from eld_jax.sources.base import ReadOptions, Sample, StoredFile

SUFFIXES = (".parquet",)
_ROWS_PER_READ = 64


@dataclass(frozen=True)
class ParquetShard:
    path: Path
    file: StoredFile
    count: int
    image_column: str
    label_column: str | None
    group_column: str | None

    def __iter__(self) -> Iterator[Sample]:
        columns = sorted(filter(None, {self.image_column, self.label_column, self.group_column}))
        for row, record in enumerate(read_rows(self.path, columns)):
            image = record[self.image_column]
            content = image["bytes"] if isinstance(image, dict) else image
            label, group = (
                None if (value := record.get(column)) is None else str(value)
                for column in (self.label_column, self.group_column)
            )
            yield Sample(f"{self.file.name}:{row}", content, self.file, row, label, group)


def read_rows(path: Path, columns: list[str]) -> Iterator[dict]:
    with reading(path), path.open("rb") as stream:
        parquet = pq.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
        for batch in parquet.iter_batches(_ROWS_PER_READ, columns=columns, use_threads=False):
            yield from batch.to_pylist()


def _holds_bytes(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0:
        kind = kind.field("bytes").type
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view())


def open_shard(path: Path, name: str, options: ReadOptions) -> ParquetShard | None:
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
    if options.group not in (None, *schema.names):
        raise InputError(
            f"{path} has no column {options.group!r}; it has {', '.join(schema.names)}"
        )
    label = next((column for column in schema.names if column.lower() == "label"), None)
    image = options.column or found[0]
    return ParquetShard(path, StoredFile.of(path, name), count, image, label, options.group)
