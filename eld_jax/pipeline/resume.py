"""What a table holds already: drop the rows that no longer count, and find what is left to do."""

import dataclasses
import logging
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from eld_jax.decode.preprocess import Preprocessing
from eld_jax.errors import InputError, Unreadable
from eld_jax.files.locations import Location, map_files
from eld_jax.files.writing import remove_partial_files
from eld_jax.pipeline.recheck import reread
from eld_jax.sources.base import Shard, Source, everything
from eld_jax.sources.batch import FILE_VERSION, StoredFile
from eld_jax.sources.keys import Keys, among, id_keys, row_keys
from eld_jax.sources.sampling import narrowed
from eld_jax.table import embeddings
from eld_jax.table import folder as table
from eld_jax.table.schema import SCHEMA

log = logging.getLogger(__name__)

_FILES_AT_ONCE = 2**16


def drop_damaged_parts(output: Location) -> None:
    def check(part: Location) -> None:
        try:
            table.read_part(part)
        except Unreadable as error:
            # With an error number, the fault is the system's and not the file's.
            if getattr(error.__cause__, "errno", None):
                raise
            log.warning("%s is damaged; its images are read again", part)
            part.unlink()

    list(map_files(check, table.parts(output)))


def refuse_another_job(
    output: Location, wanted: table.Description, source: Source, moved_to: str | None
) -> None:
    """No finished work is dropped unless its files have changed or gone."""
    stored = table.read_description(output).moved_to(moved_to)
    changes: dict[str, tuple[object, object]] = {
        "": (stored.origin, wanted.origin),
        "the precision ": (stored.precision, wanted.precision),
    }
    if stored.rows is not None:  # An unfinished run may have stopped to ask for an option.
        old, new = (replace(each.read_options, ignore=()) for each in (stored, wanted))
        changes["the read options "] = old, new
    if stored.root != wanted.root or (stored.source != wanted.source and _omits(output, source)):
        before, after = _first(stored.source), _first(wanted.source)
        changes["the source "] = before, "other paths" if after == before else after
    if wanted.limit is not None:
        if stored.limit is None or wanted.limit < stored.limit:
            changes["the limit "] = stored.limit or "none", wanted.limit
        changes["the seed "] = stored.seed, wanted.seed
    for what, (was, now) in changes.items():
        if was != now:
            option = {"the source ": "--source-root", "": "--scorer"}.get(what)
            moved = f", or give {option} if it has moved" if option else ""
            raise InputError(
                f"{output} was made with {what}{was}, not {now}; choose another output{moved}"
            )


def _first(paths: list[str]) -> str:
    return paths[0] if len(paths) == 1 else f"{paths[0]} ... {paths[-1]} ({len(paths):,} paths)"


def _omits(output: Location, source: Source) -> bool:
    """Whether the table has rows of a file that still exists, and that `source` leaves out."""
    assert source.stored is not None
    (current,) = _file_keys(source.stored.files(), [1])
    for rows in table.read_parts(table.parts(output), ["id", "shard"]):
        names = rows["shard"].unique()
        for name in names.filter(~(is_named := among(id_keys(names), current))).to_pylist():
            if (source.stored.root / name).is_file():
                return True
        if is_named.all() and not source.includes(rows["id"].combine_chunks()).all():
            return True
    return False


def drop_stale_rows(
    output: Location,
    source: Source,
    preprocessing: Preprocessing,
    *,
    is_read_anew: bool,
    progress: bool,
) -> int:
    """Remove rows whose image has changed or gone, that are out of the sample, or that repeat.

    A row is checked against its image if its file may have been replaced, if it lacks columns that
    need no model, or `is_read_anew`.
    """
    assert source.stored is not None
    parts = table.parts(output)
    if not parts:
        return 0
    alike, untouched = _file_keys(source.stored.files(), [3, 4])
    fresh, doubted, keys, files = [], [], [], set()
    containers = pa.array([each.file.name for each in source.shards if each.file], pa.string())
    columns = pa.schema(map(SCHEMA.field, ["id", "encoded_size", "shard", *FILE_VERSION]))
    for stored in table.read_parts(parts, columns.names):
        rows = table.in_schema(stored, columns)
        ids, newest, *version, marks = (each.combine_chunks() for each in rows.columns)
        is_fresh = among(row_keys(*version), alike)
        if source.includes is not everything:
            is_fresh &= source.includes(ids)
        is_same = among(row_keys(*version, marks.fill_null(0)), untouched) & (not is_read_anew)
        is_same &= newest.is_valid().to_numpy(zero_copy_only=False)
        fresh.append(is_fresh)
        doubted.append(is_fresh & ~is_same)
        keys.append(id_keys(ids))
        shards = version[0].filter(doubted[-1]).unique()
        files.update(shards.filter(pc.is_in(shards, containers)).to_pylist())
    keep, every = np.concatenate(fresh), np.concatenate(keys)
    candidates = np.flatnonzero(keep)
    _, firsts = np.unique(every[candidates], return_index=True)
    keep[np.delete(candidates, firsts)] = False

    suspects = np.sort(every[keep & np.concatenate(doubted)])
    if len(suspects):
        rest = dataclasses.replace(source, known=int(keep.sum()) - len(suspects))
        now = reread(rest, suspects, files, preprocessing, progress)
    schema, masks = table.read_schema(output), np.split(keep, np.cumsum([*map(len, fresh)])[:-1])
    for part, kept, is_doubted in zip(parts, masks, doubted, strict=True):
        if kept.all() and not is_doubted.any() and len(kept):
            continue
        rows = table.in_schema(table.read_part(part), schema)
        if (is_doubted := is_doubted & kept).any():
            kept &= ~is_doubted | now.confirms(rows)
            rows = now.renewed(rows, is_doubted & kept)
        table.write_part(part, rows.filter(pa.array(kept))) if kept.any() else part.unlink()
    return int(np.count_nonzero(~keep))


