"""The images that are left out of a pool before any method sees it."""

from collections.abc import Callable, Sequence
from enum import IntEnum
from itertools import compress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import UInt8

from eld_jax.analysis import copies
from eld_jax.analysis.members import BEST_FIRST, by_set, qualities
from eld_jax.curation.pool import Mask, Pool
from eld_jax.errors import InputError
from eld_jax.notices import notice
from eld_jax.stats.copies.search import Labels, joined
from eld_jax.stats.repeats import repeated_rows
from eld_jax.stats.selection.shares import require_room
from eld_jax.table.scored_set import ScoredSet
from eld_jax.table.store import Rows

SHOWN = 12

# A set, and a row of its store.
Image = tuple[ScoredSet, int]


class Reason(IntEnum):
    """An image that has several counts under the first."""

    NONE = 0
    BLANK = 1
    EXCLUDED = 2
    EXACT = 3
    NEAR = 4


class Excluded(NamedTuple):
    """Rows of a pool, and the first few of them, each after its test image."""

    rows: Rows
    examples: list[list[Image]]


class Screened(NamedTuple):
    """`examples` has a few of each reason. A copy comes after the image that it repeats."""

    reasons: UInt8[np.ndarray, " p"]
    examples: dict[Reason, list[list[Image]]]

    @property
    def is_usable(self) -> Mask:
        return self.reasons == Reason.NONE

    def count(self, reason: Reason) -> int:
        return int(np.count_nonzero(self.reasons == reason))

    def require(self, n: int) -> None:
        require_room(n, len(self.reasons))
        if n <= (usable := self.count(Reason.NONE)):
            return
        kinds = {
            Reason.EXCLUDED: "copies of test images",
            Reason.EXACT: "exact copies",
            Reason.NEAR: "near copies (--keep-copies allows those)",
            Reason.BLANK: "blank frames (--keep-blanks allows those)",
        }
        others = (f"{self.count(k):,} {words}" for k, words in kinds.items() if self.count(k))
        raise InputError(
            f"cannot pick {n:,} images: the pool has {usable:,}, besides {' and '.join(others)}"
        )


def screen(
    pool: Pool, excluded: Excluded | None, seed: int, *, keep_blanks: bool, keep_copies: bool
) -> Screened:
    reasons, examples = np.zeros(len(pool), np.uint8), {}
    if excluded:
        reasons[excluded.rows], examples[Reason.EXCLUDED] = Reason.EXCLUDED, excluded.examples
    if not keep_blanks:
        reasons[blanks := np.flatnonzero(pool.blanks())] = Reason.BLANK
        examples[Reason.BLANK] = [[each] for each in pool.images(blanks[:SHOWN])]

    labels = _clusters(pool.wholes, near=not keep_copies)
    is_member = labels != np.arange(len(labels), dtype=labels.dtype)
    is_member[labels[is_member]] = True
    rows = np.flatnonzero(is_member[pool.rows_of_wholes] & (reasons == Reason.NONE))
    if len(rows):
        rows, keys = _best_first(pool, rows, seed)
        own = labels[pool.rows_of_wholes][rows]
        _, firsts, cluster = np.unique(own, return_index=True, return_inverse=True)
        reasons[rows] = Reason.NEAR
        reasons[rows[repeated_rows(keys)]] = Reason.EXACT
        reasons[rows[firsts]] = Reason.NONE
        for reason in (Reason.EXACT, Reason.NEAR):
            places = np.flatnonzero(reasons[rows] == reason)
            _, some, sizes = np.unique(cluster[places], return_index=True, return_counts=True)
            shown = places[some[np.argsort(-sizes, kind="stable")[:SHOWN]]]
            examples[reason] = [pool.images(rows[[firsts[cluster[i]], i]]) for i in shown]
    return Screened(reasons, examples)


def _clusters(sets: Sequence[ScoredSet], *, near: bool) -> Labels:
    """Of the sets end to end. Plain scores cannot show any copies."""
    is_hashed = ["hash" in each.store.names for each in sets]
    is_signed = [near and each.store.has_signatures for each in sets]
    if all(is_signed):
        return copies.all_copies(sets)
    for each in compress(sets, is_hashed):
        if near and not (each.store.has_signatures or each.is_text):
            notice(f"{each.name} has no perceptual hashes, so its near copies stay in the pool")
    labels = np.arange(sum(map(len, sets)), dtype=np.int32)
    searches: list[tuple[list[bool], Callable[[Sequence[ScoredSet]], Labels]]] = [
        (is_hashed, copies.exact_copies),
        (is_signed, copies.all_copies),
    ]
    for is_searched, search in searches:
        if all(is_searched):
            labels = search(sets)
        elif any(is_searched):
            rows = np.flatnonzero(np.repeat(is_searched, [*map(len, sets)]))
            labels = joined(labels, np.stack([rows, rows[search([*compress(sets, is_searched)])]]))
    return labels


def _best_first(pool: Pool, rows: Rows, seed: int) -> tuple[Rows, np.ndarray]:
    """With keys that are equal for exact copies. Ties go by lot, so no source is favoured."""
    places = np.arange(len(pool), dtype=np.int32)[pool.rows_of_wholes][rows]
    rows, positions = rows[order := np.argsort(places)], by_set(pool.wholes, places[order])
    sets = [each.take(own) for each, own in zip(pool.wholes, positions, strict=True) if len(own)]
    keys = np.concatenate([each for each in copies.exact_keys(sets) if each is not None])
    order = np.random.default_rng(seed).permutation(len(rows))
    if all(each.store.has_signatures for each in sets):
        found = pa.concat_tables(qualities(each, np.arange(len(each))) for each in sets)
        order = order[pc.sort_indices(found.take(order), BEST_FIRST)]
    return rows[order], keys[order]
