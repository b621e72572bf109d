"""A finished score table, as a scored set."""

import dataclasses
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from eld_jax.errors import InputError
from eld_jax.files.locations import Location
from eld_jax.progress import track
from eld_jax.sources.base import Source
from eld_jax.sources.batch import BUILT_IN_COLUMNS, text_column
from eld_jax.sources.formats.text import cut_for
from eld_jax.sources.images import open_paths
from eld_jax.sources.keys import among, row_keys
from eld_jax.sources.skipped import Skipped, report_skipped
from eld_jax.table import embeddings
from eld_jax.table import folder as table
from eld_jax.table.clusters import kept_clusters
from eld_jax.table.columns import Column
from eld_jax.table.originals import Originals
from eld_jax.table.schema import SCHEMA
from eld_jax.table.scored_set import ScoredSet
from eld_jax.table.store import Store
from eld_jax.table.views import VIEWS
from eld_jax.threads import available_cores, in_order

_VERSION = ["id", "size", "stamp"]
_MOST_READERS, _MOST_REMOTE, _MOST_CHECKED = 8, 16, 256


def read_table(
    path: Location, columns: Sequence[str] = (), source_root: str | None = None
) -> ScoredSet:
    """`columns` are read as text."""
    description = table.read_description(path).moved_to(source_root)
    # The first part of a sorted source is not a sample of it.
    if description.rows is None:
        raise InputError(f"{path} is unfinished; run the same eld score command to complete it")
    with table.advising_a_rerun():
        if table.count_rows(path) != description.rows:
            raise InputError(f"{path} has lost or gained rows; run eld score again to mend it")
        store, reference = open_store(path, description), table.read_reference(path, description)
    skipped = table.read_skipped(path)
    failure = report_skipped(str(path), skipped, description.rows, description.shards)
    if description.rows == 0:
        raise InputError(f"{path} has no rows")
    if not (finite := np.isfinite(store.energies)).all():
        raise InputError(f"{path}, row {finite.argmin() + 1}: the energy is not finite")

    kept = {
        *BUILT_IN_COLUMNS,
        "format",
        "width",
        "height",
        "is_bordered",
        *store.names[len(SCHEMA) :],
    }
    whole = ScoredSet(
        str(path),
        store,
        origin=description.origin,
        reference=reference,
        skipped=len(skipped),
        failure=failure,
        classes=description.classes,
        views=tuple(name for name in description.views if name in VIEWS),
        is_trimmed=description.read_options.trim,
        root=description.root,
        embeddings=embeddings.stored(path),
    )
    texts = {
        name: store.text(name) if name in kept else _look_up(path, description, whole, name)
        for name in columns
    }
    return dataclasses.replace(whole, columns=texts)


def open_store(path: Location, description: table.Description) -> Store:
    """Of a finished table."""
    assert description.rows is not None
    read = partial(_read, table.parts(path), schema := table.read_schema(path))
    reopen = partial(_open_source, path, description, ())
    return Store(read, description.rows, schema.names, reopen, partial(kept_clusters, path))


def _read(parts: list[Location], schema: pa.Schema, columns: list[str]) -> Iterator[pa.RecordBatch]:
    asked = pa.schema(map(schema.field, columns))
    jobs = (partial(table.read_part, part, columns) for part in parts)
    is_local = all(isinstance(part, Path) for part in parts[:1])
    threads = min(available_cores(), _MOST_READERS) if is_local else _MOST_REMOTE
    with table.advising_a_rerun():
        for rows in in_order(jobs, threads):
            yield from filter(len, table.in_schema(rows, asked).to_batches())


def _open_source(
    path: Location, description: table.Description, columns: tuple[str, ...], with_sidecars: bool
) -> Source:
    options = description.read_options.options
    options = dataclasses.replace(options, columns=columns, with_sidecars=with_sidecars)
    try:
        source = open_paths(description.source, options)
    except InputError as error:
        raise InputError(
            f"the source of {path} cannot be opened ({error}); if it has moved, "
            "give --source-root, or --reference-source-root for a reference"
        ) from None
    return cut_for(source, description.origin.preprocessing)


def _look_up(
    path: Location, description: table.Description, scored: ScoredSet, name: str
) -> Column:
    """A column that the table does not keep is read from its source, and joined by id."""
    try:
        source = _open_source(path, description, (name,), with_sidecars=False)
    except InputError as error:
        raise InputError(f"the table keeps no column {name!r}, and {error}") from None
    store, found, marks = scored.store, [np.empty(0, np.uint64)], [np.empty(0, np.int64)]

    def values() -> Iterator[pa.StringArray]:
        with track(f"Reading {name}", source.count) as advance:
            for batch in source.batches():
                if not isinstance(batch, Skipped):
                    found.append(row_keys(*batch.rows.select(_VERSION).columns))
                    marks.append(batch.rows["file_mark"].to_numpy())
                    yield text_column(batch.with_columns([name]), name)
                    advance(len(batch.rows))

    column = Column.of(values())
    keys, wanted = np.concatenate(found), store.vector(_VERSION, row_keys)
    keys = keys[order := np.argsort(keys)]
    if not among(wanted, keys).all():
        raise InputError(f"the source of {path} has changed; run eld score again first")
    places = order[keys.searchsorted(wanted)]
    before = store.vector(["file_mark"], lambda mark: mark.fill_null(0))
    # A few files with new marks may have been replaced, and a great many were copied.
    if len(touched := np.flatnonzero((before != np.concatenate(marks)[places]) & (before != 0))):
        for _ in Originals(scored, touched[:: -(-len(touched) // _MOST_CHECKED)]).samples():
            pass
    return column.take(places)
