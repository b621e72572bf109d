"""Draws of how far a sample's CDF strays from the true one, on a grid of its quantiles."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from eld_jax.errors import InputError
from eld_jax.stats.samples import Size

DRAWS, CELLS = 2000, 256
_LARGEST_RESAMPLE = 128
# More groups than this are pooled at random. A union of independent groups is one too.
_UNITS = 512

Seed = int | Int[Array, ""]
Groups = ArrayLike


class GroupedSample(NamedTuple):
    """How many images each unit has in each cell, and how many units are in use."""

    counts: Float[Array, "units cells"]
    units: Size


def independent_noise(n: Size, m: Size, seed: Seed) -> Float[Array, "2 draws cells+1"]:
    """How far the CDFs of `m` and of `n` uniform values stray from the diagonal.

    A large sample is stood in for by a smaller one with its error scaled down, which has the
    same mean and covariance.
    """
    shape = (2, DRAWS, _LARGEST_RESAMPLE)
    cells = jax.random.bits(jax.random.key(seed), shape, jnp.uint32) % CELLS

    def stray(cells: Array, size: Array) -> Array:
        drawn = jnp.minimum(size, _LARGEST_RESAMPLE)
        weights = (jnp.arange(_LARGEST_RESAMPLE) < drawn) / drawn
        shares = jax.vmap(lambda row: jnp.bincount(row, weights, length=CELLS))(cells)
        return (
            jnp.pad(jnp.cumsum(shares - 1 / CELLS, axis=1), ((0, 0), (1, 0)))
            * (drawn / size) ** 0.5
        )

    return jax.vmap(stray)(cells, jnp.array([m, n], jnp.float32))


def tally_groups(energies: ArrayLike, groups: Groups) -> GroupedSample:
    """Runs on the host, as groups may be text, so neither argument can be traced."""
    if isinstance(energies, jax.core.Tracer) or isinstance(groups, jax.core.Tracer):
        raise InputError("groups cannot be used under jit or vmap")
    x, labels = np.ravel(energies), np.asarray(groups)
    if labels.shape != x.shape:
        raise InputError(f"there are {x.size} energies, and groups of shape {labels.shape}")
    names, codes = np.unique(labels, return_inverse=True)
    units = np.random.default_rng(0).permutation(len(names))[codes] % _UNITS
    cells = (2 * np.arange(x.size, dtype=np.int64) + 1) * CELLS // (2 * x.size)
    counts = np.bincount(units[np.argsort(x)] * CELLS + cells, minlength=_UNITS * CELLS)
    return GroupedSample(jnp.float32(counts.reshape(_UNITS, CELLS)), min(len(names), _UNITS))


def grouped_noise(sample: GroupedSample, seed: Seed) -> Float[Array, "draws cells+1"]:
    """From drawing whole units again, with replacement."""
    key = jax.random.fold_in(jax.random.key(seed), 1)
    picks = jax.random.randint(key, (DRAWS, _UNITS), 0, sample.units)
    is_drawn = jnp.float32(jnp.arange(_UNITS) < sample.units)
    times = jax.vmap(lambda row: jnp.bincount(row, is_drawn, length=_UNITS))(picks)
    drawn = jnp.cumsum(jnp.matmul(times, sample.counts, precision="highest"), axis=1)
    observed = jnp.cumsum(sample.counts.sum(axis=0))[None]
    return jnp.pad(drawn / drawn[:, -1:] - observed / observed[:, -1:], ((0, 0), (1, 0)))
