"""The members of clusters of copies, as a table in the order in which they are listed."""

import os
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Literal, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eld_jax.files.locations import is_url
from eld_jax.notices import notice
from eld_jax.stats.copies.search import Labels
from eld_jax.stats.copies.signatures import is_gray
from eld_jax.table.schema import as_numpy
from eld_jax.table.scored_set import ScoredSet
from eld_jax.table.store import Rows

Kind = Literal["against", "best", "exact", "near"]

BEST_FIRST = [("pixels", "descending"), ("is_gray", "ascending"), ("encoded_size", "descending")]
_BY_NAME = [("number", "ascending"), ("id", "ascending")]
# Deleting a link loses nothing, and deleting its target would lose both.
_LINKS_LAST = ("is_link", "ascending")


def qualities(scored: ScoredSet, positions: Rows, *others: str) -> pa.Table:
    """Their sizes and the columns of `BEST_FIRST`, with any `others`."""
    names = [*others, "width", "height", "encoded_size", "colour_levels"]
    rows = scored.store.look_up(scored.store_rows(positions), names)
    colours = as_numpy(rows["colour_levels"].combine_chunks(), np.uint8, 6)
    pixels = pc.multiply(rows["width"].cast(pa.int64()), rows["height"])
    return _with(rows, pixels=pixels, is_gray=is_gray(colours))


def by_set(sets: Sequence[ScoredSet], rows: Rows) -> list[Rows]:
    """Sorted rows of the sets end to end, as positions in each."""
    starts = np.cumsum([0, *map(len, sets)])[:-1]
    parts = np.split(rows, rows.searchsorted(starts[1:]))
    return [part - start for part, start in zip(parts, starts, strict=True)]


def list_members(
    sets: Mapping[str, ScoredSet], labels: Labels, exact: Labels, n: int
) -> tuple[pa.Table, int]:
    """With how many were left out for being reached twice. Rows from `n` on are test images."""
    rows = np.flatnonzero((np.bincount(labels)[labels] > 1) & (labels < n))
    parts = []
    for number, (name, own) in enumerate(zip(sets, by_set([*sets.values()], rows), strict=True)):
        found, scored = qualities(sets[name], own, "id", "shard", "offset"), sets[name]
        shared = {"source": pa.repeat(name, len(own)), "number": np.full(len(own), number)}
        parts.append(_with(found, row=scored.store_rows(own), **shared, **_files(scored, found)))
    members = _with(
        pa.concat_tables(parts), label=labels[rows], exact=exact[rows], is_test=rows >= n
    )
    is_repeated = _is_repeated(members)
    members = members.drop_columns(["file", "shard", "offset", "colour_levels"]).filter(
        ~is_repeated
    )
    return _with_kinds(_in_order(members)), int(is_repeated.sum())


def _with(rows: pa.Table, **columns: object) -> pa.Table:
    return pa.table(dict(zip(rows.column_names, rows.columns, strict=True)) | columns)


def _files(scored: ScoredSet, rows: pa.Table) -> dict[str, object]:
    """Each image's file as one name, by whichever folders it was reached."""
    shards = rows["shard"].combine_chunks().dictionary_encode()
    names = [f"{scored.root}/{each}" for each in shards.dictionary.to_pylist()]
    is_local = scored.root is not None and not is_url(scored.root)
    are_links = [is_local and os.path.islink(each) for each in names]
    if is_local:
        resolved = cache(os.path.realpath)
        names = [f"{resolved(folder)}/{name}" for folder, name in map(os.path.split, names)]
    files = pa.array(map(os.fsencode, names), pa.binary()).take(shards.indices)
    return {"file": files, "is_link": pa.array(are_links, pa.bool_()).take(shards.indices)}


def _is_repeated(members: pa.Table) -> np.ndarray:
    """A file that is reached twice must not pass for a copy of itself, and be deleted."""
    rows = _with(members.select(["file", "offset", "is_test"]), place=np.arange(len(members)))
    firsts = rows.group_by(["file", "offset", "is_test"]).aggregate([("place", "min")])
    is_repeated = members["file"].is_valid().to_numpy() & ~members["is_test"].to_numpy()
    is_repeated[firsts["place_min"].to_numpy()] = False
    if count := is_repeated.sum():
        notice(f"{count:,} images were reached by more than one path, and count once")
    return is_repeated


def _in_order(members: pa.Table) -> pa.Table:
    """It does not depend on the order of any set's rows."""
    members = members.sort_by([("is_test", "ascending"), *BEST_FIRST, _LINKS_LAST, *_BY_NAME])
    _, bests, own = np.unique(members["label"], return_index=True, return_inverse=True)
    size, has_test = np.bincount(own)[own], np.bincount(own, members["is_test"])[own] > 0
    rank = np.argsort(pc.sort_indices(members.take(bests), _BY_NAME))[own]
    members = _with(members, size=size, has_test=has_test, rank=rank).filter(size > 1)
    return members.sort_by(
        [("has_test", "descending"), ("size", "descending"), ("rank", "ascending")]
    )


def _with_kinds(members: pa.Table) -> pa.Table:
    is_best = np.diff(members["rank"], prepend=-1) != 0
    is_test, has_test = (members[name].to_numpy() for name in ("is_test", "has_test"))
    is_exact = np.ones(len(members), bool)
    is_exact[np.unique(members["exact"], return_index=True)[1]] = False
    kinds = pa.array(get_args(Kind)).take(np.select([is_test, is_best, is_exact], [0, 1, 2], 3))
    kept = members.select(["source", "id", "width", "height", "row"])
    return _with(kept, cluster=is_best.cumsum(), copy=kinds, is_leaked=has_test & ~is_test)
