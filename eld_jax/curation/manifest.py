"""A list of images, as Parquet or CSV."""

import os

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from eld_jax.errors import InputError
from eld_jax.files.locations import Location
from eld_jax.files.writing import as_output, write_atomically
from eld_jax.table.folder import outside_tables

COLUMNS = ["source", "id", "energy", "percentile"]
# A spreadsheet would run a cell that starts with one of these. A quote before it makes it text.
_FORMULA = r"^(\s*[=+\-@]|[\t\r\n'])"


def check_manifest_path(output: str | os.PathLike[str], columns: list[str] = COLUMNS) -> Location:
    """An earlier manifest with these columns may be replaced, and nothing else."""
    path = outside_tables(as_output(output))
    if path.suffix.lower() not in (".parquet", ".csv"):
        raise InputError(f"the output's name must end in .parquet or .csv, and {path} does not")
    if path.exists():
        try:
            with path.open("rb") as stream:  # Arrow would take a name with a colon for a URL.
                is_csv = path.suffix.lower() == ".csv"
                schema = pyarrow.csv.open_csv(stream).schema if is_csv else pq.read_schema(stream)
            names = schema.names
        except (OSError, ValueError):
            names = []
        if names != columns:
            raise InputError(
                f"{path} exists and is not a manifest of this kind; choose another output"
            )
    return path


def write_manifest(rows: pa.Table, output: str | os.PathLike[str]) -> None:
    if not isinstance(rows, pa.Table):
        raise InputError(f"expected selection.manifest(), not a {type(rows).__name__}")
    path = check_manifest_path(output, rows.column_names)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, as_csv(rows) if path.suffix.lower() == ".csv" else _as_parquet(rows))


def _as_parquet(rows: pa.Table) -> memoryview:
    buffer = pa.BufferOutputStream()
    pq.write_table(rows, buffer, compression="zstd", use_dictionary=["source", "percentile"])
    return memoryview(buffer.getvalue())


def as_csv(rows: pa.Table) -> memoryview:
    for index, field in enumerate(rows.schema):
        if field.type in (pa.string(), pa.large_string()):
            guarded = pc.replace_substring_regex(rows[index], _FORMULA, r"'\1", max_replacements=1)
            rows = rows.set_column(index, field, guarded)
    pyarrow.csv.write_csv(rows, buffer := pa.BufferOutputStream())
    return memoryview(buffer.getvalue())
