"""How much of a pELD is sampling noise: its interval, and the floor."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from eld_jax.errors import InputError
from eld_jax.stats.curve import Curve, Levels, area, heights, matched_curve, observed_curve
from eld_jax.stats.distances import sorted_peld
from eld_jax.stats.samples import Energies, Reference, on_samples, sort

_FLOOR_DRAWS, _INTERVAL_DRAWS = 2000, 1000
_LARGEST_RESAMPLE = 128
_CELLS = 256
_CONTACT_SDS = 1.0
_Z = 1.96
# pELD and its floor are summed differently, and for a constant sample they are equal.
_ROUNDING = 1e-6

Seed = int | Int[Array, ""]
Size = int | Int[Array, ""]


class Uncertainty(NamedTuple):
    interval: Float[Array, " 2"]
    floor: Float[Array, ""]


def peld_interval(energies: Energies, *, reference: Reference, seed: Seed = 0) -> Float[Array, "2"]:
    """A 95% interval for the pELD of the distributions that the two samples came from.

    It allows for the noise in both samples, and for pELD's upward bias, so it can reach 0.
    """

    def statistic(x: Array, y: Array) -> Array:
        x, y = sort(x), sort(y)
        return resample(*measure(x, y), x.size, y.size, seed).interval

    return on_samples(statistic, energies, reference)


def peld_floor(n: Size, *, reference: Reference, seed: Seed = 0) -> Float[Array, ""]:
    """The pELD that `n` images from the reference's own distribution stay under, 19 times in 20."""
    if isinstance(n, int) and n < 1:
        raise InputError(f"n must be at least 1, not {n}")
    return on_samples(lambda _, y: _floor_alone(y, n, seed), reference, reference)


@jax.jit
def _floor_alone(y: Float[Array, " m"], n: Size, seed: Seed) -> Float[Array, ""]:
    return _floor(matched_curve(sort(y)), _draw_noise(n, y.size, seed))


@jax.jit
def measure(x: Float[Array, " n"], y: Float[Array, " m"]) -> tuple[Float[Array, ""], Curve, Curve]:
    """All that `resample` needs of two sorted samples, so that it compiles once for every size."""
    return sorted_peld(x, y), observed_curve(x, y), matched_curve(y)


@jax.jit
def resample(
    peld: Float[Array, ""], observed: Curve, matched: Curve, n: Size, m: Size, seed: Seed
) -> Uncertainty:
    noise = _draw_noise(n, m, seed)
    floor = _floor(matched, noise)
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


def _draw_noise(n: Size, m: Size, seed: Seed) -> Float[Array, "2 draws cells+1"]:
    """How far the CDFs of `m` and of `n` uniform values stray from the diagonal.

    A large sample is stood in for by a smaller one with its error scaled down, which has the
    same mean and covariance.
    """
    shape = (2, _FLOOR_DRAWS, _LARGEST_RESAMPLE)
    cells = jax.random.bits(jax.random.key(seed), shape, jnp.uint32) % _CELLS

    def stray(cells: Array, size: Array) -> Array:
        drawn = jnp.minimum(size, _LARGEST_RESAMPLE)
        weights = (jnp.arange(_LARGEST_RESAMPLE) < drawn) / drawn
        shares = jax.vmap(lambda row: jnp.bincount(row, weights, length=_CELLS))(cells)
        return (
            jnp.pad(jnp.cumsum(shares - 1 / _CELLS, axis=1), ((0, 0), (1, 0)))
            * (drawn / size) ** 0.5
        )

    return jax.vmap(stray)(cells, jnp.array([m, n], jnp.float32))


def _perturb(curve: Curve, noise: Float[Array, "2 draws cells+1"]) -> Curve:
    """The curves that fresh samples would give if `curve` were the true one."""

    def perturb(levels: Levels, stray: Array) -> Array:
        cell = jnp.minimum((levels * _CELLS).astype(jnp.int32), _CELLS - 1)
        within = (levels * _CELLS - cell)[None]
        return levels[None] + (1 - within) * stray[:, cell] + within * stray[:, cell + 1]

    return Curve(*map(perturb, curve, noise))
