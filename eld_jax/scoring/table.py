"""The score table's format: Parquet parts, and JSON files that Parquet readers pass over."""

import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from eld_jax.errors import InputError, reading
from eld_jax.files import read_versioned, write_atomically
from eld_jax.scoring.scores import Origin, Scores
from eld_jax.sources.preprocess import Preprocessing
from eld_jax.sources.threads import Skipped, report_skipped
from eld_jax.units import NATS

FORMAT_VERSION = 1
DESCRIPTION = "_table.json"
SKIPPED = "_skipped.json"

SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "energy": pa.float32(),
        "hash": pa.binary(16),
        "width": pa.int32(),
        "height": pa.int32(),
        "format": pa.string(),
        "label": pa.string(),
        "shard": pa.string(),
        "offset": pa.int64(),
        "size": pa.int64(),
        "stamp": pa.string(),
    }
)


@dataclass(frozen=True)
class Description:
    """`rows` is None until a run has finished."""

    source: str
    read_options: dict[str, Any]
    origin: Origin
    precision: str
    rows: int | None = None


def is_table(path: Path) -> bool:
    return (path / DESCRIPTION).is_file()


def parts(table: Path) -> list[Path]:
    return sorted(table.glob("part-" + "[0-9]" * 6 + ".parquet"))


def read_part(part: Path, columns: list[str] | None = None) -> pa.Table:
    with reading(part), part.open("rb") as stream:
        return pq.ParquetFile(stream).read(columns)


def write_part(part: Path, rows: pa.Table) -> None:
    buffer = pa.BufferOutputStream()
    pq.write_table(rows, buffer, compression="zstd")
    write_atomically(part, memoryview(buffer.getvalue()))


def count_rows(table: Path) -> int:
    return sum(read_part(part, []).num_rows for part in parts(table))


def read_description(table: Path) -> Description:
    with reading(table / DESCRIPTION):
        stored = read_versioned(table / DESCRIPTION, FORMAT_VERSION)
        origin = stored["origin"]
        preprocessing = Preprocessing(**origin["preprocessing"])
        return Description(
            stored["source"],
            stored["read_options"],
            Origin(origin["scorer"], origin["fingerprint"], preprocessing),
            stored["precision"],
            stored["rows"],
        )


def write_description(table: Path, description: Description) -> None:
    stored = {"format_version": FORMAT_VERSION, **dataclasses.asdict(description)}
    write_atomically(table / DESCRIPTION, json.dumps(stored, indent=2).encode())


def write_skipped(table: Path, skipped: list[Skipped]) -> None:
    listed = [image._asdict() for image in skipped]
    write_atomically(table / SKIPPED, json.dumps(listed, indent=2).encode())


def read_table(table: Path) -> Scores:
    description = read_description(table)
    # The first part of a sorted source is not a sample of it.
    if description.rows is None:
        raise InputError(f"{table} is unfinished; run the same eld score command to complete it")
    try:
        found = count_rows(table)
    except InputError as error:
        raise InputError(f"{error}; run eld score again to mend it") from None
    if found != description.rows:
        raise InputError(f"{table} has lost or gained rows; run eld score again to mend it")
    with reading(table / SKIPPED):
        skipped = [Skipped(**image) for image in json.loads((table / SKIPPED).read_bytes())]
    failure = report_skipped(str(table), skipped, description.rows + len(skipped))
    if description.rows == 0:
        raise InputError(f"{table} has no rows")

    energies = np.empty(description.rows, np.float32)
    hashes = np.empty((description.rows, 4), np.uint32)
    sides = np.empty(description.rows, np.int32)
    start = 0
    for part in parts(table):
        rows = read_part(part, ["energy", "hash", "width", "height"])
        span = slice(start, start := start + len(rows))
        energies[span] = rows["energy"]
        hashes[span] = np.frombuffer(b"".join(rows["hash"].to_pylist()), np.uint32).reshape(-1, 4)
        sides[span] = np.minimum(rows["width"], rows["height"])
    if not (finite := np.isfinite(energies)).all():
        raise InputError(f"{table}, row {finite.argmin() + 1}: the energy is not finite")
    origin = description.origin
    return Scores(str(table), energies, NATS, origin, hashes, sides, len(skipped), failure)
