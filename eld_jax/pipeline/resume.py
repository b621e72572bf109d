"""What a table holds already: drop the rows that no longer count, and find what is left to do."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
from msgspec.structs import asdict

from eld_jax.errors import InputError, Unreadable
from eld_jax.sources.base import Shard, Source, everything
from eld_jax.sources.batch import StoredFile
from eld_jax.sources.sampling import Keys, among, id_keys, row_keys
from eld_jax.table import folder as table

log = logging.getLogger(__name__)

_FILE_COLUMNS = ["shard", "size", "stamp"]
_FILES_AT_ONCE = 2**16


def drop_damaged_parts(output: Path) -> None:
    for part in table.parts(output):
        try:
            table.read_part(part)
        except Unreadable as error:
            # With an error number, the fault is the system's and not the file's.
            if getattr(error.__cause__, "errno", None):
                raise
            log.warning("%s is damaged; its images are scored again", part)
            part.unlink()


def refuse_another_job(
    output: Path, wanted: table.Description, source: Source, moved_to: str | None
) -> None:
    """No finished work is dropped unless its files have changed or gone."""
    stored = table.read_description(output).moved_to(moved_to)
    changes: dict[str, tuple[object, object]] = {
        "": (stored.origin, wanted.origin),
        "the precision ": (stored.precision, wanted.precision),
        "the read options ": (asdict(stored.read_options), asdict(wanted.read_options)),
    }
    if stored.root != wanted.root or (stored.source != wanted.source and _omits(output, source)):
        before, now = _first(stored.source), _first(wanted.source)
        changes["the source "] = before, "other paths" if now == before else now
    if wanted.limit is not None:
        if stored.limit is None or wanted.limit < stored.limit:
            changes["the limit "] = stored.limit or "none", wanted.limit
        changes["the seed "] = stored.seed, wanted.seed
    for what, (old, new) in changes.items():
        if old != new:
            option = {"the source ": "--source-root", "": "--scorer"}.get(what)
            moved = f", or give {option} if it has moved" if option else ""
            raise InputError(
                f"{output} was made with {what}{old}, not {new}; choose another output{moved}"
            )


def _first(paths: list[str]) -> str:
    return paths[0] if len(paths) == 1 else f"{paths[0]} ... {paths[-1]} ({len(paths):,} paths)"


def _omits(output: Path, source: Source) -> bool:
    """Whether the table has rows of a file that still exists, and that `source` leaves out."""
    assert source.stored is not None
    current = _file_keys(source.stored.files(), fields=1)
    for part in table.parts(output):
        names = table.read_part(part, ["shard"])["shard"].unique()
        for name in names.filter(~among(id_keys(names), current)).to_pylist():
            if (source.stored.root / name).is_file():
                return True
    return False


def drop_stale_rows(output: Path, source: Source) -> int:
    """Remove rows whose file has changed or gone, that are out of the sample, or that repeat."""
    assert source.stored is not None
    parts = table.parts(output)
    if not parts:
        return 0
    current = _file_keys(source.stored.files())
    fresh, keys = [], []
    for part in parts:
        ids, *files = (
            c.combine_chunks() for c in table.read_part(part, ["id", *_FILE_COLUMNS]).columns
        )
        is_fresh = among(row_keys(*files), current)
        if source.includes is not everything:
            is_fresh &= source.includes(ids)
        fresh.append(is_fresh)
        keys.append(id_keys(ids))
    keep = np.concatenate(fresh)
    candidates = np.flatnonzero(keep)
    _, firsts = np.unique(np.concatenate(keys)[candidates], return_index=True)
    keep[np.delete(candidates, firsts)] = False

    for part, kept in zip(parts, np.split(keep, np.cumsum([*map(len, fresh)])[:-1]), strict=True):
        if not kept.any():
            part.unlink()
        elif not kept.all():
            table.write_part(part, table.read_part(part).filter(pa.array(kept)))
    return int(np.count_nonzero(~keep))


def unfinished(
    output: Path, source: Source, counts: Mapping[StoredFile, int]
) -> tuple[list[Shard], int]:
    """The shards with images still to score, and how many rows the table has.

    `counts` is what earlier runs learnt of files that do not say how many images they hold.
    """
    whole_files = {shard.file.name for shard in source.shards if shard.file}
    rows_of: Counter[str] = Counter()
    keys = [np.empty(0, np.uint64)]
    for part in table.parts(output):
        rows = table.read_part(part, ["id", "shard"])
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


def _file_keys(files: Iterator[StoredFile], fields: int = 3) -> Keys:
    """Sorted."""
    keys = [np.empty(0, np.uint64)]
    while some := list(islice(files, _FILES_AT_ONCE)):
        keys.append(row_keys(*map(pa.array, list(zip(*some, strict=True))[:fields])))
    return np.sort(np.concatenate(keys))
