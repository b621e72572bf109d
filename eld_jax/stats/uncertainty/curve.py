"""The curve that plots the candidates' CDF against the reference's, at a fixed number of points.

pELD is the area between this curve and the diagonal. Resampling the curve in place of the samples
costs the same for ten images as for ten million.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from eld_jax.stats.arrays import Array, interpolate_rows, namespace, running_max
from eld_jax.stats.distances.wasserstein import below_and_through
from eld_jax.stats.samples import Energies, Reference
from eld_jax.stats.uncertainty.noise import Noise, Stray

_KNOTS = 128

Levels = Float[Array, "curves k"]


class Curves(NamedTuple):
    """Both CDFs, just before and then at each knot. A row is one curve."""

    reference: Levels
    candidate: Levels


def observed_curve(x: Energies, y: Reference, count: int = _KNOTS) -> Curves:
    """For sorted samples. Half of the knots are quantiles of each."""
    xp, k = namespace(x, y), np.arange(count // 2, dtype=np.int64)
    knots = xp.sort(xp.concatenate([s[k * (s.size - 1) // k[-1]] for s in (y, x)]))
    return Curves(*(_levels(*below_and_through(s, knots), s.size) for s in (y, x)))


def matched_curve(y: Reference, count: int = _KNOTS) -> Curves:
    """The true curve of two samples of the sorted reference's distribution: ties, but no noise."""
    xp, even = namespace(y), (np.arange(count) + 0.5) * y.size / count
    below, through = below_and_through(y, y[even.astype(int)])
    tied = through - below > 1
    levels = _levels(xp.where(tied, below, even), xp.where(tied, through, even), y.size)
    return Curves(levels, levels)


def perturbed(curve: Curves, noise: Noise) -> Curves:
    """The curves that fresh samples would give if this one were the true one."""

    def perturb(levels: Levels, stray: Stray) -> Levels:
        cells = stray.shape[1] - 1
        cell = (levels[0] * cells).astype(np.int32).clip(max=cells - 1)
        within = levels * cells - cell.astype(np.float32)[None]
        before, after = (namespace(stray, cell).take(stray, at, axis=1) for at in (cell, cell + 1))
        return levels + before + within * (after - before)

    return Curves(*map(perturb, curve, noise))


def _levels(below: Array, through: Array, size: int) -> Levels:
    # The running maximum keeps a repeated knot from stepping back.
    rising = running_max(namespace(below).stack([below, through], axis=1).ravel())
    return rising.astype(np.float32)[None] / size


def _corners(curves: Curves) -> tuple[Float[Array, "curves c"], Float[Array, "curves c"]]:
    """From (0, 0) to (1, 1). Tied candidates take the mid-rank: across, up, then across again."""
    xp = namespace(*curves)
    left, right = curves.reference[:, ::2], curves.reference[:, 1::2]
    low, high = curves.candidate[:, ::2], curves.candidate[:, 1::2]
    middle = (left + right) / 2

    def path(*points: Array) -> Array:
        inner = xp.stack(points, axis=2).reshape(len(points[0]), -1)
        return xp.pad(inner, ((0, 0), (1, 1)), constant_values=(0, 1))

    return path(left, middle, middle, right), path(low, low, high, high)


def areas(curves: Curves) -> Float[Array, " curves"]:
    """Only the pieces that run across enclose any: two at each knot, and one between knots."""
    xp = namespace(*curves)
    across, up = (xp.pad(each, ((0, 0), (1, 1)), constant_values=(0, 1)) for each in curves)
    left, right = across[:, 1:-1:2], across[:, 2::2]
    middle, low, high = (left + right) / 2, up[:, 1:-1:2], up[:, 2::2]

    def enclosed(start: Array, stop: Array, first: Array, last: Array) -> Array:
        before, after = first - start, last - stop
        span = xp.abs(before) + xp.abs(after)
        # Where a piece crosses the diagonal, its area is two triangles.
        crossing = 2 * xp.minimum(before * after, 0) / xp.maximum(span, 1e-30)
        return xp.sum((span + crossing) * (stop - start), axis=1) / 2

    between = enclosed(across[:, ::2], across[:, 1::2], up[:, ::2], up[:, 1::2])
    return between + enclosed(left, middle, low, low) + enclosed(middle, right, high, high)


def heights(curves: Curves) -> Float[Array, "curves steps"]:
    """The height over the diagonal, at even steps along it. The mean of its size is the area."""
    across, up = _corners(curves)
    steps = (np.arange(_KNOTS, dtype=np.float32) + 0.5) / _KNOTS
    return interpolate_rows(steps, (across + up) / 2, up - across)
