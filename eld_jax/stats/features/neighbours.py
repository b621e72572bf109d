"""Every distance within and between two sets, a block at a time, so that memory is linear.

Sets are padded to a few sizes, so that a new size seldom needs a new compilation. Distances are
squared.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from eld_jax.stats.arrays import Array, is_traced, namespace
from eld_jax.stats.features.spectra import Rows, unit

_BLOCK = 256
_SIZES_PER_DOUBLING = 16


class _Points(NamedTuple):
    """Rows less a centre, which keeps their distances' digits. Padding is infinitely far.

    Attributes:
        offsets: Those of two points, and their product, add up to that of the original rows.
    """

    centred: Float[Array, "p d"]
    sizes: Float[Array, " p"]
    offsets: Float[Array, " p"]

    @classmethod
    def of(cls, rows: Rows, centre: Float[Array, " d"]) -> "_Points":
        xp, count = namespace(rows, centre), len(rows)
        step = max(_BLOCK, 2 ** count.bit_length() // (2 * _SIZES_PER_DOUBLING))
        padded = xp.pad(rows, ((0, -count % step), (0, 0)))
        padded -= centre[None]
        sizes = xp.where(xp.arange(len(padded)) < count, _dots(padded, padded), xp.inf)
        offsets = _dots(padded, centre[None]) + _dots(centre, centre) / 2
        return jax.device_put(cls(padded, sizes, offsets))

    def in_blocks(self) -> "_Points":
        return jax.tree.map(lambda each: each.reshape(-1, _BLOCK, *each.shape[1:]), self)

    def against(self, others: "_Points") -> tuple[Float[Array, "p q"], Float[Array, " p"]]:
        """The distances, and each row's sum of KD's kernel."""
        products = jnp.matmul(self.centred, others.centred.T, precision="highest")
        kernel = _kernel(products + self.offsets[:, None] + others.offsets[None], self.centred)
        sums = jnp.where(jnp.isinf(others.sizes)[None], 0, kernel).sum(axis=1)
        return (self.sizes[:, None] + others.sizes[None] - 2 * products).clip(0), sums


class Cloud(NamedTuple):
    """A set, with what it takes to compare it with any other of the same `centre`.

    Attributes:
        radii: From each point to its k-th neighbour.
        gaps: To its nearest.
        kernel: The mean over pairs of distinct points.
    """

    points: _Points
    centre: Float[Array, " d"]
    radii: Float[Array, " n"]
    gaps: Float[Array, " n"]
    kernel: Float[Array, ""]

    @classmethod
    def of(cls, rows: Rows, k: int, centre: Float[Array, " d"] | None = None) -> "Cloud":
        centre, count = rows.mean(axis=0) if centre is None else centre, len(rows)
        radii, gaps, sums = _rows_of(_within(points := _Points.of(rows, centre), k), count)
        kernel = _total(sums - _kernel(_dots(rows, rows), rows)) / (count * (count - 1.0))
        return cls(points, centre, radii, gaps, kernel)


class Overlap(NamedTuple):
    """Of a set of n and a reference of m. A ball reaches to its point's k-th neighbour.

    Attributes:
        nearest: The reference's point that is nearest to each of the set, at `distances`.
        balls: How many of the reference's balls hold each of the set.
        real_distances: From each of the reference to the nearest of the set.
        is_recalled: Whether any of the set's balls holds it.
    """

    nearest: Int[Array, " n"]
    distances: Float[Array, " n"]
    balls: Int[Array, " n"]
    real_distances: Float[Array, " m"]
    is_recalled: Bool[Array, " m"]
    kernel: Float[Array, ""]

    @classmethod
    def of(cls, own: Cloud, real: Cloud) -> "Overlap":
        xp, n, m = namespace(own.radii, real.radii), len(own.radii), len(real.radii)
        radii = (xp.pad(c.radii, (0, len(c.points.sizes) - len(c.radii))) for c in (own, real))
        of_real, of_own = _between(own.points, real.points, *radii)
        nearest, distances, balls, sums = _rows_of(of_own, n)
        return cls(nearest, distances, balls, *_rows_of(of_real, m), _total(sums) / float(n * m))  # type: ignore[call-arg]


def most_alike(rows: Rows, others: Rows, k: int) -> tuple[Float[Array, "n k"], Int[Array, "n k"]]:
    """The cosines to the `k` most alike of `others`, and which they are."""
    centre = (directions := unit(others)).mean(axis=0)
    theirs = _Points.of(directions, centre)
    del directions  # It is as large as the set.
    found = _nearest(theirs if rows is others else _Points.of(unit(rows), centre), theirs, k)
    distances, places = _rows_of(found, len(rows))
    return 1 - distances / 2, places


@partial(jax.jit, static_argnames="k")
def _within(points: _Points, k: int) -> tuple[Array, ...]:
    def of_block(block: _Points) -> tuple[Array, ...]:
        distances, sums = block.against(points)
        # The nearest is the point itself.
        return jax.lax.top_k(-distances, k + 1)[0], sums

    least, sums = jax.lax.map(of_block, points.in_blocks())
    return -least[..., k], -least[..., 1], sums


@jax.jit
def _between(own: _Points, real: _Points, own_radii: Array, real_radii: Array) -> tuple:
    def of_block(so_far: tuple[Array, Array], each: tuple[_Points, Array]) -> tuple:
        (block, radii), (least, is_recalled) = each, so_far
        distances, sums = block.against(real)
        least = jnp.minimum(least, distances.min(axis=0))
        is_recalled |= (distances - radii[:, None]).min(axis=0) < 0
        balls = jnp.where(distances < real_radii[None], 1.0, 0.0).sum(axis=1)
        closest, nearest = jax.lax.top_k(-distances, 1)
        return (least, is_recalled), (nearest[:, 0], -closest[:, 0], balls, sums)

    start = jnp.full_like(real.sizes, jnp.inf), jnp.zeros(len(real.sizes), bool)
    found: tuple
    so_far, found = jax.lax.scan(of_block, start, (own.in_blocks(), own_radii.reshape(-1, _BLOCK)))
    return jax.tree.map(lambda each: each[None], so_far), found


@partial(jax.jit, static_argnames="k")
def _nearest(own: _Points, others: _Points, k: int) -> tuple[Array, Array]:
    least, places = jax.lax.map(lambda b: jax.lax.top_k(-b.against(others)[0], k), own.in_blocks())
    return -least, places


def _rows_of(in_blocks: tuple[Array, ...], count: int) -> list[Array]:
    xp = namespace(*in_blocks)
    return [xp.asarray(each).reshape(-1, *each.shape[2:])[:count] for each in in_blocks]


def _kernel(products: Array, rows: Rows) -> Array:
    return (products / rows.shape[-1] + 1) ** 3


def _dots(left: Array, right: Array) -> Array:
    return (left * right).sum(axis=-1) if is_traced(left, right) else np.vecdot(left, right)


def _total(values: Array) -> Array:
    return values.sum() if is_traced(values) else values.sum(dtype=float)
