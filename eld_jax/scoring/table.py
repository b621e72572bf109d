"""The score table's format: Parquet parts, and JSON files that Parquet readers pass over."""

import dataclasses
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from eld_jax.errors import InputError, reading
from eld_jax.files import read_versioned, write_atomically
from eld_jax.options import ValueRange
from eld_jax.scoring.scores import Origin
from eld_jax.sources.locate import as_location
from eld_jax.sources.preprocess import Preprocessing
from eld_jax.sources.skipped import Skipped

FORMAT_VERSION = 1
DESCRIPTION = "_table.json"
SKIPPED = "_skipped.json"

_PART = re.compile(r"part-(\d{6,})-\d{4,}\.parquet")


@dataclass(frozen=True)
class Description:
    """How a table was made.

    Attributes:
        source: The paths or patterns that were scored.
        root: What the `shard` column is relative to.
        rows: None until a run has finished.
    """

    source: list[str]
    root: str
    read_options: dict[str, Any]
    origin: Origin
    precision: str
    limit: int | None
    seed: int
    shards: int
    rows: int | None = None

    @property
    def value_range(self) -> ValueRange | None:
        return tuple(self.read_options["value_range"] or ()) or None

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
        return dataclasses.replace(self, source=source, root=str(location))


def is_table(path: Path) -> bool:
    return (path / DESCRIPTION).is_file()


def parts(table: Path) -> list[Path]:
    return sorted(path for path in table.iterdir() if _PART.fullmatch(path.name))


def part_path(table: Path, number: int, host: int) -> Path:
    return table / f"part-{number:06d}-{host:04d}.parquet"


def next_part_number(table: Path) -> int:
    return max((int(part.name.split("-")[1]) + 1 for part in parts(table)), default=0)


def read_part(part: Path, columns: list[str] | None = None) -> pa.Table:
    with reading(part), part.open("rb") as stream:
        return pq.ParquetFile(stream, page_checksum_verification=True).read(columns)


def write_part(part: Path, rows: pa.Table) -> None:
    buffer = pa.BufferOutputStream()
    repeating = ["width", "height", "format", "label", "shard", "size", "stamp"]
    pq.write_table(
        rows, buffer, compression="zstd", use_dictionary=repeating, write_page_checksum=True
    )
    write_atomically(part, memoryview(buffer.getvalue()))


def count_rows(table: Path) -> int:
    return sum(read_part(part, []).num_rows for part in parts(table))


def read_description(table: Path) -> Description:
    with reading(table / DESCRIPTION):
        stored = read_versioned(table / DESCRIPTION, FORMAT_VERSION)
        del stored["format_version"]
        origin = stored.pop("origin")
        preprocessing = Preprocessing(**origin.pop("preprocessing"))
        return Description(origin=Origin(preprocessing=preprocessing, **origin), **stored)


def write_description(table: Path, description: Description) -> None:
    stored = {"format_version": FORMAT_VERSION, **dataclasses.asdict(description)}
    write_atomically(table / DESCRIPTION, json.dumps(stored, indent=2).encode())


def read_skipped(table: Path) -> list[Skipped]:
    with reading(table / SKIPPED):
        return [Skipped(**each) for each in json.loads((table / SKIPPED).read_bytes())]


def write_skipped(table: Path, skipped: list[Skipped]) -> None:
    listed = [each._asdict() for each in skipped]
    write_atomically(table / SKIPPED, json.dumps(listed, indent=2).encode())
