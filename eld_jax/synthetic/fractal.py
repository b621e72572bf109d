"""Attractors of random iterated function systems, white on black, in the manner of FractalDB."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

_MAX_MAPS = 8
_WALKERS, _STEPS, _SETTLING_STEPS = 256, 96, 24
_SUPERSAMPLING = 4


def fractal(key: PRNGKeyArray, size: int) -> Float[Array, "size size 3"]:
    """The chaos game on 2 to 8 affine maps of the complex plane, `z -> a z + b conj(z) + c`."""
    map_key, walk_key = jax.random.split(key)
    draws = jax.random.uniform(map_key, (7, _MAX_MAPS))
    count = 2 + (draws[6, 0] * (_MAX_MAPS - 1)).astype(int)
    # The singular values are |a| + |b| and ||a| - |b||, so every map contracts.
    major = 0.4 + 0.5 * draws[0]
    a = major * draws[1] * jnp.exp(2j * jnp.pi * draws[2])
    b = major * (1 - draws[1]) * jnp.exp(2j * jnp.pi * draws[3])
    c = draws[4] + 1j * draws[5]
    area = jnp.abs(jnp.abs(a) ** 2 - jnp.abs(b) ** 2) + 0.01
    weights = jnp.where(jnp.arange(_MAX_MAPS) < count, area, 0)
    choices = jax.random.choice(walk_key, _MAX_MAPS, (_STEPS, _WALKERS), p=weights / weights.sum())

    def step(z: Array, chosen: Array) -> tuple[Array, Array]:
        z = a[chosen] * z + b[chosen] * z.conj() + c[chosen]
        return z, z

    points = jax.lax.scan(step, jnp.zeros(_WALKERS, c.dtype), choices)[1][_SETTLING_STEPS:].ravel()
    side = size * _SUPERSAMPLING

    def to_pixels(values: Array) -> Array:
        share = (values - values.min()) / (jnp.ptp(values) + 1e-9)
        return ((0.05 + 0.9 * share) * side).astype(int)

    canvas = jnp.zeros((side, side)).at[to_pixels(points.imag), to_pixels(points.real)].set(1)
    gray = canvas.reshape(size, _SUPERSAMPLING, size, _SUPERSAMPLING).mean(axis=(1, 3))
    return jnp.repeat(gray[..., None], 3, axis=-1)
