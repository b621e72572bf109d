"""Each pixel's differences from its neighbours, divided by their local scale.

A plain network spends thousands of steps learning to ignore contrast. These features give it that.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from eld_jax.nn.layers import Features

_NEIGHBOURS = [(i, j) for i in range(3) for j in range(3) if (i, j) != (1, 1)]
PER_CHANNEL = len(_NEIGHBOURS) + 2


class Contrast(NamedTuple):
    """`scale` is the mean squared difference, and `shape` the differences over its root."""

    shape: Float[Array, "n h w c 8"]
    scale: Features

    def features(self, level: Features) -> Float[Array, "n h w 10*c"]:
        """With `level`, the pixels' own values at about unit size."""
        others = [(jnp.log(self.scale)[..., None] + 6) / 4, level[..., None]]
        return jnp.concatenate([self.shape, *others], -1).reshape(*level.shape[:-1], -1)


def differences(y: Features) -> Float[Array, "n h w c 8"]:
    _, h, w, _ = y.shape
    padded = jnp.pad(y, ((0, 0), (1, 1), (1, 1), (0, 0)), mode="reflect")
    return jnp.stack([padded[:, i : i + h, j : j + w] - y for i, j in _NEIGHBOURS], axis=-1)


def local_contrast(y: Features, floor: ArrayLike) -> Contrast:
    """A variance under `floor` counts as flat."""
    steps = differences(y)
    scale = jnp.mean(steps**2, axis=-1) + floor
    return Contrast(steps * jax.lax.rsqrt(scale)[..., None], scale)
