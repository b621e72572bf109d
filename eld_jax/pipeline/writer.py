"""One host's writing to a table: its parts, and a note of what else it has learnt."""

import dataclasses
import json
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa

from eld_jax.errors import reading
from eld_jax.files import write_atomically
from eld_jax.sources.base import Piece, Request, Shard
from eld_jax.sources.batch import StoredFile
from eld_jax.sources.skipped import Skipped
from eld_jax.table import folder as table

ROWS_PER_PART = 50_000
SECONDS_PER_PART = 60


@dataclass
class Note:
    """`counts` spares a rerun from reading a finished tar just to learn that it is finished."""

    written: int = 0
    skipped: list[Skipped] = field(default_factory=list)
    counts: dict[StoredFile, int] = field(default_factory=dict)
    is_finished: bool = False

    @staticmethod
    def path(output: Path, host: int) -> Path:
        return output / f"_host-{host}.json"

    @classmethod
    def read(cls, path: Path) -> "Note":
        if not path.exists():
            return cls()
        with reading(path):
            stored = json.loads(path.read_bytes())
            skipped = [Skipped(*each) for each in stored["skipped"]]
            counts = {StoredFile(*file): count for file, count in stored["counts"]}
            return cls(stored["written"], skipped, counts, stored["is_finished"])

    def write(self, path: Path) -> None:
        stored = vars(self) | {"counts": list(self.counts.items())}
        write_atomically(path, json.dumps(stored).encode())


def restart_notes(output: Path, *, keeps_counts: bool) -> None:
    """Leave the counts that every host has learnt in the first one's note, and nothing else."""
    paths = list(output.glob("_host-*.json"))
    counts = {file: count for path in paths for file, count in Note.read(path).counts.items()}
    Note(counts=counts if keeps_counts else {}).write(Note.path(output, 0))
    for path in set(paths) - {Note.path(output, 0)}:
        path.unlink()


def counting(shard: Shard, counts: dict[StoredFile, int]) -> Shard:
    """The shard, noting how many images it held once it has been listed to its end."""

    def read(request: Request) -> Iterator[Piece]:
        sizes = []

        def wanted(ids: pa.StringArray) -> np.ndarray:
            sizes.append(len(ids))
            return request.wanted(ids)

        yield from shard.read(dataclasses.replace(request, wanted=wanted))
        if shard.file:
            counts[shard.file] = sum(sizes)

    return dataclasses.replace(shard, read=read) if shard.count is None else shard


class PartWriter:
    """Writes often enough that a killed run loses about a minute."""

    def __init__(self, output: Path, host: int, note: Note):
        self._output, self._host, self._note = output, host, note
        self._number = table.next_part_number(output)
        self._schema = table.read_schema(output)
        self._batches: list[pa.RecordBatch] = []
        self._rows = 0
        self._last_write = time.monotonic()

    def add(self, rows: pa.RecordBatch) -> None:
        self._batches.append(rows)
        self._rows += len(rows)
        if time.monotonic() - self._last_write > SECONDS_PER_PART or self._rows >= ROWS_PER_PART:
            self.flush()

    def flush(self) -> None:
        if self._batches:
            rows = table.in_schema(pa.Table.from_batches(self._batches), self._schema)
            table.write_part(
                table.part_path(self._output, self._number, self._host), rows.combine_chunks()
            )
            self._note.written += self._rows
            self._number += 1
            self._batches, self._rows = [], 0
        self._note.write(Note.path(self._output, self._host))
        self._last_write = time.monotonic()
