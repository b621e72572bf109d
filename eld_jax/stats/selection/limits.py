"""Bring a selection within limits on its sources and labels, by as few swaps as do least harm.

It is a linear programme over how many to drop from, and add to, each source, label and band of
ranks. Swaps cost a little, so no label is given the smooth images and another the noisy ones unless
the limits force it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from eld_jax.errors import InputError
from eld_jax.stats.selection.picking import pick
from eld_jax.stats.selection.swaps import Programme

MAX_GROUPS = 50_000
_CELLS, _MIN_BANDS, _MAX_BANDS = 100_000, 10, 256
_SWAP_COST = 1e-3
_MAX_COUNTED = 2**24

Chosen = Bool[np.ndarray, " p"]


class Limit(NamedTuple):
    """Between `low[k]` and `high[k]` images must have the code `k`."""

    codes: Int[np.ndarray, " p"]
    low: Int[np.ndarray, " k"]
    high: Int[np.ndarray, " k"]

    def holds(self, chosen: Chosen) -> bool:
        counts = np.bincount(self.codes[chosen], minlength=len(self.low))
        return bool(((self.low <= counts) & (counts <= self.high)).all())


def within_limits(
    chosen: Chosen,
    ranks: Float[np.ndarray, " p"],
    limits: Sequence[Limit],
    *,
    even: bool,
    seed: int,
) -> Chosen:
    """The ranks stay as `even` as they can, or else as near as they can to those of `chosen`."""
    if all(limit.holds(chosen) for limit in limits):
        return chosen
    codes_of_groups, group = groups_of(limits)
    group_count = len(codes_of_groups[0])
    bands = int(np.clip(_CELLS // group_count, _MIN_BANDS, _MAX_BANDS))
    band = np.minimum(ranks * bands, bands - 1).astype(np.int32)
    # A cell's images are all chosen, and can be dropped, or all not, and can be added.
    cells, cell = _compact((group * bands + band) * 2 + chosen)
    sizes, signs = np.bincount(cell), 1 - 2 * (cells % 2)
    cell_group, cell_band = np.divmod(cells // 2, bands)

    now = np.bincount(band[chosen], minlength=bands)
    # Whole targets leave the programme's answer whole, or nearly.
    wanted = (
        np.diff(np.linspace(0, now.sum(), bands + 1).round()) - now if even else np.zeros(bands)
    )
    # A cell counts in one row for its band, and in one for each limit.
    rows, lows, highs = [cell_band], [wanted], [wanted]
    for limit, codes in zip(limits, codes_of_groups, strict=True):
        counts = np.bincount(limit.codes[chosen], minlength=len(limit.low))
        rows.append(codes[cell_group] + sum(map(len, lows)))
        lows.append(limit.low - counts)
        highs.append(limit.high - counts)
    lots = 1 + np.random.default_rng(seed).random(len(cells)) / 10
    low, high = np.concatenate(lows), np.concatenate(highs)
    programme = Programme(np.stack(rows, axis=1), signs, sizes, _SWAP_COST * lots, low, high, bands)
    swaps, swapped = programme.solve(), chosen.copy()
    members = np.flatnonzero((swaps > 0)[cell])
    changing, own = _compact(cell[members])
    swapped[members] ^= pick(own, swaps[changing], seed + 1)
    return swapped


def groups_of(limits: Sequence[Limit]) -> tuple[tuple[np.ndarray, ...], Int[np.ndarray, " p"]]:
    """Images that share all their codes are a group. Each group's codes, and each image's group."""
    shape = [len(limit.low) for limit in limits]
    groups, group = _compact(np.ravel_multi_index([limit.codes for limit in limits], shape))
    if len(groups) > MAX_GROUPS:
        raise InputError(f"caps and quotas work for up to {MAX_GROUPS:,} pairs of source and label")
    return np.unravel_index(groups, shape), group


def _compact(codes: Int[np.ndarray, " p"]) -> tuple[Int[np.ndarray, " k"], Int[np.ndarray, " p"]]:
    """The codes in use, and each one's place among them."""
    if codes.max() > _MAX_COUNTED:
        return np.unique(codes, return_inverse=True)
    is_used = np.bincount(codes) > 0
    return np.flatnonzero(is_used), (is_used.cumsum(dtype=np.int32) - 1)[codes]
