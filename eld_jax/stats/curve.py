"""The curve that plots the candidates' CDF against the reference's, at a fixed number of points.

pELD is the area between this curve and the diagonal. Resampling the curve in place of the samples
costs the same for ten images as for ten million.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from eld_jax.stats.distances import below_and_through
from eld_jax.stats.samples import Size

_KNOTS = 128

Levels = Float[Array, " k"]


class Curve(NamedTuple):
    """Both CDFs, just before and then at each knot."""

    reference: Levels
    candidate: Levels


def observed_curve(x: Float[Array, " n"], y: Float[Array, " m"], n: Size) -> Curve:
    """For sorted samples. Half of the knots are quantiles of each."""
    samples, steps = ((y, y.size), (x, n)), _KNOTS // 2 - 1
    k = np.arange(steps + 1)
    # This is `k * (size - 1) // steps`, without the overflow.
    quantiles = [
        s[k * ((size - 1) // steps) + k * ((size - 1) % steps) // steps] for s, size in samples
    ]
    knots = jnp.sort(jnp.concatenate(quantiles))
    return Curve(*(_levels(*below_and_through(s, knots), size) for s, size in samples))


def matched_curve(y: Float[Array, " m"]) -> Curve:
    """The true curve of two samples of the sorted reference's distribution: ties, but no noise."""
    even = (np.arange(_KNOTS) + 0.5) * y.size / _KNOTS
    below, through = below_and_through(y, y[even.astype(int)])
    tied = through - below > 1
    levels = _levels(jnp.where(tied, below, even), jnp.where(tied, through, even), y.size)
    return Curve(levels, levels)


def _levels(below: Array, through: Array, size: Size) -> Levels:
    # The running maximum keeps a repeated knot from stepping back.
    rising = jax.lax.cummax(jnp.stack([below, through], axis=1).ravel())
    return jnp.minimum(rising, size).astype(jnp.float32) / size


def _corners(curve: Curve) -> tuple[Float[Array, " c"], Float[Array, " c"]]:
    """From (0, 0) to (1, 1). Tied candidates take the mid-rank: across, up, then across again."""
    left, right = curve.reference[::2], curve.reference[1::2]
    low, high = curve.candidate[::2], curve.candidate[1::2]
    middle = (left + right) / 2
    across = jnp.stack([left, middle, middle, right], axis=1).ravel()
    up = jnp.stack([low, low, high, high], axis=1).ravel()
    return jnp.pad(across, 1, constant_values=(0, 1)), jnp.pad(up, 1, constant_values=(0, 1))


def area(curve: Curve) -> Float[Array, ""]:
    across, up = _corners(curve)
    left, right = (up - across)[:-1], (up - across)[1:]
    span = jnp.abs(left) + jnp.abs(right)
    crossing = (left**2 + right**2) / jnp.maximum(span, 1e-30)
    return jnp.sum(jnp.where(left * right < 0, crossing, span) / 2 * jnp.diff(across))


def heights(curve: Curve) -> Float[Array, " steps"]:
    """The height over the diagonal, at even steps along it. The mean of its size is the area."""
    across, up = _corners(curve)
    steps = (np.arange(_KNOTS, dtype=np.float32) + 0.5) / _KNOTS
    return jnp.interp(steps, (across + up) / 2, up - across)
