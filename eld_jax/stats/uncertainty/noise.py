"""Draws of how far a sample's CDF strays from the true one, on a grid of its quantiles."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, Shaped

from eld_jax.arguments import as_array
from eld_jax.errors import InputError
from eld_jax.stats.arrays import Array, is_traced, namespace, tally
from eld_jax.stats.bits import Seed, random_bits
from eld_jax.stats.samples import Energies, Size

DRAWS, CELLS = 2000, 256
_LARGEST_RESAMPLE = 128
# More groups than this are pooled at random. A union of independent groups is one too.
UNITS = 512

Groups = Shaped[Array, " n"]
Stray = Float[Array, "draws cells+1"]


class Noise(NamedTuple):
    reference: Stray
    candidate: Stray


class GroupedSample(NamedTuple):
    """How many images each unit has in each cell."""

    counts: Float[np.ndarray, "units cells"]


def independent_noise(n: Size, m: Size, seed: Seed) -> Noise:
    """How far the CDFs of `m` and of `n` uniform values stray from the diagonal.

    A large sample is stood in for by a smaller one with its error scaled down, which has the
    same mean and covariance.
    """
    xp = namespace(n, m, seed)

    def stray(side: int, size: Size) -> Stray:
        drawn = xp.minimum(size, _LARGEST_RESAMPLE)
        small = _remembered(side, int(drawn), int(seed)) if xp is np else _stray(side, drawn, seed)
        return small * xp.sqrt(drawn / size).astype(np.float32)

    return Noise(stray(0, m), stray(1, n))


def _stray(side: int, drawn: Size, seed: Seed) -> Stray:
    xp = namespace(drawn, seed)
    cells = random_bits(seed, (2, DRAWS, _LARGEST_RESAMPLE))[side] % CELLS
    weights = (xp.arange(_LARGEST_RESAMPLE) < drawn) / drawn
    shares = _tally_rows(cells, CELLS, xp.tile(weights, DRAWS))
    return xp.pad(xp.cumsum(shares - 1 / CELLS, axis=1), ((0, 0), (1, 0))).astype(np.float32)


_remembered = lru_cache(maxsize=4)(_stray)


def _tally_rows(codes: Array, length: int, weights: Array = None) -> Float[Array, "draws length"]:
    places = codes.astype(np.int32) + length * np.arange(DRAWS, dtype=np.int32)[:, None]
    return tally(places.ravel(), DRAWS * length, weights).reshape(DRAWS, length)


def pooled_units(groups: Groups) -> Int[np.ndarray, " n"]:
    """The unit that each row is resampled in, numbered from 0 with no gaps."""
    names, codes = np.unique(groups, return_inverse=True)
    return np.random.default_rng(0).permutation(len(names))[codes] % UNITS


def tally_groups(energies: Energies, groups: Groups | None) -> GroupedSample | None:
    """Runs on the host, as groups may be text, so neither argument can be traced."""
    if groups is None:
        return None
    if is_traced(energies, groups):
        raise InputError("groups cannot be used under jit or vmap")
    x, labels = np.ravel(energies), as_array(groups)
    if labels.shape != x.shape:
        raise InputError(f"there are {x.size} energies, and groups of shape {labels.shape}")
    units = pooled_units(labels)
    cells = (2 * np.arange(x.size, dtype=np.int64) + 1) * CELLS // (2 * x.size)
    counts = tally(units[np.argsort(x)] * CELLS + cells, (int(units.max(initial=-1)) + 1) * CELLS)
    return GroupedSample(counts.reshape(-1, CELLS).astype(np.float32))


def grouped_noise(sample: GroupedSample, seed: Seed) -> Stray:
    """From drawing whole units again, with replacement."""
    xp, units = namespace(seed, sample.counts), len(sample.counts)
    times = _tally_rows(random_bits(seed, (DRAWS, units), stream=1) % units, units)
    exactly = {} if xp is np else {"precision": "highest"}
    drawn = xp.cumsum(xp.matmul(times.astype(np.float32), sample.counts, **exactly), axis=1)
    observed = xp.cumsum(sample.counts.sum(axis=0))[None]
    return xp.pad(drawn / drawn[:, -1:] - observed / observed[:, -1:], ((0, 0), (1, 0)))
