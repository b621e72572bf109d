"""How much of a pELD is sampling noise: its interval, and the floor."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from eld_jax.errors import InputError
from eld_jax.stats.curve import Curve, Levels, area, heights, matched_curve, observed_curve
from eld_jax.stats.distances import sorted_peld
from eld_jax.stats.noise import (
    CELLS,
    GroupedSample,
    Groups,
    Seed,
    grouped_noise,
    independent_noise,
    tally_groups,
)
from eld_jax.stats.samples import Energies, Reference, Size, on_samples, padded, sort

_INTERVAL_DRAWS = 1000
_CONTACT_SDS = 1.0
_Z = 1.96
_FEW_GROUPS = 3
# pELD and its floor are summed differently, and for a constant sample they are equal.
_ROUNDING = 1e-6


class Uncertainty(NamedTuple):
    interval: Float[Array, " 2"]
    floor: Float[Array, ""]


def peld_interval(
    energies: Energies, *, reference: Reference, groups: Groups | None = None, seed: Seed = 0
) -> Float[Array, "2"]:
    """A 95% interval for the pELD of the distributions that the two samples came from.

    It allows for the noise in both samples, and for pELD's upward bias, so it can reach 0.
    `groups` has a label for each energy; those that share one are resampled together.
    """
    values, n = padded(energies)
    grouped = None if groups is None else tally_groups(energies, groups)

    def statistic(x: Array, y: Array) -> Array:
        x, y = sort(x), sort(y)
        return resample(*measure(x, y, n), n, y.size, grouped, seed).interval

    return on_samples(statistic, values, reference)


def peld_floor(n: Size, *, reference: Reference, seed: Seed = 0) -> Float[Array, ""]:
    """The pELD that `n` images from the reference's own distribution stay under, 19 times in 20."""
    if isinstance(n, int) and n < 1:
        raise InputError(f"n must be at least 1, not {n}")
    return on_samples(lambda _, y: _floor_alone(y, n, seed), reference, reference)


def peld_after_fitting(
    energies: Energies, *, reference: Reference, seed: Seed = 0
) -> Float[Array, ""]:
    """For a set chosen to fit this reference, the pELD to expect against a fresh one as large.

    The set has taken on this reference's noise, and the fresh one adds its own.
    """
    values, n = padded(energies)
    return on_samples(lambda x, y: _after_fitting(x, y, n, seed), values, reference)


@jax.jit
def _after_fitting(x: Float[Array, " n"], y: Float[Array, " m"], n: Size, seed: Seed) -> Array:
    peld, observed, _ = measure(sort(x), sort(y), n)
    noise = independent_noise(y.size, y.size, seed)
    # Only the ranks move, so where the set has no images it has none against any reference.
    moved = _perturb(Curve(observed.reference, observed.reference), noise)
    ranks = (moved.reference + moved.candidate - observed.reference[None]).clip(0, 1)
    areas = jax.vmap(lambda each: area(Curve(each, observed.candidate)))(ranks)
    return peld + jnp.maximum(areas.mean() - area(observed), 0)


@jax.jit
def _floor_alone(y: Float[Array, " m"], n: Size, seed: Seed) -> Float[Array, ""]:
    return _floor(matched_curve(sort(y)), independent_noise(n, y.size, seed))


@jax.jit
def measure(
    x: Float[Array, " n"], y: Float[Array, " m"], n: Size
) -> tuple[Float[Array, ""], Curve, Curve]:
    """All that `resample` needs of two sorted samples, so that it compiles once for every size."""
    return sorted_peld(x, y, n), observed_curve(x, y, n), matched_curve(y)


@jax.jit
def resample(
    peld: Float[Array, ""],
    observed: Curve,
    matched: Curve,
    n: Size,
    m: Size,
    grouped: GroupedSample | None,
    seed: Seed,
) -> Uncertainty:
    noise = independent_noise(n, m, seed)
    floor = _floor(matched, noise)
    if grouped is not None:
        n = grouped.units
        noise = noise.at[1].set(grouped_noise(grouped, seed))
        # Few groups understate their own noise, and one group says nothing of it.
        wider = noise.at[1].multiply(1 + _FEW_GROUPS / n)
        floor = jnp.where(n > 1, jnp.maximum(floor, _floor(matched, wider)), 0.5)
    height = heights(observed)[None]
    error = jax.vmap(heights)(_perturb(observed, noise[:, :_INTERVAL_DRAWS])) - height
    below, above = _margins(height, error)

    # A bootstrap understates the noise of few images, as the normal does against Student's t, and
    # knows nothing of a part of the distribution too rare to have been drawn.
    one_image = 1 / jnp.minimum(n, m)
    below, above = (
        jnp.maximum(margin * (1 + 5 * one_image), one_image / 2) for margin in (below, above)
    )
    lower = jnp.where(peld <= floor, 0, peld - below)
    return Uncertainty(jnp.stack([lower, peld + above]).clip(0, 0.5), floor)


def _margins(
    height: Float[Array, "1 steps"], error: Float[Array, "draws steps"]
) -> tuple[Float[Array, ""], Float[Array, ""]]:
    """How far below and above the observed area the true one may lie."""

    def area_added(true_height: Array, quantile: float) -> Float[Array, ""]:
        added = jnp.abs(true_height + error) - jnp.abs(true_height)
        return jnp.quantile(added.mean(axis=1), quantile)

    # Where the true curve touches the diagonal, error of either sign adds area. A plain bootstrap
    # misses that, as the observed curve never quite touches, so pull it in first.
    reach = _CONTACT_SDS * error.std(axis=0, keepdims=True)
    gained = area_added(height - height.clip(-reach, reach), 0.975)
    lost = jnp.maximum(-area_added(height, 0.025), 0)
    # The observed crossings may be noise, with the true curve all on one side.
    one_sided = jnp.abs(height.mean()) + _Z * error.mean(axis=1).std() - jnp.abs(height).mean()
    # Near 0.5 the noise shrinks with the room that is left, so a lower true value is a noisier one.
    room = jnp.maximum(0.5 - jnp.abs(height).mean(), lost + _ROUNDING)
    return jnp.maximum(gained, room * jnp.expm1(lost / room)), jnp.maximum(lost, one_sided)


def _floor(matched: Curve, noise: Float[Array, "2 draws cells+1"]) -> Float[Array, ""]:
    return jnp.quantile(jax.vmap(area)(_perturb(matched, noise)), 0.95) + _ROUNDING


def _perturb(curve: Curve, noise: Float[Array, "2 draws cells+1"]) -> Curve:
    """The curves that fresh samples would give if `curve` were the true one."""

    def perturb(levels: Levels, stray: Array) -> Array:
        cell = jnp.minimum((levels * CELLS).astype(jnp.int32), CELLS - 1)
        within = (levels * CELLS - cell)[None]
        return levels[None] + (1 - within) * stray[:, cell] + within * stray[:, cell + 1]

    return Curve(*map(perturb, curve, noise))
