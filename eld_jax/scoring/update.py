"""Bring a score table up to date with its source, scoring only what is missing or changed."""

import dataclasses
import logging
import os
import time
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from eld_jax.errors import InputError
from eld_jax.files import hold, is_vacant
from eld_jax.options import ValueRange
from eld_jax.scorers.scorer import Scorer
from eld_jax.scoring import table
from eld_jax.scoring.pipeline import ScoredBatch, score_batches
from eld_jax.scoring.scores import Origin, ScorerLike, as_scorer
from eld_jax.sources.base import ReadOptions, Source
from eld_jax.sources.images import as_path, open_images
from eld_jax.sources.threads import Skipped, report_skipped

log = logging.getLogger(__name__)

_ROWS_PER_PART = 50_000
_SECONDS_PER_PART = 60


class TableUpdate(NamedTuple):
    """Row counts of one run. `failure` is a message if over 1% of the images were skipped."""

    scored: int
    kept: int
    dropped: int
    skipped: list[Skipped]
    failure: str | None


def score_to_table(
    images: str | os.PathLike[str],
    output: str | os.PathLike[str],
    scorer: ScorerLike = None,
    *,
    value_range: ValueRange | None = None,
    column: str | None = None,
    progress: bool = True,
) -> TableUpdate:
    """`eld score`: write or update a table with one row per image. The rest is as for `score`."""
    source = open_images(as_path(images), ReadOptions(column, value_range))
    return update_table(source, Path(output), as_scorer(scorer), progress=progress)


def update_table(
    source: Source, output: Path, scorer: Scorer, *, progress: bool = True
) -> TableUpdate:
    assert source.location is not None
    assert source.count is not None
    options = source.options
    description = table.Description(
        source.location,
        {"column": options.column, "value_range": list(options.value_range or []) or None},
        Origin.of(scorer),
        scorer.precision,
    )
    _refuse_foreign(output)
    with hold(output):
        _drop_damaged_parts(output)
        if table.is_table(output) and table.count_rows(output):
            _check_same_job(output, table.read_description(output), description)
        table.write_description(output, description)
        done, dropped = _drop_stale_rows(output, source)
        missing = dataclasses.replace(
            source,
            samples=lambda: (sample for sample in source.samples() if sample.id not in done),
            count=source.count - len(done),
        )
        skipped: list[Skipped] = []
        writer = _PartWriter(output)
        try:
            for batch in score_batches(missing, scorer, skipped.append, progress=progress):
                writer.add(batch)
        finally:
            writer.flush()
        table.write_skipped(output, skipped)
        rows = len(done) + writer.written
        table.write_description(output, dataclasses.replace(description, rows=rows))
    failure = report_skipped(source.name, skipped, source.count)
    return TableUpdate(writer.written, len(done), dropped, skipped, failure)


def _refuse_foreign(output: Path) -> None:
    if not is_vacant(output):
        if not table.is_table(output):
            raise InputError(f"{output} exists and is not a score table; choose another output")
        table.read_description(output)


def _drop_damaged_parts(output: Path) -> None:
    for part in table.parts(output):
        with part.open("rb") as stream:
            try:
                pq.read_metadata(stream)
            except pa.ArrowInvalid:
                log.warning("%s is damaged; its images are scored again", part)
                part.unlink()


def _check_same_job(output: Path, stored: table.Description, wanted: table.Description) -> None:
    for name in ("source", "origin", "precision", "read_options"):
        before, now = getattr(stored, name), getattr(wanted, name)
        if before != now:
            what = "" if name == "origin" else f"the {name.replace('_', ' ')} "
            raise InputError(
                f"{output} was made with {what}{before}, not {now}; choose another output"
            )


def _drop_stale_rows(output: Path, source: Source) -> tuple[set[str], int]:
    """Remove the rows of changed and deleted files. Returns the other ids, and how many went."""
    current = set(source.files)
    kept: set[str] = set()
    dropped = 0
    for part in table.parts(output):
        rows = table.read_part(part)
        files = zip(*(rows[name].to_pylist() for name in ("shard", "size", "stamp")), strict=True)
        fresh = rows.filter(pa.array([file in current for file in files], pa.bool_()))
        if len(fresh) == 0:
            part.unlink()
        elif len(fresh) < len(rows):
            table.write_part(part, fresh)
        kept.update(fresh["id"].to_pylist())
        dropped += len(rows) - len(fresh)
    return kept, dropped


class _PartWriter:
    """Writes often enough that a killed run loses about a minute."""

    def __init__(self, output: Path):
        self.written = 0
        self._output = output
        self._number = max((int(p.stem[-6:]) + 1 for p in table.parts(output)), default=0)
        self._rows: list[dict[str, object]] = []
        self._last_write = time.monotonic()

    def add(self, batch: ScoredBatch) -> None:
        for (sample, decoded), energy in zip(batch.images, batch.energies.tolist(), strict=True):
            assert sample.file is not None
            self._rows.append(
                {
                    "id": sample.id,
                    "energy": energy,
                    "hash": decoded.hash,
                    "width": decoded.width,
                    "height": decoded.height,
                    "format": decoded.format,
                    "label": sample.label,
                    "shard": sample.file.name,
                    "offset": sample.offset,
                    "size": sample.file.size,
                    "stamp": sample.file.stamp,
                }
            )
        overdue = time.monotonic() - self._last_write > _SECONDS_PER_PART
        if overdue or len(self._rows) >= _ROWS_PER_PART:
            self.flush()

    def flush(self) -> None:
        # A table without rows still gets a part, so that readers find its columns.
        if self._rows or self._number == 0:
            part = self._output / f"part-{self._number:06d}.parquet"
            table.write_part(part, pa.Table.from_pylist(self._rows, table.SCHEMA))
            self.written += len(self._rows)
            self._number += 1
            self._rows = []
        self._last_write = time.monotonic()
