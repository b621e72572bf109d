"""Shapes of every size, each hiding those below: sharp edges at all scales."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from eld_jax.synthetic.noise import power_law

_MAX_LEAVES = 5000
_LEAVES_PER_PASS = 100
_SUPERSAMPLING = 2
_TEXTURES, _TEXTURE_CONTRAST = 8, 0.12

# Radii, as shares of the side, have a density proportional to r^-3 - 1.
_RADII = np.geomspace(0.03, 1, 512)
_MASS_BELOW = (_RADII[0] ** -2 - _RADII**-2) / 2 - (_RADII - _RADII[0])

# Whether a point lies in the shape of radius one.
Shape = Callable[[Array, Array], Array]
DISC: Shape = lambda u, v: u**2 + v**2 <= 1  # noqa: E731
SQUARE: Shape = lambda u, v: jnp.maximum(abs(u), abs(v)) <= 1  # noqa: E731
MIXED: tuple[Shape, ...] = (
    DISC,
    SQUARE,
    lambda u, v: DISC(u / 1.4, v * 1.4),
    lambda u, v: SQUARE(u / 1.4, v * 1.4),
    lambda u, v: jnp.maximum(0.866 * abs(u) + v / 2, -v) <= 0.75,  # A triangle.
    lambda u, v: jnp.maximum(0.866 * abs(u) + abs(v) / 2, abs(v)) <= 1,  # A hexagon.
)


def leaf_radii(uniform: Float[Array, " n"]) -> Float[Array, " n"]:
    return jnp.interp(uniform, _MASS_BELOW / _MASS_BELOW[-1], _RADII)


def dead_leaves(
    key: PRNGKeyArray,
    size: int,
    *,
    shapes: Sequence[Shape] = (DISC,),
    turned: bool = False,
    textured: bool = False,
) -> Float[Array, "size size 3"]:
    """Uniformly coloured and placed shapes, laid from the top down until the canvas is covered."""
    leaves = jax.random.uniform(key, (_MAX_LEAVES, 8))
    angles = 2 * jnp.pi * turned * leaves[:, 6]
    turns = (
        jnp.stack([jnp.cos(angles), jnp.sin(angles)], axis=1) / leaf_radii(leaves[:, 2])[:, None]
    )
    kinds = (leaves[:, 7] * len(shapes)).astype(int)
    side = size * _SUPERSAMPLING
    top = _top_leaves(jnp.column_stack([leaves[:, :2], turns]), kinds, shapes, side)
    canvas = jnp.pad(leaves[:, 3:6], ((0, 1), (0, 0)))[top]
    if textured:
        canvas = (canvas + _TEXTURE_CONTRAST * _textures(jax.random.fold_in(key, 1), top)).clip(
            0, 1
        )
    return canvas.reshape(size, _SUPERSAMPLING, size, _SUPERSAMPLING, 3).mean(axis=(1, 3))


def _top_leaves(
    places: Float[Array, "n 4"], kinds: Int[Array, " n"], shapes: Sequence[Shape], side: int
) -> Int[Array, "side side"]:
    centres = (jnp.arange(side) + 0.5) / side

    def lay(state: tuple[Array, Int[Array, "side side"]]) -> tuple[Array, Array]:
        start, top = state

        def lay_one(index: Array, top: Array) -> Array:
            def covered(shape: Shape) -> Array:
                y, x, cos, sin = places[start + index]
                down, across = centres[:, None] - y, centres[None] - x
                inside = shape(cos * across + sin * down, cos * down - sin * across)
                return jnp.where(inside, jnp.minimum(top, start + index), top)

            return jax.lax.switch(kinds[start + index], [lambda s=s: covered(s) for s in shapes])

        return start + _LEAVES_PER_PASS, jax.lax.fori_loop(0, _LEAVES_PER_PASS, lay_one, top)

    def is_bare(state: tuple[Array, Array]) -> Array:
        return (state[0] < _MAX_LEAVES) & (state[1].max() == _MAX_LEAVES)

    bare = jnp.full((side, side), _MAX_LEAVES, jnp.int32)
    return jax.lax.while_loop(is_bare, lay, (jnp.int32(0), bare))[1]


def _textures(key: PRNGKeyArray, top: Int[Array, "side side"]) -> Float[Array, "side side 1"]:
    """Each leaf shows its own part of one of a few fields of noise, from fine to coarse."""
    side = len(top)
    white = jax.random.normal(key, (_TEXTURES, side, side))
    fields = jax.vmap(power_law)(white[..., None], jnp.linspace(0.5, 1.5, _TEXTURES))
    rows, columns = jnp.indices(top.shape)
    return fields[top % _TEXTURES, (rows + 7 * top) % side, (columns + 13 * top) % side]
