"""One host's writing to a table: its parts, and a note of what else it has learnt."""

import json
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

from eld_jax.errors import reading
from eld_jax.files import write_atomically
from eld_jax.scoring import table
from eld_jax.scoring.pipeline import ScoredBatch
from eld_jax.scoring.rows import as_rows
from eld_jax.sources.base import Sample, Shard, StoredFile, Wanted
from eld_jax.sources.skipped import Skipped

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


def restart_notes(output: Path) -> None:
    """Leave the counts that every host has learnt in the first one's note, and nothing else."""
    paths = list(output.glob("_host-*.json"))
    counts = {file: count for path in paths for file, count in Note.read(path).counts.items()}
    Note(counts=counts).write(Note.path(output, 0))
    for path in set(paths) - {Note.path(output, 0)}:
        path.unlink()


@dataclass(frozen=True)
class Counting:
    """A shard that notes how many images it held, once it has been read to its end."""

    shard: Shard
    counts: dict[StoredFile, int]
    count = None

    @property
    def file(self) -> StoredFile | None:
        return self.shard.file

    def samples(self, wanted: Wanted) -> Iterator[Sample]:
        seen = 0

        def counting(image_id: str) -> bool:
            nonlocal seen
            seen += 1
            return wanted(image_id)

        yield from self.shard.samples(counting)
        if self.file:
            self.counts[self.file] = seen


class PartWriter:
    """Writes often enough that a killed run loses about a minute."""

    def __init__(self, output: Path, host: int, note: Note):
        self._output, self._host, self._note = output, host, note
        self._number = table.next_part_number(output)
        self._batches: list[pa.RecordBatch] = []
        self._rows = 0
        self._last_write = time.monotonic()

    def add(self, batch: ScoredBatch) -> None:
        self._batches.append(as_rows(batch))
        self._rows += len(batch.images)
        if time.monotonic() - self._last_write > SECONDS_PER_PART or self._rows >= ROWS_PER_PART:
            self.flush()

    def flush(self) -> None:
        if self._batches:
            rows = pa.Table.from_batches(self._batches).combine_chunks()
            table.write_part(table.part_path(self._output, self._number, self._host), rows)
            self._note.written += self._rows
            self._number += 1
            self._batches, self._rows = [], 0
        self._note.write(Note.path(self._output, self._host))
        self._last_write = time.monotonic()
