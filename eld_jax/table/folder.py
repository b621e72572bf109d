"""The score table's format: Parquet parts, and other files that Parquet readers pass over."""

import json
import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from eld_jax.decode.pixel_options import Bands, Normalisation
from eld_jax.errors import InputError, Unreadable, reading
from eld_jax.files.descriptions import Versioned, read_versioned, write_json
from eld_jax.files.locations import Location, as_location, map_files, matching
from eld_jax.files.retrying import Denied
from eld_jax.files.writing import write_atomically
from eld_jax.options import ValueRange
from eld_jax.sources.keys import Keys, id_keys
from eld_jax.sources.kinds import SUFFIXES
from eld_jax.sources.options import ReadOptions
from eld_jax.sources.skipped import Skipped
from eld_jax.table.reference import Reference, StoredReference
from eld_jax.table.schema import SCHEMA, SIGNATURE, Origin
from eld_jax.table.views import VIEWS

FORMAT_VERSION = 2
DESCRIPTION = "_table.json"
SKIPPED = "_skipped.json"
_REFERENCE = "_reference.safetensors"

_PART = re.compile(r"part-(\d{6,})-\d{4,}\.parquet")
_REPEATING = ["width", "height", "format", "label", "shard", "size", "stamp", "file_mark"]
# These would not shrink.
_UNCOMPRESSED = {"energy", "hash", "contrast", "embedding", "thumbnail", *SIGNATURE}
_UNCOMPRESSED |= {view.column for view in VIEWS.values()}


class HowRead(msgspec.Struct, frozen=True):
    column: str | None
    value_range: ValueRange | None
    normalised: Normalisation | None = None
    bands: Bands | None = None
    ignore: tuple[str, ...] = ()
    trim: bool = False

    @classmethod
    def of(cls, options: ReadOptions) -> "HowRead":
        pixels = options.pixels
        given = pixels.value_range, pixels.normalised, pixels.bands
        return cls(options.column, *given, options.ignore, pixels.trim)

    def __str__(self) -> str:
        given = {k: v for k, v in msgspec.structs.asdict(self).items() if v and k != "ignore"}
        return ", ".join(f"{name}={value}" for name, value in given.items()) or "none"

    @property
    def options(self) -> ReadOptions:
        return ReadOptions.of(**msgspec.structs.asdict(self))


class Description(Versioned, frozen=True, kw_only=True):
    """How a table was made.

    Attributes:
        source: The paths or patterns that were scored.
        root: What the `shard` column is relative to.
        rows: None until a run has finished.
        reference: None if the scorer has none, and in format 1.
        classes: For a column, the names of its classes in the order of their numbers.
        views: Those that every row has, where its image is large enough. Format 1 has none.
    """

    format_version: int = FORMAT_VERSION
    source: list[str]
    root: str
    read_options: HowRead
    origin: Origin
    precision: str
    limit: int | None
    seed: int
    shards: int
    rows: int | None = None
    reference: StoredReference | None = None
    classes: dict[str, tuple[str, ...]] = {}  # noqa: RUF012
    views: tuple[str, ...] = ()

    def moved_to(self, root: str | None) -> "Description":
        """The same table, of data that now lies under `root`."""
        if root is None:
            return self
        location = as_location(root)
        if isinstance(location, Path):
            if not location.is_dir():
                raise InputError(f"--source-root {root} is not a folder")
            location = location.resolve()
        source = [path.replace(self.root, str(location), 1) for path in self.source]
        return msgspec.structs.replace(self, source=source, root=str(location))


def is_table(path: Location) -> bool:
    try:
        return (path / DESCRIPTION).is_file()
    except Denied:  # A store says this of a missing file, to whoever may not list its folder.
        return False


def named_table(name: object) -> Location | None:
    """The table that an argument names, if it names one."""
    if not isinstance(name, (str, os.PathLike)):
        return None
    path = as_location(name)
    is_no_folder = not isinstance(path, Path) and path.name.lower().endswith(SUFFIXES)
    return None if is_no_folder or not is_table(path) else path


