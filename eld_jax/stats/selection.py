"""Choose `n` of a pool's energies. No image is chosen twice, and ties are drawn by lot."""

import operator
from functools import partial
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from eld_jax.errors import InputError
from eld_jax.stats.distances import doubled_ranks
from eld_jax.stats.noise import Seed
from eld_jax.stats.picking import pick, positions
from eld_jax.stats.samples import Energies, Reference, on_samples, sort
from eld_jax.stats.shares import apportion, require_room

HISTOGRAM_BINS = 20

Method = Literal["quantile", "histogram", "uniform", "top-likelihood"]


def select(
    energies: Energies,
    n: int,
    *,
    reference: Reference,
    method: Method = "quantile",
    sources: Int[ArrayLike, " n"] | None = None,
    seed: Seed = 0,
) -> Int[Array, " chosen"]:
    """The indices of `n` energies, in increasing order. Works under `jit`, with `n` static.

    Args:
        method: `quantile` gives the least pELD. `histogram` fills 20 equal bins of rank, and makes
            up a bin's shortfall from the nearest. `top-likelihood` takes the lowest energies.
            `uniform` takes equally from each source, as far as their sizes allow.
        sources: Each energy's source, for `uniform`. They cannot be traced.
    """
    if method not in _METHODS and method != "uniform":
        raise InputError(f"method must be uniform, {', '.join(_METHODS)}, not {method!r}")
    n, key = operator.index(n), jax.random.key(seed)

    def choose(x: Array, y: Array) -> Array:
        require_room(n, x.size)
        if method != "uniform":
            return _METHODS[method](x, y, key, n)
        labels = np.zeros(x.size, int) if sources is None else np.asarray(sources)
        if labels.shape != x.shape:
            raise InputError(f"there are {x.size} energies, and sources of shape {labels.shape}")
        _, codes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
        lots = seed if isinstance(seed, int) else 0
        return from_each(codes, apportion(np.ones(len(sizes)), n, sizes, lots), key, n)

    return on_samples(choose, energies, reference)


@partial(jax.jit, static_argnames="n")
def from_each(
    cells: Int[Array, " p"], take: Int[Array, " c"], key: PRNGKeyArray, n: int
) -> Int[Array, " n"]:
    """`take[c]` at random from each cell. They add up to `n`."""
    return positions(pick(cells, take, key), n)


@partial(jax.jit, static_argnames="n")
def _quantile(x: Float[Array, " p"], y: Float[Array, " m"], key: PRNGKeyArray, n: int) -> Array:
    """Ranks are multiples of `1 / 2m`, so pELD depends only on how many of each rank are taken."""
    cells = doubled_ranks(x, sort(y))
    centres = (jnp.arange(2 * y.size, dtype=jnp.float32) + 0.5) / (2 * y.size)
    return from_each(cells, _match(cells, centres, 1 / (4 * y.size), n), key, n)


@partial(jax.jit, static_argnames="n")
def _histogram(x: Float[Array, " p"], y: Float[Array, " m"], key: PRNGKeyArray, n: int) -> Array:
    edges = np.arange(1, HISTOGRAM_BINS)
    firsts = jnp.asarray(-(-2 * y.size * edges // HISTOGRAM_BINS), jnp.int32)
    cells = jnp.searchsorted(firsts, doubled_ranks(x, sort(y)), side="right")
    return from_each(cells, _match(cells, jnp.float32(edges / HISTOGRAM_BINS), 0, n), key, n)


@partial(jax.jit, static_argnames="n")
def _lowest(x: Float[Array, " p"], _: Float[Array, " m"], key: PRNGKeyArray, n: int) -> Array:
    last = sort(x)[n - 1]
    below = jnp.sum(x < last)
    return from_each((x >= last) + 1 * (x > last), jnp.stack([below, n - below, 0]), key, n)


_METHODS = {"quantile": _quantile, "histogram": _histogram, "top-likelihood": _lowest}


def _match(
    cells: Int[Array, " p"], targets: Float[Array, " c"], half_width: float, n: int
) -> Int[Array, " c+1"]:
    """How many to take from each cell, so that the share through cell `k` is near `targets[k]`.

    The number left behind can only rise from cell to cell, and each cell's cost is convex in it.
    That is isotonic regression, which halving solves exactly: each round splits every run of cells
    with one range of values at the point where raising the rest of the run gains most.
    """
    size = targets.size
    through = jnp.cumsum(jnp.bincount(cells, length=size + 1), dtype=jnp.int32)[:size]
    # Costs are integers, so that their sums are exact.
    unit, blur = min(2**30 // size, 2**12), max(half_width, 0.5 / n)
    index = jnp.arange(size, dtype=jnp.int32)

    def halve(_: Array, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bounds
        middle = low + (high - low) // 2
        excess = ((through - middle).astype(jnp.float32) - 0.5) / n - targets
        gain = jnp.round((excess / blur).clip(-1, 1) * unit).astype(jnp.int32)
        run = jnp.cumsum(jnp.diff(low, prepend=low[:1]) != 0, dtype=jnp.int32)
        kept = jnp.cumsum(gain, dtype=jnp.int32)  # What is forgone by splitting after each cell.
        before_run = (kept - gain)[jax.ops.segment_min(index, run, size)[run]]
        least = jnp.minimum(jax.ops.segment_min(kept, run, size)[run], before_run)
        split = jax.ops.segment_max(jnp.where(kept == least, index, -1), run, size)[run]
        is_raised = (index > split) & (low < high)
        return jnp.where(is_raised, middle + 1, low), jnp.where(is_raised, high, middle)

    spare = cells.size - n
    bounds = jnp.zeros(size, jnp.int32), jnp.full(size, spare, jnp.int32)
    left, _ = jax.lax.fori_loop(0, spare.bit_length(), halve, bounds)
    return jnp.diff(through - left, prepend=0, append=n)
