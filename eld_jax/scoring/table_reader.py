"""A finished score table, as vectors in memory."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from eld_jax.errors import InputError, Unreadable
from eld_jax.progress import track
from eld_jax.scoring import table
from eld_jax.scoring.scores import Scores
from eld_jax.sources.base import BUILT_IN_COLUMNS, ReadOptions, folder_of
from eld_jax.sources.columns import Column, ColumnBuilder
from eld_jax.sources.images import open_paths
from eld_jax.sources.sampling import Keys, id_key, id_keys, threshold
from eld_jax.sources.skipped import Skipped, report_skipped
from eld_jax.units import NATS


def read_table(
    path: Path, columns: Sequence[str] = (), limit: int | None = None, seed: int = 0
) -> Scores:
    """A limit takes the same sample that it would take of the images."""
    description = table.read_description(path)
    # The first part of a sorted source is not a sample of it.
    if description.rows is None:
        raise InputError(f"{path} is unfinished; run the same eld score command to complete it")
    try:
        if table.count_rows(path) != description.rows:
            raise InputError(f"{path} has lost or gained rows; run eld score again to mend it")
        energies, hashes, sides = _read_vectors(path, description.rows)
    except Unreadable as error:
        raise InputError(f"{error}; run eld score again to mend it") from None
    skipped = table.read_skipped(path)
    failure = report_skipped(str(path), skipped, description.rows, description.shards)
    if description.rows == 0:
        raise InputError(f"{path} has no rows")
    if not (finite := np.isfinite(energies)).all():
        raise InputError(f"{path}, row {finite.argmin() + 1}: the energy is not finite")

    values = {name: _read_column(path, description, name) for name in columns}
    origin = description.origin
    scores = Scores(str(path), energies, NATS, origin, hashes, sides, len(skipped), failure, values)
    if limit is None:
        return scores
    keys = _keys(path, seed)
    return scores.take(keys <= threshold(keys, limit))


def _read_vectors(path: Path, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    energies, sides = np.empty(count, np.float32), np.empty(count, np.int32)
    hashes = np.empty((count, 4), np.uint32)
    start = 0
    for rows in _batches(path, ["energy", "hash", "width", "height"]):
        span = slice(start, start := start + len(rows))
        energies[span] = rows["energy"]
        words = np.frombuffer(rows["hash"].buffers()[1], np.uint32).reshape(-1, 4)
        hashes[span] = words[rows["hash"].offset :][: len(rows)]
        sides[span] = np.minimum(rows["width"], rows["height"])
    return energies, hashes, sides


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


def _look_up(path: Path, description: table.Description, name: str) -> Column:
    """A column that the table does not keep is read from its source, without decoding."""
    options = ReadOptions(description.read_options["column"], columns=(name,))
    try:
        source = open_paths(description.source, options)
    except InputError as error:
        raise InputError(f"{path} keeps no column {name!r}, and its source: {error}") from None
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
