"""Where a set misses: its shift, spread, bands and regime."""

import enum
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from eld_jax.arguments import checked
from eld_jax.stats.arrays import Array, namespace, sort
from eld_jax.stats.bits import Seed
from eld_jax.stats.distances.wasserstein import Shares, area_to_diagonal, rank_shares, sorted_eld
from eld_jax.stats.samples import Energies, Reference, Scalar, on_samples
from eld_jax.stats.uncertainty.noise import GroupedSample, Groups, tally_groups
from eld_jax.stats.uncertainty.resampling import resample

BAND_EDGES = (0, 5, 25, 75, 95, 100)

# The official release's thresholds. Its 0.35 dB/dim is put in SDs of its own reference.
_SHIFTED_SDS = 0.35 / 4.17
NARROW, BROAD = 0.7, 1.3
# From here on the direction says more than the spread does.
FAR_SDS = 1.0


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

    peld: Scalar
    peld_interval: Float[Array, " 2"]
    peld_floor: Scalar
    eld: Scalar
    shift: Scalar
    spread_ratio: Scalar
    band_mass: Float[Array, " 5"]
    regime: Int[Array, ""]


def shift(energies: Energies, *, reference: Reference) -> Scalar:
    """The mean energy less the reference's. Positive is noisier, and negative is smoother."""
    return on_samples(_shift, energies, reference)


def spread_ratio(energies: Energies, *, reference: Reference) -> Scalar:
    """The energies' standard deviation over the reference's."""
    return on_samples(_spread_ratio, energies, reference)


def band_mass(energies: Energies, *, reference: Reference) -> Float[Array, " 5"]:
    """The share of the set between the reference's percentiles 0, 5, 25, 75, 95 and 100.

    A rank on an edge belongs to the band above. The outer bands hold all that lies beyond them.
    """
    return on_samples(_band_mass, energies, reference)


@checked
def summarise(
    energies: Energies, *, reference: Reference, groups: Groups | None = None, seed: Seed = 0
) -> Summary:
    """Every statistic, from one sort. Works under `jit` and `vmap`, if there are no `groups`.

    `groups` has a label for each energy. The interval and the floor then resample whole groups.
    """
    return on_samples(summary_of, energies, reference, tally_groups(energies, groups), seed)


def summary_of(
    x: Energies,
    y: Reference,
    grouped: GroupedSample | None,
    seed: Seed,
    draws: tuple[int, int] | None = None,
) -> Summary:
    x, y = sort(x), sort(y)
    shares = rank_shares(x, y)
    peld = area_to_diagonal(shares)
    interval, floor = resample(x, y, peld, grouped, seed, draws)
    difference, ratio = _shift(x, y), _spread_ratio(x, y)
    regime = _regime(peld <= floor, _ratio(difference, _spread(y)), ratio)
    eld = sorted_eld(x, y)
    return Summary(peld, interval, floor, eld, difference, ratio, _in_bands(shares), regime)


def _shift(x: Energies, y: Reference) -> Scalar:
    centre = y.mean()  # Subtracted first, so that a small shift of large energies keeps its digits.
    return (x - centre).mean() - (y - centre).mean()


def _spread_ratio(x: Energies, y: Reference) -> Scalar:
    return _ratio(_spread(x), _spread(y))


def _spread(values: Energies) -> Scalar:
    return (values - values[0]).std()  # Exactly 0 for a constant.


@np.errstate(divide="ignore", invalid="ignore")
def _ratio(amount: Scalar, spread: Scalar) -> Scalar:
    return amount / spread


def _band_mass(x: Energies, y: Reference) -> Float[Array, " 5"]:
    return _in_bands(rank_shares(sort(x), sort(y)))


def _in_bands(shares: Shares) -> Float[Array, " 5"]:
    below = shares[(shares.size * np.array(BAND_EDGES[1:-1]) - 1) // 100]
    return namespace(shares).diff(below, prepend=0.0, append=1.0)


def _regime(is_matched: Array, sds: Scalar, ratio: Scalar) -> Int[Array, ""]:
    xp = namespace(is_matched, sds)
    direction = xp.where(sds > 0, Regime.TOO_NOISY.value, Regime.TOO_SMOOTH.value)
    first_that_holds = [
        (is_matched, Regime.MATCHED.value),
        (abs(sds) >= FAR_SDS, direction),
        (ratio < NARROW, Regime.OVER_CONCENTRATED.value),
        ((ratio <= BROAD) & (abs(sds) >= _SHIFTED_SDS), direction),
    ]
    conditions, regimes = zip(*first_that_holds, strict=True)
    return xp.select(conditions, regimes, Regime.BROAD_SHIFTED.value).astype(xp.int32)
