"""Choose `n` of a pool's energies. No image is chosen twice, and ties are drawn by lot."""

import operator
from typing import Literal

import numpy as np
from jaxtyping import Bool, Float, Int

from eld_jax.arguments import as_array, checked
from eld_jax.errors import InputError
from eld_jax.stats.arrays import (
    Array,
    is_traced,
    iterate,
    namespace,
    run_minimum,
    sort,
    tally,
    where_true,
)
from eld_jax.stats.bits import Seed
from eld_jax.stats.distances.wasserstein import doubled_ranks
from eld_jax.stats.samples import Energies, Reference, on_samples
from eld_jax.stats.selection.picking import pick
from eld_jax.stats.selection.shares import apportion, require_room

HISTOGRAM_BINS = 20

Method = Literal["uniform", "quantile", "histogram", "top-likelihood"]
Chosen = Bool[Array, " p"]


@checked
def select(
    energies: Energies,
    n: int,
    *,
    reference: Reference,
    method: Method = "quantile",
    sources: Int[Array, " n"] | None = None,
    seed: Seed = 0,
) -> Int[Array, " chosen"]:
    """The indices of `n` energies, in increasing order. Works under `jit`, with `n` static.

    Args:
        method: `quantile` gives the least pELD. `histogram` fills 20 equal bins of rank, and makes
            up a bin's shortfall from the nearest. `top-likelihood` takes the lowest energies.
            `uniform` takes equally from each source, as far as their sizes allow.
        sources: Each energy's source, for `uniform`. They cannot be traced.
    """
    require_room(
        n := operator.index(n),
        size := np.size(energies if is_traced(energies) else as_array(energies)),
    )
    shares = None
    if method == "uniform":
        labels = np.zeros(size, int) if sources is None else np.asarray(sources)
        if labels.shape != (size,):
            raise InputError(f"there are {size} energies, and sources of shape {labels.shape}")
        _, codes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
        shares = codes, apportion(np.ones(len(sizes)), n, sizes, 0 if is_traced(seed) else seed)
    return on_samples(_positions, energies, reference, shares, seed, n=n, method=method)


def _positions(
    x: Energies, y: Reference, shares: tuple[Array, Array] | None, seed: Seed, n: int, method: str
) -> Int[Array, " n"]:
    if shares is not None:
        chosen = pick(*shares, seed)
    elif method == "top-likelihood":
        chosen = lowest(x, n, seed)
    else:
        chosen = BY_RANK[method](doubled_ranks(x, sort(y)), y.size, n, seed)
    return where_true(chosen, n)


def _quantile(doubled: Int[Array, " p"], m: int, n: int, seed: Seed) -> Chosen:
    """Ranks are multiples of `1 / 2m`, so pELD depends only on how many of each rank are taken."""
    centres = (np.arange(2 * m, dtype=np.float32) + 0.5) / (2 * m)
    return pick(doubled, _match(doubled, centres, 1 / (4 * m), n), seed)


def _histogram(doubled: Int[Array, " p"], m: int, n: int, seed: Seed) -> Chosen:
    bin_of_rank = np.minimum(np.arange(2 * m + 1) * HISTOGRAM_BINS // (2 * m), HISTOGRAM_BINS - 1)
    bins = namespace(doubled).asarray(bin_of_rank, np.int32)[doubled]
    edges = np.arange(1, HISTOGRAM_BINS, dtype=np.float32) / HISTOGRAM_BINS
    return pick(bins, _match(bins, edges, 0, n), seed)


# The methods that fit the reference, from the pool's doubled ranks in a reference of `m`.
BY_RANK = {"quantile": _quantile, "histogram": _histogram}


def lowest(x: Energies, n: int, seed: Seed) -> Chosen:
    xp, last = namespace(x), sort(x)[n - 1]
    below = xp.sum(x < last)
    return pick((x >= last).astype(np.int32) + (x > last), xp.stack([below, n - below, 0]), seed)


def _match(
    cells: Int[Array, " p"], targets: Float[np.ndarray, " c"], half_width: float, n: int
) -> Int[Array, " c+1"]:
    """How many to take from each cell, so that the share through cell `k` is near `targets[k]`.

    The number left behind can only rise from cell to cell, and each cell's cost is convex in it.
    That is isotonic regression, which halving solves exactly: each round splits every run of cells
    with one range of values at the point where raising the rest of the run gains most.
    """
    xp, size = namespace(cells), targets.size
    through = xp.cumsum(tally(cells, size + 1), dtype=xp.int32)[:size]
    # Costs are integers, so that their sums are exact.
    unit, blur = min(2**30 // size, 2**12), max(half_width, 0.5 / n)
    index = xp.arange(size, dtype=xp.int32)

    def halve(bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bounds
        middle = low + (high - low) // 2
        excess = ((through - middle).astype(xp.float32) - 0.5) / n - targets
        gain = xp.round((excess / blur).clip(-1, 1) * unit).astype(xp.int32)
        run = xp.cumsum(xp.diff(low, prepend=low[:1]) != 0, dtype=xp.int32)
        kept = xp.cumsum(gain, dtype=xp.int32)  # What is forgone by splitting after each cell.
        least = xp.minimum(run_minimum(kept, run), (kept - gain)[run_minimum(index, run)])
        split = -run_minimum(xp.where(kept == least, -index, 1), run)
        is_raised = (index > split) & (low < high)
        return xp.where(is_raised, middle + 1, low), xp.where(is_raised, high, middle)

    spare = cells.size - n
    bounds = xp.zeros(size, xp.int32), xp.full(size, spare, xp.int32)
    left, _ = iterate(halve, bounds, spare.bit_length(), xp)
    return xp.diff(through - left, prepend=0, append=n)
