"""Discs of every size, each hiding those below: sharp edges at all scales, and no texture."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

_MAX_LEAVES = 5000
_LEAVES_PER_PASS = 100
_SUPERSAMPLING = 2

# Radii, as shares of the side, have a density proportional to r^-3 - 1.
_RADII = np.geomspace(0.03, 1, 512)
_MASS_BELOW = (_RADII[0] ** -2 - _RADII**-2) / 2 - (_RADII - _RADII[0])


def leaf_radii(uniform: Float[Array, " n"]) -> Float[Array, " n"]:
    return jnp.interp(uniform, _MASS_BELOW / _MASS_BELOW[-1], _RADII)


def dead_leaves(key: PRNGKeyArray, size: int) -> Float[Array, "size size 3"]:
    """Uniformly coloured and placed discs, laid from the top down until the canvas is covered."""
    leaves = jax.random.uniform(key, (_MAX_LEAVES, 6))
    colours = jnp.pad(leaves[:, 3:], ((0, 1), (0, 0)))
    discs = jnp.column_stack([leaves[:, :2], leaf_radii(leaves[:, 2])])
    side = size * _SUPERSAMPLING
    centres = (jnp.arange(side) + 0.5) / side

    def lay(state: tuple[Array, Int[Array, "side side"]]) -> tuple[Array, Array]:
        start, top = state

        def lay_one(index: Array, top: Array) -> Array:
            y, x, radius = discs[start + index]
            inside = (centres[:, None] - y) ** 2 + (centres[None] - x) ** 2 <= radius**2
            return jnp.where(inside, jnp.minimum(top, start + index), top)

        return start + _LEAVES_PER_PASS, jax.lax.fori_loop(0, _LEAVES_PER_PASS, lay_one, top)

    def is_bare(state: tuple[Array, Array]) -> Array:
        return (state[0] < _MAX_LEAVES) & (state[1].max() == _MAX_LEAVES)

    bare = jnp.full((side, side), _MAX_LEAVES, jnp.int32)
    _, top = jax.lax.while_loop(is_bare, lay, (jnp.int32(0), bare))
    return colours[top].reshape(size, _SUPERSAMPLING, size, _SUPERSAMPLING, 3).mean(axis=(1, 3))
