"""ELD and pELD: how far a set's energies lie from those of real images.

Where a function takes `n`, only the first `n` of the sorted `x` count: see `samples.padded`.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from eld_jax.stats.samples import Energies, Reference, Size, on_samples, order_keys, sort


def percentile_ranks(energies: Energies, *, reference: Reference) -> Float[Array, " n"]:
    """Each energy's rank in the reference, from 0 to 1. Equal values count as half below."""
    return on_samples(_percentile_ranks, energies, reference)


def peld(energies: Energies, *, reference: Reference) -> Float[Array, ""]:
    """The Wasserstein-1 distance of the percentile ranks from the uniform distribution.

    It runs from 0, for a set that covers the reference evenly, to 0.5, for one wholly outside it.
    It is not symmetric. Works under `jit` and `vmap`.
    """
    return on_samples(_peld, energies, reference)


def eld(energies: Energies, *, reference: Reference) -> Float[Array, ""]:
    """The Wasserstein-1 distance between the two samples, in their own unit.

    Works under `jit`, `vmap` and `grad`.
    """
    return on_samples(lambda x, y: sorted_eld(sort(x), sort(y), x.size), energies, reference)


def below_and_through(
    ordered: Float[Array, " n"], values: Float[Array, " k"]
) -> tuple[Int[Array, " k"], Int[Array, " k"]]:
    """How many of `ordered` are below each value, and how many are at or below it."""
    # One search for both compiles in half the time. Integer keys make "the next value" exact.
    keys = order_keys(values)
    below, through = jnp.searchsorted(order_keys(ordered), jnp.stack([keys, keys + 1]))
    return below, through


@jax.jit
def _percentile_ranks(x: Float[Array, " n"], y: Float[Array, " m"]) -> Float[Array, " n"]:
    return doubled_ranks(x, sort(y)).astype(x.dtype) / (2 * y.size)


def doubled_ranks(x: Float[Array, " n"], y: Float[Array, " m"]) -> Int[Array, " n"]:
    """Mid-ranks in the sorted `y`, times `2m`, with one search for each of `x`."""
    keys, ordered = order_keys(x), order_keys(y)
    below = jnp.searchsorted(ordered, keys)
    next_up = jnp.minimum(below, y.size - 1)
    through = jnp.searchsorted(ordered, ordered, side="right")[next_up]
    return (below + jnp.where(ordered[next_up] == keys, through, below)).astype(jnp.int32)


@jax.jit
def _peld(x: Float[Array, " n"], y: Float[Array, " m"]) -> Float[Array, ""]:
    return sorted_peld(sort(x), sort(y), x.size)


def rank_counts(
    x: Float[Array, " n"], y: Float[Array, " m"], n: Size, k: Int[np.ndarray, "*k"]
) -> Int[Array, "*k"]:
    """For sorted samples, how many of `x` have a rank of at most `k / 2m`, where `k < 2m`."""
    return jnp.minimum(_count_ranks(x, y, y[k // 2], k), n)


def _count_ranks(x: Array, y: Array, values: Array, k: Array | np.ndarray) -> Array:
    """Looks up the reference's `values` among the candidates, which is far fewer searches."""
    below, through = below_and_through(x, values)
    doubled_rank = sum(below_and_through(y, values))
    return jnp.where(k >= doubled_rank, through, below)


def sorted_peld(x: Float[Array, " n"], y: Float[Array, " m"], n: Size) -> Float[Array, ""]:
    return area_to_diagonal(rank_shares(x, y, n))


def rank_shares(x: Float[Array, " n"], y: Float[Array, " m"], n: Size) -> Float[Array, " 2*m"]:
    """The ranks' CDF, for sorted samples. It is flat on each cell of width `1 / 2m`."""
    k = jnp.arange(2 * y.size).reshape(-1, 2)
    return jnp.minimum(_count_ranks(x, y, y[:, None], k), n).astype(x.dtype).ravel() / n


def area_to_diagonal(shares: Float[Array, " cells"]) -> Float[Array, ""]:
    width = 1 / shares.size
    gap = jnp.abs(shares - (jnp.arange(shares.size, dtype=shares.dtype) + 0.5) * width)
    # Where the diagonal crosses the CDF within a cell, the area is two triangles.
    return jnp.mean(jnp.where(gap >= width / 2, gap, gap**2 / width + width / 4))


def sorted_eld(x: Float[Array, " n"], y: Float[Array, " m"], n: int) -> Float[Array, ""]:
    """The area between the quantile functions, which unlike the CDFs lose no digits in float32."""
    (fine, many), (coarse, few) = sorted([(x, n), (y, y.size)], key=lambda pair: -pair[1])
    # Each step of `coarse` falls inside one value of `fine`; exact integers say which, and where.
    # The steps into its padding fall past the end.
    steps = np.arange(1, coarse.size, dtype=np.int64).clip(max=few)
    position, remainder = np.divmod(steps * many, few)
    share_before = (remainder / few).astype(x.dtype)
    return _quantile_area(fine, coarse, many, position.astype(np.int32), share_before)


@jax.jit
def _quantile_area(
    fine: Float[Array, " n"],
    coarse: Float[Array, " m"],
    many: Size,
    position: Int[Array, " m-1"],
    share_before: Float[Array, " m-1"],
) -> Float[Array, ""]:
    partner = jnp.cumsum(jnp.zeros(fine.size, jnp.int32).at[position].set(1))
    share_after = jnp.ones_like(fine).at[position].set(1 - share_before)
    is_real = jnp.arange(fine.size) < many
    after = jnp.sum(share_after * jnp.abs(fine - coarse[partner]), where=is_real)
    before = jnp.sum(share_before * jnp.abs(fine[position] - coarse[:-1]))
    return (after + before) / many
