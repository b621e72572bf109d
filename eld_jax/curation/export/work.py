"""What an export has done so far, kept on disk so that the same command can carry on.

Records wait in a spool for each shard. A journal says where each lies, and is written after them.
A shard that is whole has a receipt. Nothing is trusted unless it has the length that was noted,
since a loss of power can cut short files that were written long before.
"""

import os
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import msgspec
import numpy as np

from eld_jax.curation.export.gathering import Gathered
from eld_jax.curation.export.json_types import LEADERS
from eld_jax.curation.export.records import Record, Stale
from eld_jax.curation.export.tally import Tally
from eld_jax.files.writing import remove
from eld_jax.progress import Advance
from eld_jax.table.store import Rows

_MOST_HELD_BYTES, _SECONDS_BETWEEN_SAVES = 2**23, 0.5
_LENGTH_BYTES = 8


class Receipt(msgspec.Struct):
    """`names` are its samples' in the manifest, and `sizes` those of the files that it made."""

    names: list[str]
    sizes: dict[str, int]


class _Entry(msgspec.Struct):
    """`rows` are three columns of int64: places, starts and lengths."""

    rows: bytes
    tally: Tally


class Work:
    """`numbers` are those that the places of the selection have in the export."""

    def __init__(self, folder: Path, notes: str, numbers: Rows, shard_size: int):
        self.folder, self.notes = folder, folder / notes
        self._spools, self._kept_spools = numbers // shard_size, -(-LEADERS // shard_size)
        self._journal = self.notes / "journal"
        self._forget()
        try:
            is_sound = self._load()
        except (msgspec.DecodeError, FileNotFoundError):
            is_sound = False
        if not is_sound:
            self.start_over()

    def _forget(self) -> None:
        self.tally = Tally()
        self.written: set[int] = set()
        self._starts, self._lengths = np.zeros((2, len(self._spools)), np.int64)

    def start_over(self) -> None:
        self._forget()
        for path in [*self.notes.iterdir(), *self.folder.iterdir()]:
            if path != self.notes:
                remove(path)

    @property
    def is_gathered(self) -> np.ndarray:
        return self._lengths > 0

    def _load(self) -> bool:
        for entry in self._entries():
            self._note(np.frombuffer(entry.rows, np.int64).reshape(3, -1), entry.tally)
        kept = {self.notes.name}
        for path in self.notes.glob("*.receipt"):
            for name, size in self.receipt(int(path.stem)).sizes.items():
                if os.stat(os.path.join(self.folder, name)).st_size != size:
                    return False
                kept.add(name.partition("/")[0])
            self.written.add(int(path.stem))
        for name in set(os.listdir(self.folder)) - kept:
            remove(self.folder / name)
        ends = np.zeros(self._spools.max() + 1, np.int64)
        np.maximum.at(ends, self._spools, self._starts + self._lengths)
        needed = (n for n in np.flatnonzero(ends).tolist() if not self._is_spent(n))
        is_whole = all(self._spool(n).stat().st_size >= ends[n] for n in needed)
        return is_whole and bool(self.is_gathered.all() or not self.written)

    def _entries(self) -> Iterator[_Entry]:
        """A last entry that a kill has cut short is taken off."""
        if not self._journal.exists():
            return
        with self._journal.open("r+b") as stream:
            size, end = os.fstat(stream.fileno()).st_size, 0
            while (length := int.from_bytes(stream.read(_LENGTH_BYTES))) and (
                stream.tell() + length <= size
            ):
                yield msgspec.msgpack.decode(stream.read(length), type=_Entry)
                end = stream.tell()
            stream.truncate(end)

    def _note(self, rows: np.ndarray, tally: Tally) -> None:
        places, self._starts[places], self._lengths[places] = rows
        self.tally.merge(tally)

    def _spool(self, number: int) -> Path:
        return self.notes / f"{number}.spool"

    def keep(self, parts: Iterator[Gathered], advance: Advance) -> None:
        held: list[Gathered] = []
        size, since = 0, time.monotonic()
        try:
            for part in parts:
                held.append(part)
                size += sum(map(len, part.records))
                if size > _MOST_HELD_BYTES or time.monotonic() - since > _SECONDS_BETWEEN_SAVES:
                    due, held, size, since = held, [], 0, time.monotonic()
                    self._save(due)
                advance(len(part.records))
        finally:
            if held:
                self._save(held)

    def _save(self, parts: list[Gathered]) -> None:
        places = np.concatenate([part.places for part in parts])
        records = [record for part in parts for record in part.records]
        lengths = np.fromiter(map(len, records), np.int64)
        starts, by_spool, tally = np.empty_like(lengths), defaultdict(list), Tally()
        for row, number in enumerate(self._spools[places].tolist()):
            by_spool[number].append(row)
        for number, own in by_spool.items():
            with self._spool(number).open("ab") as stream:
                starts[own] = stream.tell() + np.cumsum(lengths[own]) - lengths[own]
                stream.write(b"".join(map(records.__getitem__, own)))
        for part in parts:
            tally.merge(part.tally)
        rows = np.array([places, starts, lengths], np.int64)
        entry = msgspec.msgpack.encode(_Entry(rows.tobytes(), tally))
        with self._journal.open("ab") as stream:
            stream.write(len(entry).to_bytes(_LENGTH_BYTES) + entry)
        self._note(rows, tally)

    def records(self, places: Rows) -> Iterator[Record]:
        unpack, streams = msgspec.msgpack.Decoder(Record).decode, {}
        columns = (each[places].tolist() for each in (self._spools, self._starts, self._lengths))
        with ExitStack() as at_end:
            for number, start, length in zip(*columns, strict=True):
                if number not in streams:
                    streams[number] = at_end.enter_context(self._spool(number).open("rb", 0))
                streams[number].seek(start)
                try:
                    record = unpack(streams[number].read(length))
                except msgspec.DecodeError:
                    raise Stale(f"{self._spool(number)} is damaged") from None
                yield record

    def receipt(self, shard: int) -> Receipt:
        return msgspec.msgpack.decode((self.notes / f"{shard}.receipt").read_bytes(), type=Receipt)

    def sign_off(self, shard: int, receipt: Receipt) -> None:
        """Shards are signed off in order."""
        (unsigned := self.notes / "unsigned").write_bytes(msgspec.msgpack.encode(receipt))
        unsigned.replace(self.notes / f"{shard}.receipt")
        self.written.add(shard)
        if self._is_spent(shard):
            self._spool(shard).unlink()

    def _is_spent(self, spool: int) -> bool:
        """A spool that held one of the first samples is kept, as a leader may have displaced it."""
        return spool in self.written and spool >= self._kept_spools