def drop_stale_embeddings(output: Location) -> None:
    """Those whose rows have gone, or were never written. Any other is that of its row's image."""
    if not (folders := embeddings.folders(output).values()):
        return
    rows = _sorted_keys(output)
    for folder in folders:
        remove_partial_files(folder)
        drop_damaged_parts(folder)
        for part in table.parts(folder):
            if not (kept := among(table.part_keys(part), rows)).any():
                part.unlink()
            elif not kept.all():
                table.write_part(part, table.read_part(part).filter(pa.array(kept)))


def unembedded(output: Location, folder: Location, source: Source) -> Source:
    """The images that have a row, and no embedding in `folder`."""
    done, keys, files = _sorted_keys(folder), [np.empty(0, np.uint64)], set()
    for part in table.parts(output):
        own = table.part_keys(part)
        if (lacks := ~among(own, done)).any():
            keys.append(own[lacks])
            files.update(
                table.read_part(part, ["shard"])["shard"].filter(lacks).unique().to_pylist()
            )
    lacking = np.sort(np.concatenate(keys))
    return narrowed(source, lacking, files) if len(lacking) else source.with_shards([])


def _sorted_keys(folder: Location) -> Keys:
    return np.sort(
        np.concatenate([np.empty(0, np.uint64), *map_files(table.part_keys, table.parts(folder))])
    )


def unfinished(
    output: Location, source: Source, counts: Mapping[StoredFile, int]
) -> tuple[list[Shard], int]:
    """The shards with images still to score, and how many rows the table has.

    `counts` is what earlier runs learnt of files that do not say how many images they hold.
    """
    whole_files = {shard.file.name for shard in source.shards if shard.file}
    rows_of: Counter[str] = Counter()
    keys = [np.empty(0, np.uint64)]
    for rows in table.read_parts(table.parts(output), ["id", "shard"]):
        keys.append(id_keys(rows["id"].combine_chunks()))
        names, numbers = rows["shard"].value_counts().flatten() if whole_files else ([], [])
        for name, count in zip(np.asarray(names), np.asarray(numbers).tolist(), strict=True):
            if name in whole_files:
                rows_of[name] += count
    done = np.sort(np.concatenate(keys))

    def is_missing(ids: pa.StringArray) -> np.ndarray:
        return ~among(id_keys(ids), done)

    def rest_of(shard: Shard) -> Shard:
        if shard.file is None:
            if len(done) == 0:
                return shard
            missing: list[int] = []
            shard.visit_ids(lambda ids: missing.append(int(is_missing(ids).sum())))
            return shard.only(is_missing, sum(missing))
        count = counts.get(shard.file) if shard.count is None else shard.count
        rows = rows_of[shard.file.name]
        return shard.only(is_missing, count and count - rows) if rows or count == 0 else shard

    return [rest for rest in map(rest_of, source.shards) if rest.count != 0], len(done)


def _file_keys(files: Iterator[StoredFile], fields: list[int]) -> list[Keys]:
    """Sorted keys of their first fields, for each number of fields."""
    keys = [[np.empty(0, np.uint64)] for _ in fields]
    while some := list(islice(files, _FILES_AT_ONCE)):
        columns = list(map(pa.array, zip(*some, strict=True)))
        for own, count in zip(keys, fields, strict=True):
            own.append(row_keys(*columns[:count]))
    return [np.sort(np.concatenate(own)) for own in keys]
