"""ELD and pELD: how far a set's energies lie from those of real images."""

import numpy as np
from jaxtyping import Float, Int

from eld_jax.stats.arrays import Array, look_up, namespace, sort
from eld_jax.stats.samples import Energies, Reference, Scalar, on_samples

# Ranks are multiples of `1 / 2m`. For each `k < 2m`, the share of a set whose rank is at most
# `k / 2m`: their CDF, which is flat on each of those cells.
Shares = Float[Array, " 2*m"]


def percentile_ranks(energies: Energies, *, reference: Reference) -> Float[Array, " n"]:
    """Each energy's rank in the reference, from 0 to 1. Equal values count as half below."""
    return on_samples(_percentile_ranks, energies, reference)


def peld(energies: Energies, *, reference: Reference) -> Scalar:
    """The Wasserstein-1 distance of the percentile ranks from the uniform distribution.

    It runs from 0, for a set that covers the reference evenly, to 0.5, for one wholly outside it.
    It is not symmetric. Works under `jit` and `vmap`.
    """
    return on_samples(_unsorted_peld, energies, reference)


def eld(energies: Energies, *, reference: Reference) -> Scalar:
    """The Wasserstein-1 distance between the two samples, in their own unit.

    Works under `jit`, `vmap` and `grad`.
    """
    return on_samples(_eld, energies, reference)


def below_and_through(
    ordered: Float[Array, " n"], values: Float[Array, " k"]
) -> tuple[Int[Array, " k"], Int[Array, " k"]]:
    """How many of `ordered` are below each value, and how many are at or below it."""
    xp = namespace(ordered, values)
    return xp.searchsorted(ordered, values), xp.searchsorted(ordered, values, side="right")


def _percentile_ranks(x: Energies, y: Reference) -> Float[Array, " n"]:
    return doubled_ranks(x, sort(y)).astype(x.dtype) / (2 * y.size)


def doubled_ranks(x: Energies, y: Reference) -> Int[Array, " n"]:
    """Mid-ranks in the sorted `y`, times `2m`."""
    xp = namespace(x, y)
    through = xp.searchsorted(y, y, side="right")

    def with_one_search(values: Energies) -> Int[Array, " n"]:
        below = xp.searchsorted(y, values)
        next_up = xp.minimum(below, y.size - 1)
        return (below + xp.where(y[next_up] == values, through[next_up], below)).astype(xp.int32)

    return look_up(with_one_search, x, y)


def _unsorted_peld(x: Energies, y: Reference) -> Scalar:
    return area_to_diagonal(rank_shares(sort(x), sort(y)))


def rank_shares(x: Energies, y: Reference) -> Shares:
    """For sorted samples. It looks the reference up among the candidates: far fewer searches."""
    xp = namespace(x, y)
    below, through = below_and_through(x, y)
    own_rank = xp.add(*below_and_through(y, y))
    cells = xp.arange(2 * y.size).reshape(-1, 2)
    return xp.where(cells >= own_rank[:, None], through[:, None], below[:, None]).ravel() / x.size


def area_to_diagonal(shares: Shares) -> Scalar:
    xp, width = namespace(shares), 1 / shares.size
    gap = xp.abs(shares - (xp.arange(shares.size, dtype=shares.dtype) + 0.5) * width)
    # Where the diagonal crosses the CDF within a cell, the area is two triangles.
    return xp.mean(xp.where(gap >= width / 2, gap, gap**2 / width + width / 4))


def peld_of_masses(masses: Float[np.ndarray, " 2*m+1"]) -> float:
    """From how much of a set has each doubled rank."""
    return float(area_to_diagonal(masses.cumsum()[:-1] / masses.sum()))


def _eld(x: Energies, y: Reference) -> Scalar:
    return sorted_eld(sort(x), sort(y))


def sorted_eld(x: Energies, y: Reference) -> Scalar:
    """The area between the quantile functions, which unlike the CDFs lose no digits in float32."""
    xp, (coarse, fine) = namespace(x, y), sorted([x, y], key=len)
    # Each step of `coarse` falls inside one value of `fine`; exact integers say which, and where.
    steps, remainder = np.divmod(np.arange(1, coarse.size, dtype=np.int64) * fine.size, coarse.size)
    whole = xp.abs(fine - xp.repeat(coarse, np.diff(steps, prepend=0, append=fine.size)))
    change = xp.abs(fine[steps] - coarse[:-1]) - whole[steps]
    return (whole.sum() + xp.sum(change * (remainder / coarse.size))) / fine.size
