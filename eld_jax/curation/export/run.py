"""An export from start to end."""

import logging
import os
from collections.abc import Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pyarrow as pa
import xxhash

from eld_jax.arguments import checked
from eld_jax.curation.export.formats import FORMATS
from eld_jax.curation.export.formats.base import Format, Layout, Samples
from eld_jax.curation.export.gathering import Gatherer
from eld_jax.curation.export.labels import Claim, Classes
from eld_jax.curation.export.options import ExportOptions
from eld_jax.curation.export.records import Stale
from eld_jax.curation.export.work import Work
from eld_jax.curation.manifest import as_csv
from eld_jax.curation.selecting import Selection
from eld_jax.errors import InputError
from eld_jax.files.filling import filling, require_vacant
from eld_jax.files.writing import as_output, write_atomically
from eld_jax.options import ExportFormat
from eld_jax.progress import Advance, track
from eld_jax.table.originals import Changed, Originals
from eld_jax.table.store import Rows
from eld_jax.threads import available_cores

log = logging.getLogger(__name__)

MANIFEST = "manifest.csv"

# With smaller images, threads spend more on taking turns than they gain.
_THREADED_FROM_BYTES, _MOST_WRITERS = 2**15, 4
_PER_ADVANCE = 256


@checked
def export_selection(
    selection: Selection,
    destination: str | os.PathLike[str],
    *,
    format: ExportFormat = "folder",
    size: int | None = None,
    shard_size: int = 10_000,
    seed: int = 0,
    progress: bool = True,
) -> None:
    """Copy the images with their captions and labels, numbered in a shuffled order.

    Args:
        destination: A new or empty folder, or one in which an export was stopped.
        size: Shrink each image whose short side is longer than this.
    """
    options = ExportOptions(format, None if size is None else int(size), int(shard_size), int(seed))
    with exporting(selection, destination, options, progress=progress):
        pass


@contextmanager
def exporting(
    selection: Selection,
    destination: str | os.PathLike[str],
    options: ExportOptions,
    *,
    progress: bool = True,
) -> Iterator[Path]:
    """Gives the folder in which the whole export waits. It moves into place when the block ends."""
    path = as_output(destination, is_folder=True)
    require_vacant(path)
    run = _Run(selection, options, progress)
    notes = f".{run.fingerprint()}"
    with filling(path, last=MANIFEST, notes=notes) as folder:
        work = Work(folder, notes, run.numbers, run.shard_size)
        try:
            names = run.carry_on(work)
        except (Stale, Changed):
            work.start_over()
            raise
        yield folder
        listed = selection.manifest().append_column("file", names)
        write_atomically(folder / MANIFEST, as_csv(listed))


class _Run:
    def __init__(self, selection: Selection, options: ExportOptions, progress: bool):
        self._selection, self._options, self._progress = selection, options, progress
        self._format = FORMATS[options.format]
        _require_exportable(selection, options, self._format)
        located = selection.pool.locate(np.flatnonzero(selection.chosen))
        self._gatherers = [
            Gatherer(number, Originals(scored, rows, with_sidecars=True), places, options)
            for number, (scored, rows, places) in enumerate(located)
        ]
        self.numbers = np.random.default_rng(options.seed).permutation(selection.n)
        self.shard_size = self._format.shard_size(selection.n, options.shard_size)

    def fingerprint(self) -> str:
        """Of all that decides the content, so that only the same export carries on."""
        digest = xxhash.xxh3_128(ascii((version("eld-jax"), self._options)).encode())
        digest.update(ascii(sorted(self._claims_of_pool, key=ascii)).encode())
        for each in self._gatherers:
            digest.update(each.originals.fingerprint() + each.places.astype(np.int64).tobytes())
        return digest.hexdigest()

    @cached_property
    def _claims_of_pool(self) -> set[Claim]:
        sets = {s.candidate.store: s.candidate for s in self._selection.pool.sources}.values()
        claims: set[Claim] = set()
        for scored in (each for each in sets if each.has_images):
            claims.update((0, label, None) for label in scored.store.text("label").values)
            claims.update((0, name, n) for n, name in enumerate(scored.classes.get("label", ())))
        return claims

    def carry_on(self, work: Work) -> pa.Array:
        """Gives each sample's name in the export, in the selection's order."""
        if work.is_gathered.any():
            log.info("Carrying on with the export that was stopped")
            try:
                return self._finish(work)
            except Stale as error:
                log.info("Starting again, as %s", error)
                work.start_over()
        return self._finish(work)

    def _finish(self, work: Work) -> pa.Array:
        count, is_gathered = self._selection.n, work.is_gathered
        with track("Reading", count - int(is_gathered.sum()), show=self._progress) as advance:
            for each in self._gatherers:
                work.keep(each.gather(is_gathered), advance)
        classes = Classes.of(work.tally.claims, self._claims_of_pool)
        pixels = [each.originals.pixel_options for each in self._gatherers]
        layout = Layout(
            work.folder, work.notes, count, self.shard_size, work.tally, classes, pixels
        )
        writer = self._format(layout)
        order = _with_leaders_first(np.argsort(self.numbers), writer.leaders())
        self._write(writer, work, order)
        writer.finish()
        parts = (work.receipt(shard).names for shard in range(layout.shards))
        names = pa.concat_arrays([pa.array(each, pa.large_string()) for each in parts])
        return names.take(np.argsort(order))

    def _write(self, writer: Format, work: Work, order: Rows) -> None:
        layout, is_stopped = writer.layout, False

        def samples(shard: int, advance: Advance) -> Samples:
            numbers = layout.numbers(shard)
            records = work.records(order[numbers.start : numbers.stop])
            for done, sample in enumerate(zip(numbers, records, strict=True), 1):
                if is_stopped:
                    raise CancelledError
                yield sample
                if done % _PER_ADVANCE == 0:
                    advance(_PER_ADVANCE)
            advance(len(numbers) % _PER_ADVANCE)

        shards = [shard for shard in range(layout.shards) if shard not in work.written]
        total = sum(len(layout.numbers(shard)) for shard in shards)
        is_large = work.tally.image_bytes >= _THREADED_FROM_BYTES * layout.count
        threads = min(available_cores(), _MOST_WRITERS) if is_large else 1
        # No writer may outlive the block, after which its folder can be emptied.
        with (
            track("Exporting", total, show=self._progress) as advance,
            ThreadPoolExecutor(threads) as pool,
        ):
            try:
                receipts = pool.map(writer.write, shards, (samples(n, advance) for n in shards))
                for shard, receipt in zip(shards, receipts, strict=True):
                    work.sign_off(shard, receipt)
            finally:
                is_stopped = True
                pool.shutdown(cancel_futures=True)


def _require_exportable(selection: Selection, options: ExportOptions, kind: type[Format]) -> None:
    for source in (each for each in selection.pool.sources if selection.per_source[each.name]):
        if not source.candidate.has_images:
            raise InputError(f"{source.name} has scores and no images, so cannot be exported")
        if source.candidate.is_text and (options.size or not kind.takes_text):
            raise InputError(
                f"{source.name} is text, which is exported as a folder or webdataset, with no size"
            )


def _with_leaders_first(order: Rows, leaders: list[int]) -> Rows:
    for number, place in enumerate(leaders):
        other = np.flatnonzero(order == place)[0]
        order[[number, other]] = place, order[number]
    return order
