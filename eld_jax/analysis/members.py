"""The members of clusters of copies, as a table in the order in which they are listed."""

from collections.abc import Mapping, Sequence
from typing import Literal, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eld_jax.notices import notice
from eld_jax.stats.copies.search import Labels
from eld_jax.stats.copies.signatures import is_gray
from eld_jax.table.schema import as_numpy
from eld_jax.table.scored_set import ScoredSet
from eld_jax.table.store import Rows

Kind = Literal["against", "best", "exact", "near"]

BEST_FIRST = [("pixels", "descending"), ("is_gray", "ascending"), ("encoded_size", "descending")]
_BY_NAME = [("number", "ascending"), ("id", "ascending")]


def qualities(scored: ScoredSet, positions: Rows) -> pa.Table:
    """Their ids, files and sizes, with the columns of `BEST_FIRST`."""
    names = ["id", "shard", "offset", "width", "height", "encoded_size", "colour_levels"]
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
    """With how many were left out for lying in two sources. Rows from `n` on are test images."""
    rows = np.flatnonzero((np.bincount(labels)[labels] > 1) & (labels < n))
    parts = []
    for number, (name, own) in enumerate(zip(sets, by_set([*sets.values()], rows), strict=True)):
        shared = {"source": name, "number": number, "root": pa.scalar(sets[name].root, pa.string())}
        columns = {key: pa.repeat(value, len(own)) for key, value in shared.items()}
        parts.append(_with(qualities(sets[name], own), row=sets[name].store_rows(own), **columns))
    members = _with(
        pa.concat_tables(parts), label=labels[rows], exact=exact[rows], is_test=rows >= n
    )
    is_repeated = _is_repeated(members)
    return _with_kinds(_in_order(members.filter(~is_repeated))), int(is_repeated.sum())


def _with(rows: pa.Table, **columns: object) -> pa.Table:
    return pa.table(dict(zip(rows.column_names, rows.columns, strict=True)) | columns)


def _is_repeated(members: pa.Table) -> np.ndarray:
    """A file that two sources both hold must not pass for a copy of itself, and be deleted."""
    is_repeated, is_own = np.zeros(len(members), bool), ~members["is_test"].to_numpy()
    if len(members["number"].filter(is_own).unique()) > 1:
        offsets = members["offset"].cast(pa.string())
        places = pc.binary_join_element_wise(members["root"], members["shard"], offsets, "/")
        known = np.flatnonzero(is_own & places.is_valid().to_numpy())
        codes = places.take(known).combine_chunks().dictionary_encode().indices.to_numpy()
        is_repeated[np.delete(known, np.unique(codes, return_index=True)[1])] = True
    if count := is_repeated.sum():
        notice(f"{count:,} images lie in more than one of the sources, and count once")
    return is_repeated


def _in_order(members: pa.Table) -> pa.Table:
    """It does not depend on the order of any set's rows."""
    members = members.sort_by([("is_test", "ascending"), *BEST_FIRST, *_BY_NAME])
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
