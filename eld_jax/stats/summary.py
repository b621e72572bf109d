"""Where a set misses: its shift, spread, bands and regime."""

import enum
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from eld_jax.arguments import checked
from eld_jax.errors import InputError
from eld_jax.stats.arrays import Array, namespace, sort
from eld_jax.stats.bits import Seed
from eld_jax.stats.distances.wasserstein import Shares, area_to_diagonal, rank_shares, sorted_eld
from eld_jax.stats.samples import Energies, Reference, Scalar, on_samples
from eld_jax.stats.uncertainty.noise import GroupedSample, Groups, tally_groups
from eld_jax.stats.uncertainty.resampling import resample
from eld_jax.units import db_per_nat

BAND_EDGES = (0, 5, 25, 75, 95, 100)

# The official release's thresholds. Its 0.35 dB/dim is put in SDs of its own reference.
SHIFTED_SDS = 0.35 / 4.17
NARROW, BROAD = 0.7, 1.3
# From here on the direction says more than the spread does.
FAR_SDS = 1.0
# With fewer independent images than this, finding no difference says nothing.
ENOUGH = 20


class Regime(enum.IntEnum):
    MATCHED = 0
    TOO_SMOOTH = 1
    TOO_NOISY = 2
    OVER_CONCENTRATED = 3
    BROAD_SHIFTED = 4
    TOO_FEW = 5
    TOO_SMALL = 6

    @property
    def label(self) -> str:
        return self.name.lower().replace("_", "-")


class Summary(NamedTuple):
    """Its fields are named as those of a `Comparison` are. `regime` is the value of a `Regime`."""

    peld: Scalar
    peld_interval: Float[Array, " 2"]
    peld_floor: Scalar
    eld: Scalar
    shift: Scalar
    spread_ratio: Scalar
    band_mass: Float[Array, " 5"]
    regime: Int[Array, ""]

    def as_dict(self) -> dict[str, Any]:
        """Plain numbers and the regime's name, as `compare` gives them."""
        values = {name: np.asarray(each).tolist() for name, each in self._asdict().items()}
        values = {k: tuple(v) if isinstance(v, list) else v for k, v in values.items()}
        return values | {"regime": Regime(values["regime"]).label}


class Shape(NamedTuple):
    """Where a set lies. `shift_sds` is its shift in standard deviations of the reference."""

    peld: Scalar
    shift: Scalar
    shift_sds: Scalar
    spread_ratio: Scalar
    band_mass: Float[Array, " 5"]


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
    energies: Energies,
    *,
    reference: Reference | None = None,
    scorer: Any = None,
    groups: Groups | None = None,
    seed: Seed = 0,
) -> Summary:
    """Every statistic, from one sort. Works under `jit` and `vmap`, if there are no `groups`.

    Args:
        reference: By default, that of `scorer`.
        scorer: The one that gave the energies. `eld` and `shift` are then in dB/dim, as `compare`
            gives them for images. Otherwise they are in the energies' unit, as for plain scores.
        groups: A label for each energy. The interval and the floor then resample whole groups.
    """
    if scorer is not None and not hasattr(scorer, "preprocessing"):
        raise InputError(f"scorer must be a Scorer, not {type(scorer).__name__}")
    reference = scorer.reference if reference is None and scorer is not None else reference
    summary = on_samples(summary_of, energies, reference, tally_groups(energies, groups), seed)
    return (
        summary if scorer is None else in_unit(summary, db_per_nat(scorer.preprocessing.dimensions))
    )


def in_unit(summary: Summary, factor: float) -> Summary:
    return summary._replace(eld=summary.eld * factor, shift=summary.shift * factor)


def summary_of(
    x: Energies,
    y: Reference,
    grouped: GroupedSample | None,
    seed: Seed,
    draws: tuple[int, int] | None = None,
) -> Summary:
    x, y = sort(x), sort(y)
    shape = shape_of(x, y)
    interval, floor = resample(x, y, shape.peld, grouped, seed, draws)
    counts = [*(draws or (x.size, y.size)), *([len(grouped.counts)] if grouped else [])]
    otherwise = Regime.MATCHED if min(counts) >= ENOUGH else Regime.TOO_FEW
    regime = mismatch_regime(shape.shift_sds, shape.spread_ratio)
    regime = namespace(shape.peld, floor).where(shape.peld <= floor, otherwise.value, regime)
    eld, regime = sorted_eld(x, y), regime.astype(np.int32)
    return Summary(
        shape.peld, interval, floor, eld, shape.shift, shape.spread_ratio, shape.band_mass, regime
    )


def shape_of(x: Energies, y: Reference) -> Shape:
    """For sorted samples."""
    shares, difference = rank_shares(x, y), _shift(x, y)
    sds, ratio = _ratio(difference, _spread(y)), _spread_ratio(x, y)
    return Shape(area_to_diagonal(shares), difference, sds, ratio, _in_bands(shares))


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


def mismatch_regime(sds: Array, ratio: Array) -> Int[Array, "*shape"]:
    """Of a set that differs, from its shift in the reference's SDs and its spread ratio."""
    xp = namespace(sds, ratio)
    direction = xp.where(sds > 0, Regime.TOO_NOISY.value, Regime.TOO_SMOOTH.value)
    first_that_holds = [
        (abs(sds) >= FAR_SDS, direction),
        (ratio < NARROW, Regime.OVER_CONCENTRATED.value),
        ((ratio <= BROAD) & (abs(sds) >= SHIFTED_SDS), direction),
    ]
    conditions, regimes = zip(*first_that_holds, strict=True)
    return xp.select(conditions, regimes, Regime.BROAD_SHIFTED.value).astype(xp.int32)
