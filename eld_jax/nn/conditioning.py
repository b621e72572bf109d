"""How a network is told its noise level."""

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from eld_jax.nn.layers import Conv, silu

Embedding = Float[Array, "#n e"]

_FREQUENCIES = np.geomspace(1, 32, 8, dtype=np.float32)[None]


class TimeEmbedding(nnx.Module):
    """Of a time from 0 to 1. It is always float32."""

    def __init__(self, size: int, rngs: nnx.Rngs):
        self.first = Conv(1, 2 * _FREQUENCIES.size, size, rngs, 1.5)
        self.second = Conv(1, size, size, rngs, 1.5)

    def __call__(self, time: Float[Array, "#n"]) -> Embedding:
        angles = time[:, None] * _FREQUENCIES
        waves = jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], axis=-1)
        return silu(self.second(silu(self.first(waves))))


class Modulation(nnx.Module):
    """A gain and an offset for each channel, which start as no change."""

    def __init__(self, size: int, channels: int, rngs: nnx.Rngs):
        self.linear = Conv(1, size, 2 * channels, rngs, 0)

    def __call__(self, x: Float[Array, "n *space c"], embedding: Embedding) -> Array:
        both = jnp.expand_dims(self.linear(embedding), tuple(range(1, x.ndim - 1)))
        gain, offset = jnp.split(both.astype(x.dtype), 2, axis=-1)
        return x * (1 + gain) + offset
