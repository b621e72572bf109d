"""One host's writing to a table: its parts, and a note of what else it has learnt."""

import dataclasses
import json
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from eld_jax.errors import reading
from eld_jax.files.locations import Location, matching
from eld_jax.files.writing import write_atomically
from eld_jax.pipeline.rows import Step
from eld_jax.sources.base import Piece, Request, Shard
from eld_jax.sources.batch import StoredFile
from eld_jax.sources.skipped import Skipped
from eld_jax.table import folder as table

ROWS_PER_PART = 50_000
SECONDS_PER_PART = 60
_EMBEDDING_BYTES = 2**26


@dataclass
class Note:
    """`counts` spares a rerun from reading a finished tar just to learn that it is finished."""

    written: int = 0
    skipped: list[Skipped] = field(default_factory=list)
    counts: dict[StoredFile, int] = field(default_factory=dict)
    is_finished: bool = False
    embedded: int = 0

    @staticmethod
    def path(output: Location, host: int) -> Location:
        return output / f"_host-{host}.json"

    @classmethod
    def read(cls, path: Location) -> "Note":
        if not path.exists():
            return cls()
        with reading(path):
            stored = json.loads(path.read_bytes())
            skipped = [Skipped(*each) for each in stored["skipped"]]
            counts = {StoredFile(*file): count for file, count in stored["counts"]}
            return cls(
                stored["written"], skipped, counts, stored["is_finished"], stored.get("embedded", 0)
            )

    def write(self, path: Location) -> None:
        stored = vars(self) | {"counts": list(self.counts.items())}
        write_atomically(path, json.dumps(stored).encode())


def restart_notes(output: Location, *, keeps_counts: bool) -> None:
    """Leave the counts that every host has learnt in the first one's note, and nothing else."""
    paths = matching(output, "_host-*.json")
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


class _Parts:
    """The batches that wait to become a part of one folder."""

    def __init__(self, folder: Location, host: int):
        self._folder, self._host, self._number = folder, host, table.next_part_number(folder)
        self._batches: list[pa.RecordBatch] = []
        self.rows = self.bytes = 0

    def add(self, batch: pa.RecordBatch) -> None:
        self._batches.append(batch)
        self.rows, self.bytes = self.rows + len(batch), self.bytes + batch.nbytes

    def write(self, schema: pa.Schema | None = None) -> int:
        """Returns how many rows it wrote."""
        if count := self.rows:
            rows = pa.Table.from_batches(self._batches)
            rows = table.in_schema(rows, schema or rows.schema).combine_chunks()
            table.write_part(table.part_path(self._folder, self._number, self._host), rows)
            self._number, self._batches, self.rows, self.bytes = self._number + 1, [], 0, 0
        return count


class PartWriter:
    """Writes often enough that a killed run loses about a minute."""

    def __init__(self, output: Location, host: int, note: Note, of_embeddings: Location | None):
        self._note, self._note_path = note, Note.path(output, host)
        self._rows, self._schema = _Parts(output, host), table.read_schema(output)
        self._embeddings = _Parts(of_embeddings or output, host)
        self._last_write = time.monotonic()

    def add(self, step: Step) -> None:
        for rows in step.rows:
            self._rows.add(rows)
        if step.embeddings is not None:
            self._embeddings.add(step.embeddings)
            self._note.embedded += len(step.embeddings)
        is_full = self._rows.rows >= ROWS_PER_PART or self._embeddings.bytes >= _EMBEDDING_BYTES
        if is_full or time.monotonic() - self._last_write > SECONDS_PER_PART:
            self.flush()

    def flush(self) -> None:
        self._embeddings.write()
        self._note.written += self._rows.write(self._schema)
        self._note.write(self._note_path)
        self._last_write = time.monotonic()
