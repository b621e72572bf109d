"""A small energy network that trains on a CPU.

It sees local contrast, and predicts a correction to a simple energy that is already right at very
high noise.
"""

from itertools import pairwise
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from eld_jax.nn.contrast import PER_CHANNEL, local_contrast
from eld_jax.nn.layers import (
    EXACT,
    FLOAT32,
    Arithmetic,
    Features,
    Statistic,
    convolve,
    depth_to_space,
    per_channel,
    project,
    random_kernel,
    silu,
    space_to_depth,
    zero_linear,
)

_FREQUENCIES = 8
_EMBEDDING = 32


class SmallConditioning(NamedTuple):
    """Everything that depends on the noise variance alone."""

    t: Float[Array, " n"]
    gains: list[Float[Array, "n _"]]
    offset: Float[Array, "n 1"]


class _Layer(nnx.Module):
    def __init__(self, size: int, inputs: int, outputs: int, rngs: nnx.Rngs):
        self.kernel = random_kernel(size * size * inputs, outputs, rngs, 1.5)
        self.bias = nnx.Param(jnp.zeros(outputs))
        self.gain = zero_linear(_EMBEDDING, outputs, rngs)

    def __call__(
        self, x: Features, gain: Float[Array, "n _"], arithmetic: Arithmetic
    ) -> Float[Array, "n h w _"]:
        scaled = convolve(x, self.kernel[...], arithmetic) * per_channel(gain)
        return silu(scaled + per_channel(self.bias[...])).astype(x.dtype)


class SmallNetwork(nnx.Module):
    """`U(y, t)` as a sum of local terms. Each scale after the first halves the resolution."""

    def __init__(
        self,
        channels: int,
        *,
        widths: tuple[int, ...],
        depth: int,
        variance_floor: float,
        pixel_mean: float,
        pixel_variance: float,
        rngs: nnx.Rngs,
    ):
        self.depth = depth
        self.variance_floor = variance_floor
        self.pixel_mean = Statistic(jnp.float32(pixel_mean))
        self.pixel_variance = Statistic(jnp.float32(pixel_variance))
        self.embed = nnx.Linear(2 * _FREQUENCIES + 1, _EMBEDDING, precision=EXACT, rngs=rngs)
        self.offset = zero_linear(_EMBEDDING, 1, rngs)

        # Layers are listed in the order in which `_trunk` applies them.
        steps = list(pairwise(widths))
        layers = [_Layer(1, PER_CHANNEL * channels, widths[0], rngs)]
        layers.append(_Layer(3, widths[0], widths[0], rngs))
        for fine, coarse in steps:
            layers.append(_Layer(1, 4 * fine, coarse, rngs))
            layers += [_Layer(3, coarse, coarse, rngs) for _ in range(depth)]
        for fine, coarse in reversed(steps):
            layers += [_Layer(1, coarse, 4 * fine, rngs), _Layer(3, fine, fine, rngs)]
        self.layers = nnx.List(layers)
        self.halvings = len(steps)
        self.head = nnx.Param(jnp.zeros((widths[0], PER_CHANNEL * channels)))

    def condition(self, t: Float[Array, " n"]) -> SmallConditioning:
        r = jnp.log(t + self.variance_floor)[:, None] / 4
        angles = r * jnp.geomspace(0.25, 2, _FREQUENCIES)[None]
        waves = jnp.concatenate([jnp.sin(angles), jnp.cos(angles), r / 2], axis=-1)
        embedding = jax.nn.silu(self.embed(waves))
        gains = [1 + layer.gain(embedding) for layer in self.layers]
        return SmallConditioning(t, gains, self.offset(embedding))

    def __call__(
        self, y: Features, conditioning: SmallConditioning, arithmetic: Arithmetic = FLOAT32
    ) -> Float[Array, " n"]:
        """Only the trunk runs in `arithmetic`; the features and the sum are float32."""
        n, h, w, channels = y.shape
        t = conditioning.t.reshape(-1, 1, 1, 1)
        contrast = local_contrast(y, self.variance_floor + t)
        variance = t + self.pixel_variance[...]
        level = (y - self.pixel_mean[...]) * jax.lax.rsqrt(variance)

        hidden = self._trunk(contrast.features(level), conditioning.gains, arithmetic)
        out = project(hidden, self.head[...], arithmetic).astype(jnp.float32)
        out = out.reshape(n, h, w, channels, -1)

        local = (
            (0.5 + out[..., 0]) * jnp.log(contrast.scale) / 2
            + 0.2 * (out[..., 1] + jnp.sum(out[..., 2:] * contrast.shape, axis=-1))
            + per_channel(conditioning.offset)
        )
        gaussian = (level**2 + jnp.log(variance)) / 2
        signal_share = self.pixel_variance[...] / variance
        return jnp.sum(signal_share * local + (1 - signal_share) * gaussian, axis=(1, 2, 3))

    def _trunk(
        self, x: Features, gains: list[Float[Array, "n _"]], arithmetic: Arithmetic
    ) -> Float[Array, "n h w _"]:
        remaining = zip(self.layers, gains, strict=True)

        def next_layer(x: Array) -> Array:
            layer, gain = next(remaining)
            return layer(x, gain, arithmetic)

        x = next_layer(next_layer(x.astype(arithmetic.dtype)))
        skips = []
        for _ in range(self.halvings):
            skips.append(x)
            x = next_layer(space_to_depth(x))
            for _ in range(self.depth):
                x = next_layer(x)
        for skip in reversed(skips):
            x = next_layer(skip + depth_to_space(next_layer(x)))
        return x
