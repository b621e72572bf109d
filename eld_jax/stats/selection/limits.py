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

MAX_GROUPS = 50_000
_CELLS, _MIN_BANDS, _MAX_BANDS = 100_000, 10, 256
_SWAP_COST = 1e-3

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
    from scipy import optimize, sparse  # It is slow to import, and few selections need it.

    shape = [len(limit.low) for limit in limits]
    groups, group = _compact(np.ravel_multi_index([limit.codes for limit in limits], shape))
    if len(groups) > MAX_GROUPS:
        raise InputError(f"caps and quotas work for up to {MAX_GROUPS:,} pairs of source and label")
    bands = int(np.clip(_CELLS // len(groups), _MIN_BANDS, _MAX_BANDS))
    band = np.minimum(ranks * bands, bands - 1).astype(np.int32)
    # A cell's images are all chosen, and can be dropped, or all not, and can be added.
    cells, cell = _compact((group * bands + band) * 2 + chosen)
    sizes, signs = np.bincount(cell), 1 - 2 * (cells % 2)
    cell_group, cell_band = np.divmod(cells // 2, bands)

    def tally(codes: np.ndarray, count: int) -> sparse.csr_array:
        return sparse.csr_array((signs, (codes, np.arange(len(cells)))), (count, len(cells)))

    now = np.bincount(band[chosen], minlength=bands)
    # Whole targets leave the programme's answer whole, or nearly.
    wanted = (
        np.diff(np.linspace(0, now.sum(), bands + 1).round()) - now if even else np.zeros(bands)
    )
    # Each band's edge has an excess and a shortfall, which carry over to the next.
    carry = sparse.eye_array(bands, bands - 1, k=-1) - sparse.eye_array(bands, bands - 1)
    rows = [(sparse.hstack([tally(cell_band, bands), carry, -carry]), wanted, wanted)]
    for limit, codes in zip(limits, np.unravel_index(groups[cell_group], shape), strict=True):
        counts = np.bincount(limit.codes[chosen], minlength=len(limit.low))
        matrix = tally(codes, len(counts))
        matrix.resize(len(counts), len(cells) + 2 * (bands - 1))
        rows.append((matrix, limit.low - counts, limit.high - counts))

    lots = 1 + np.random.default_rng(seed).random(len(cells)) / 10
    costs = np.concatenate([_SWAP_COST * lots, np.ones(2 * (bands - 1))])
    swaps = _solve(costs, [optimize.LinearConstraint(*row) for row in rows], sizes)
    return chosen ^ pick(cell, swaps, seed + 1)


def _compact(codes: Int[np.ndarray, " p"]) -> tuple[Int[np.ndarray, " k"], Int[np.ndarray, " p"]]:
    """The codes in use, and each one's place among them."""
    used = np.unique(codes)
    return used, used.searchsorted(codes).astype(np.int32)


def _solve(
    costs: np.ndarray, constraints: list, sizes: Int[np.ndarray, " c"]
) -> Int[np.ndarray, " c"]:
    """In fractions first. Few are not whole, so rounding them is a small problem."""
    from scipy import optimize

    is_count = np.arange(len(costs)) < len(sizes)
    low, high = np.zeros(len(costs)), np.full(len(costs), np.inf)
    high[is_count] = sizes
    for integrality in (None, is_count):
        options = {"mip_rel_gap": 0.05, "node_limit": 100} if integrality is not None else {}
        result = optimize.milp(
            costs,
            constraints=constraints,
            bounds=(low, high),
            integrality=integrality,
            options=options,
        )
        if result.x is None:
            raise InputError("no selection of this size meets both the caps and the quotas")
        counts = result.x[is_count].round(5)
        low[is_count], high[is_count] = np.floor(counts), np.ceil(counts)
    return counts.round().astype(np.int32)
