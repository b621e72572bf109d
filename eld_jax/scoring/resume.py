"""What a table holds already: drop the rows that no longer count, and find what is left to do."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa

from eld_jax.errors import InputError, Unreadable
from eld_jax.scoring import table
from eld_jax.sources.base import Shard, Source, StoredFile, Wanted, everything
from eld_jax.sources.sampling import Keys, Part, id_key, id_keys, visit_ids

log = logging.getLogger(__name__)

# Rows are known by 64-bit hashes, as ten million ids would take gigabytes.
_FILE_COLUMNS = ["shard", "size", "stamp"]


def drop_damaged_parts(output: Path) -> None:
    for part in table.parts(output):
        try:
            table.read_part(part)
        except Unreadable as error:
            if getattr(
                error.__cause__, "errno", None
            ):  # The fault is the system's, not the file's.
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
        "the read options ": (stored.read_options, wanted.read_options),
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
            moved = ", or give --source-root if it has moved" if what == "the source " else ""
            raise InputError(
                f"{output} was made with {what}{old}, not {new}; choose another output{moved}"
            )


def _first(paths: list[str]) -> str:
    return paths[0] if len(paths) == 1 else f"{paths[0]} ... {paths[-1]} ({len(paths):,} paths)"


def _omits(output: Path, source: Source) -> bool:
    """Whether the table has rows of a file that still exists, and that `source` leaves out."""
    assert source.stored is not None
    current = np.sort(id_keys(file.name for file in source.stored.files()))
    for part in table.parts(output):
        names = table.read_part(part, ["shard"])["shard"].unique().to_pylist()
        for name, is_current in zip(names, _among(id_keys(names), current), strict=True):
            if not is_current and (source.stored.root / name).is_file():
                return True
    return False


def drop_stale_rows(output: Path, source: Source) -> int:
    """Remove rows whose file has changed or gone, that are out of the sample, or that repeat."""
    assert source.stored is not None
    parts = table.parts(output)
    if not parts:
        return 0
    current = np.sort(_file_keys(source.stored.files()))
    fresh, keys = [], []
    for part in parts:
        rows = table.read_part(part, ["id", *_FILE_COLUMNS]).to_pydict()
        ids = rows.pop("id")
        is_fresh = _among(_file_keys(zip(*rows.values(), strict=True)), current)
        if source.includes is not everything:
            is_fresh &= np.fromiter(map(source.includes, ids), bool)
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
        keys.append(id_keys(rows["id"].to_pylist()))
        for name, count in zip(
            *(c.tolist() for c in rows["shard"].value_counts().flatten()), strict=True
        ):
            if name in whole_files:
                rows_of[name] += count
    done = np.sort(np.concatenate(keys))

    def is_missing(image_id: str) -> bool:
        key = np.uint64(id_key(image_id))
        place = done.searchsorted(key)
        return bool(place == len(done) or done[place] != key)

    def rest_of(shard: Shard) -> Shard:
        if shard.file is None:
            return Part(shard, is_missing, _count(shard, is_missing)) if len(done) else shard
        count = counts.get(shard.file) if shard.count is None else shard.count
        rows = rows_of[shard.file.name]
        return Part(shard, is_missing, count and count - rows) if rows or count == 0 else shard

    return [rest for rest in map(rest_of, source.shards) if rest.count != 0], len(done)


def _count(shard: Shard, wanted: Wanted) -> int:
    answers: list[bool] = []
    visit_ids(shard, lambda image_id: answers.append(wanted(image_id)))
    return sum(answers)


def _file_keys(files: Iterable[tuple]) -> Keys:
    return id_keys("{}\0{}\0{}".format(*file) for file in files)


def _among(keys: Keys, ordered: Keys) -> np.ndarray:
    return ordered.take(ordered.searchsorted(keys), mode="clip") == keys
