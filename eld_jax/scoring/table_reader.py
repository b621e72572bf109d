"""A finished score table, as vectors in memory."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from eld_jax.errors import InputError, Unreadable
from eld_jax.progress import track
from eld_jax.scoring import table
from eld_jax.scoring.catalogue import Catalogue
from eld_jax.scoring.rows import read_vectors
from eld_jax.scoring.scores import Scores
from eld_jax.sources.base import BUILT_IN_COLUMNS, ReadOptions, Source, folder_of
from eld_jax.sources.columns import Column, ColumnBuilder
from eld_jax.sources.images import open_paths
from eld_jax.sources.sampling import Keys, id_key, id_keys, threshold
from eld_jax.sources.skipped import Skipped, report_skipped
from eld_jax.sources.text import cut_for


def read_table(
    path: Path,
    columns: Sequence[str] = (),
    limit: int | None = None,
    seed: int = 0,
    source_root: str | None = None,
) -> Scores:
    """A limit takes the same sample that it would take of the images."""
    description = table.read_description(path).moved_to(source_root)
    # The first part of a sorted source is not a sample of it.
    if description.rows is None:
        raise InputError(f"{path} is unfinished; run the same eld score command to complete it")
    try:
        if table.count_rows(path) != description.rows:
            raise InputError(f"{path} has lost or gained rows; run eld score again to mend it")
        vectors = read_vectors(partial(_batches, path), description.rows)
    except Unreadable as error:
        raise InputError(f"{error}; run eld score again to mend it") from None
    skipped = table.read_skipped(path)
    failure = report_skipped(str(path), skipped, description.rows, description.shards)
    if description.rows == 0:
        raise InputError(f"{path} has no rows")
    if not (finite := np.isfinite(vectors.energies)).all():
        raise InputError(f"{path}, row {finite.argmin() + 1}: the energy is not finite")

    values = {name: _read_column(path, description, name) for name in columns}
    origin = description.origin
    reopen = partial(_open_source, path, description, ())
    catalogue = Catalogue(
        partial(_batches, path), reopen, origin.preprocessing, description.value_range
    )
    scores = Scores.of_images(str(path), vectors, origin, len(skipped), failure, values, catalogue)
    if limit is None:
        return scores
    keys = _keys(path, seed)
    return scores.take(keys <= threshold(keys, limit))


def _batches(path: Path, columns: list[str]) -> Iterator[pa.RecordBatch]:
    for part in table.parts(path):
        yield from filter(len, table.read_part(part, columns).to_batches())


def _keys(path: Path, seed: int = 0) -> Keys:
    return np.concatenate([id_keys(r["id"].to_pylist(), seed) for r in _batches(path, ["id"])])


def _read_column(path: Path, description: table.Description, name: str) -> Column:
    if name not in (*BUILT_IN_COLUMNS, "format", "width", "height"):
        return _look_up(path, description, name)
    builder = ColumnBuilder()
    for rows in _batches(path, ["id", "shard"] if name == "folder" else [name]):
        if name == "folder":
            builder.extend(map(folder_of, rows["id"].to_pylist(), rows["shard"].to_pylist()))
        else:
            builder.extend(rows[name].cast(pa.string()).to_pylist())
    return builder.build()


def _open_source(
    path: Path, description: table.Description, columns: tuple[str, ...], with_sidecars: bool
) -> Source:
    column = description.read_options["column"]
    options = ReadOptions(column, description.value_range, columns, with_sidecars)
    try:
        source = open_paths(description.source, options)
    except InputError as error:
        raise InputError(
            f"the source of {path} cannot be opened ({error}); give --source-root if it has moved"
        ) from None
    return cut_for(source, description.origin.preprocessing)


def _look_up(path: Path, description: table.Description, name: str) -> Column:
    """A column that the table does not keep is read from its source, without decoding."""
    try:
        source = _open_source(path, description, (name,), with_sidecars=False)
    except InputError as error:
        raise InputError(f"the table keeps no column {name!r}, and {error}") from None
    builder, found = ColumnBuilder(), bytearray()
    with track(f"Reading {name}", source.count) as advance:
        for sample in source.samples():
            if not isinstance(sample, Skipped) and sample.file:
                builder.extend([sample.column(name)])
                found += _version_key(sample.id, *sample.file[1:]).to_bytes(8, "little")
                advance(1)
    keys = np.frombuffer(found, "<u8")
    order = np.argsort(keys)
    rows = []
    for batch in _batches(path, ["id", "size", "stamp"]):
        wanted = np.fromiter(map(_version_key, *batch.to_pydict().values()), np.uint64)
        places = np.searchsorted(keys, wanted, sorter=order)
        if (places == len(keys)).any() or (keys[order[places]] != wanted).any():
            raise InputError(f"the source of {path} has changed; run eld score again first")
        rows.append(order[places])
    return builder.build().take(np.concatenate(rows))


def _version_key(image_id: str, size: int, stamp: str) -> int:
    return id_key(f"{image_id}\0{size}\0{stamp}")
