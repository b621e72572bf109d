"""Where a set misses: its shift, spread, bands and regime."""

import enum
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, Integer

from eld_jax.stats.distances import rank_counts, sorted_eld
from eld_jax.stats.noise import Groups, Seed, tally_groups
from eld_jax.stats.samples import Energies, Reference, Size, on_samples, padded, sort
from eld_jax.stats.uncertainty import measure, resample

BAND_EDGES = (0, 5, 25, 75, 95, 100)

# The official release's thresholds. Its 0.35 dB/dim is put in SDs of its own reference.
_SHIFTED_SDS = 0.35 / 4.17
NARROW, BROAD = 0.7, 1.3
# From here on the direction says more than the spread does.
FAR_SDS = 1.0
_ODD_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class Regime(enum.IntEnum):
    MATCHED = 0
    TOO_SMOOTH = 1
    TOO_NOISY = 2
    OVER_CONCENTRATED = 3
    BROAD_SHIFTED = 4

    @property
    def label(self) -> str:
        return self.name.lower().replace("_", "-")


class Summary(NamedTuple):
    """`eld` and `shift` are in the energies' unit. `regime` is the value of a `Regime`."""

    peld: Float[Array, ""]
    peld_interval: Float[Array, " 2"]
    peld_floor: Float[Array, ""]
    eld: Float[Array, ""]
    shift: Float[Array, ""]
    spread_ratio: Float[Array, ""]
    band_mass: Float[Array, " 5"]
    regime: Int[Array, ""]


def shift(energies: Energies, *, reference: Reference) -> Float[Array, ""]:
    """The mean energy less the reference's. Positive is noisier, and negative is smoother."""
    return on_samples(lambda x, y: _shift(x, y, x.size), energies, reference)


def spread_ratio(energies: Energies, *, reference: Reference) -> Float[Array, ""]:
    """The energies' standard deviation over the reference's."""
    return on_samples(lambda x, y: _spread_ratio(x, y, x.size), energies, reference)


def band_mass(energies: Energies, *, reference: Reference) -> Float[Array, " 5"]:
    """The share of the set between the reference's percentiles 0, 5, 25, 75, 95 and 100.

    A rank on an edge belongs to the band above. The outer bands hold all that lies beyond them.
    """
    return on_samples(lambda x, y: _sorted_band_mass(sort(x), sort(y), x.size), energies, reference)


def summarise(
    energies: Energies, *, reference: Reference, groups: Groups | None = None, seed: Seed = 0
) -> Summary:
    """Every statistic, from one sort. Works under `jit` and `vmap`, if there are no `groups`.

    `groups` has a label for each energy. The interval and the floor then resample whole groups.
    """
    values, n = padded(energies)
    grouped = None if groups is None else tally_groups(energies, groups)

    def statistic(x: Array, y: Array) -> Summary:
        x, y = sort(x), sort(y)
        peld, observed, matched = measure(x, y, n)
        interval, floor = resample(peld, observed, matched, n, y.size, grouped, seed)
        eld = sorted_eld(x, y, n)
        return Summary(peld, interval, floor, eld, *_describe(x, y, n, peld, floor))

    return on_samples(statistic, values, reference)


def count_duplicates(hashes: Integer[ArrayLike, "n words"]) -> Int[Array, ""]:
    """How many rows repeat an earlier one. A 128-bit hash is a row of four `uint32`."""
    if isinstance(hashes, jax.Array):
        return _count_duplicates(hashes)
    return jnp.asarray(len(repeated_rows(np.asarray(hashes))))


def repeated_rows(words: Integer[np.ndarray, "n words"], seed: int = 0) -> Int[np.ndarray, " k"]:
    """All but one of each set of equal rows. Which one stays is drawn by lot."""
    # NumPy keeps 64-bit words whole, and sorts one key a hundred times faster than XLA sorts four.
    mixed = np.zeros(len(words), np.uint64)
    for word in words.T:
        mixed *= _ODD_MULTIPLIER
        mixed += word.astype(np.uint64)
    ordered = np.sort(mixed)
    repeated = np.append(ordered[1:][ordered[1:] == ordered[:-1]], ordered[-1:])
    suspects = np.flatnonzero(repeated[repeated.searchsorted(mixed)] == mixed)
    suspects = np.random.default_rng(seed).permutation(suspects)
    rows = np.ascontiguousarray(words[suspects]).view(f"V{words.itemsize * words.shape[1]}")
    return np.delete(suspects, np.unique(rows, return_index=True)[1])


@jax.jit
def _count_duplicates(hashes: Integer[Array, "n words"]) -> Int[Array, ""]:
    ordered = jnp.stack(jax.lax.sort(tuple(hashes.T), num_keys=hashes.shape[1], is_stable=False))
    return (ordered[:, 1:] == ordered[:, :-1]).all(axis=0).sum()


@jax.jit
def _shift(x: Float[Array, " n"], y: Float[Array, " m"], n: Size) -> Float[Array, ""]:
    centre = y.mean()  # Subtracted first, so that a small shift of large energies keeps its digits.
    return (x - centre).mean(where=jnp.arange(x.size) < n) - (y - centre).mean()


@jax.jit
def _spread_ratio(x: Float[Array, " n"], y: Float[Array, " m"], n: Size) -> Float[Array, ""]:
    return _spread(x, n) / _spread(y, y.size)


def _spread(values: Float[Array, " n"], n: Size) -> Float[Array, ""]:
    return (values - values[0]).std(where=jnp.arange(values.size) < n)  # Exactly 0 for a constant.


@jax.jit
def _sorted_band_mass(x: Float[Array, " n"], y: Float[Array, " m"], n: Size) -> Float[Array, " 5"]:
    below = rank_counts(x, y, n, (2 * y.size * np.array(BAND_EDGES[1:-1]) - 1) // 100)
    return jnp.diff(below, prepend=0, append=n).astype(x.dtype) / n


@jax.jit
def _describe(
    x: Float[Array, " n"], y: Float[Array, " m"], n: Size, peld: Array, floor: Array
) -> tuple[Array, Array, Array, Array]:
    difference, ratio = _shift(x, y, n), _spread_ratio(x, y, n)
    sds = jnp.abs(difference) / _spread(y, y.size)
    direction = jnp.where(difference > 0, Regime.TOO_NOISY.value, Regime.TOO_SMOOTH.value)
    first_that_holds = [
        (peld <= floor, Regime.MATCHED.value),
        (sds >= FAR_SDS, direction),
        (ratio < NARROW, Regime.OVER_CONCENTRATED.value),
        ((ratio <= BROAD) & (sds >= _SHIFTED_SDS), direction),
    ]
    conditions, regimes = zip(*first_that_holds, strict=True)
    regime = jnp.select(conditions, regimes, Regime.BROAD_SHIFTED.value).astype(jnp.int32)
    return difference, ratio, _sorted_band_mass(x, y, n), regime
