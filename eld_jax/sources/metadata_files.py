"""The columns of a Hugging Face image folder: `metadata.jsonl`, `.csv` or `.parquet`.

StyleGAN's `dataset.json` gives labels in the same way.
"""

import json
import posixpath
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

import pyarrow.parquet as pq

from eld_jax.errors import Unreadable, reading
from eld_jax.notices import notice
from eld_jax.sources.batch import printable
from eld_jax.sources.options import ReadOptions
from eld_jax.sources.sidecars import Record, as_record, parsed
from eld_jax.sources.text_tables import HEAD_ROWS, SEPARATORS, SPACES, read_rows
from eld_jax.sources.window import Place

NAMES = ("metadata.jsonl", "metadata.csv", "metadata.parquet", "dataset.json")
_FILE_NAME = re.compile(r"(\w+[_ ])?file[_ ]?names?", re.IGNORECASE)


def is_metadata(name: str) -> bool:
    return name.rpartition("/")[2].lower() in NAMES


class Metadata:
    """It is read only as far as the options need it."""

    def __init__(self, names: Iterable[str], place: Callable[[str], Place], options: ReadOptions):
        self._records: dict[str, Record] = {}
        self.columns: dict[str, None] = {}
        self._is_asked_for = bool(options.columns or options.with_sidecars)
        # The file that is nearest to an image has the last word.
        for name in sorted(names, key=lambda name: name.count("/")):
            try:
                self._add(posixpath.dirname(name), _rows(place(name)))
            except Unreadable as error:
                if self._is_asked_for:
                    raise
                notice(f"{error}; its images are scored without its labels")

    @property
    def has_records(self) -> bool:
        return bool(self._records)

    def record_of(self, image: str) -> Record | None:
        return self._records.get(_key(image)) if self._records else None

    def _add(self, folder: str, rows: Iterator[dict[str, Any]]) -> None:
        for number, row in enumerate(rows):
            naming = [column for column in row if _FILE_NAME.fullmatch(column)]
            files = [row.pop(column) for column in naming]
            if number < HEAD_ROWS:
                self.columns.update(dict.fromkeys(row if naming else ()))
            elif not self._is_asked_for and "label" not in map(str.lower, self.columns):
                return
            if not self._is_asked_for:
                row = {column: value for column, value in row.items() if column.lower() == "label"}
            for file in (each for value in files for each in _listed(value) if row):
                name = posixpath.normpath(posixpath.join(folder, file.replace("\\", "/")))
                self._records[_key(name)] = as_record(row)


def _key(name: str) -> str:
    """macOS stores an accent apart from its letter."""
    return unicodedata.normalize("NFC", printable(name))


def _listed(value: Any) -> list[str]:
    return [
        each for each in (value if isinstance(value, list) else [value]) if isinstance(each, str)
    ]


def _rows(path: Place) -> Iterator[dict[str, Any]]:
    name = path.name.lower()
    if name.endswith(".csv"):
        yield from _csv_rows(path)
        return
    with reading(path), path.open("rb") as stream:
        if name.endswith(".json"):
            pairs = parsed(stream.read()).get("labels")
            for pair in pairs if isinstance(pairs, list) else ():
                if isinstance(pair, list) and len(pair) == 2:
                    yield {"file_name": pair[0], "label": pair[1]}
            return
        if name.endswith(".parquet"):
            parquet = pq.ParquetFile(stream)
            if any(map(_FILE_NAME.fullmatch, parquet.schema_arrow.names)):
                yield from (row for rows in parquet.iter_batches(4096) for row in rows.to_pylist())
            return
        for number, line in enumerate(stream, start=1):
            try:
                row = json.loads(line) if line.strip() else {}
            except ValueError:
                raise ValueError(f"its line {number} is not JSON in UTF-8") from None
            if row and isinstance(row, dict):
                yield row


def _csv_rows(path: Place) -> Iterator[dict[str, Any]]:
    for separator in SEPARATORS:
        rows = read_rows(path, separator)
        try:
            headers = (r for r in islice(rows, HEAD_ROWS) if any(map(_names_files, r.cells)))
            header = next(headers, None)
        except Unreadable:  # Perhaps only because this is the wrong separator.
            continue
        if header:
            for row in rows:
                if row.width > len(header.cells):
                    raise Unreadable(path, f"its row {row.number} has more cells than its header")
                if not row.is_utf8:
                    raise Unreadable(path, f"its row {row.number} is not UTF-8")
                yield row.under(header.cells)
            return
    if not all(row.is_utf8 for row in islice(read_rows(path, SPACES), 1)):
        raise Unreadable(path, "it is not UTF-8")


def _names_files(cell: str) -> bool:
    return _FILE_NAME.fullmatch(cell.strip()) is not None