def outside_tables(output: Location) -> Location:
    """Parquet readers take every file in a table's folder for one of its parts."""
    above: Sequence[Location] = output.resolve().parents
    if table := next(filter(is_table, above), None):
        raise InputError(f"{output} would lie inside the score table {table.name}; choose another")
    return output


def parts(table: Location) -> list[Location]:
    return [path for path in matching(table, "part-*") if _PART.fullmatch(path.name)]


def part_path(table: Location, number: int, host: int) -> Location:
    return table / f"part-{number:06d}-{host:04d}.parquet"


def next_part_number(table: Location) -> int:
    """In a bucket, a host that has lost its claim may still land a part, so no name is reused."""
    least = 0 if isinstance(table, Path) else time.time_ns() // 10**6
    return max([least, *(int(part.name.split("-")[1]) + 1 for part in parts(table))])


def read_schema(table: Location) -> pa.Schema:
    """Ours, and then any columns that were added to the parts."""
    fields = (each for schema in map_files(_schema_of, parts(table)) for each in schema)
    added = {each.name: each.with_nullable(True) for each in fields}
    return pa.schema([*SCHEMA, *(each for each in added.values() if each.name not in SCHEMA.names)])


def _schema_of(part: Location) -> pa.Schema:
    with reading(part), part.open("rb") as stream:
        return pq.read_schema(stream)


def read_part(part: Location, columns: list[str] | None = None) -> pa.Table:
    with reading(part), pa.OSFile(bytes(part)) if isinstance(part, Path) else part.open() as stream:
        parquet = pq.ParquetFile(stream, page_checksum_verification=True)
        return parquet.read(columns, use_threads=False)


def read_parts(parts: list[Location], columns: list[str]) -> Iterator[pa.Table]:
    return map_files(partial(read_part, columns=columns), parts)


def part_keys(part: Location) -> Keys:
    with advising_a_rerun():
        return id_keys(read_part(part, ["id"])["id"].combine_chunks())


@contextmanager
def advising_a_rerun() -> Iterator[None]:
    try:
        yield
    except Unreadable as error:
        raise InputError(f"{error}; run eld score again to mend it") from None


def in_schema(rows: pa.Table, schema: pa.Schema) -> pa.Table:
    """A column that the rows lack is null."""
    held = rows.column_names
    columns = [rows[f.name] if f.name in held else pa.nulls(len(rows), f.type) for f in schema]
    return pa.table(columns, schema=schema)


def write_part(part: Location, rows: pa.Table) -> None:
    buffer = pa.BufferOutputStream()
    compression = {name: "none" if name in _UNCOMPRESSED else "zstd" for name in rows.column_names}
    pq.write_table(
        rows,
        buffer,
        compression=compression,
        use_dictionary=_REPEATING,
        write_statistics=["energy"],
        write_page_checksum=True,
    )
    write_atomically(part, memoryview(buffer.getvalue()))


def count_rows(table: Location) -> int:
    return sum(rows.num_rows for rows in read_parts(parts(table), []))


def read_description(table: Location) -> Description:
    with reading(table / DESCRIPTION):
        return read_versioned(table / DESCRIPTION, Description, FORMAT_VERSION)


def write_description(table: Location, description: Description) -> None:
    write_json(table / DESCRIPTION, description)


def read_reference(table: Location, description: Description) -> Reference | None:
    return description.reference.read(table / _REFERENCE) if description.reference else None


def write_reference(table: Location, reference: Reference | None) -> StoredReference | None:
    return reference.write(table / _REFERENCE) if reference else None


def read_skipped(table: Location) -> list[Skipped]:
    with reading(table / SKIPPED):
        return [Skipped(**each) for each in json.loads((table / SKIPPED).read_bytes())]


def write_skipped(table: Location, skipped: list[Skipped]) -> None:
    listed = [{k: v for k, v in s._asdict().items() if v or k != "is_marked"} for s in skipped]
    write_json(table / SKIPPED, listed)
