"""The energy network of Guth, Kadkhodaie and Simoncelli (2025): `U = <y, UNet(y, t)> / 2`."""

import math
from collections.abc import Iterator
from typing import Literal

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from eld_jax.nn.layers import (
    EXACT,
    FLOAT32,
    Arithmetic,
    Features,
    convolve,
    depth_to_space,
    per_channel,
    project,
    space_to_depth,
)

HALVINGS = 3
_FREQUENCIES = 32
_EMBEDDING = 256
_EPSILON = 1e-5

Gains = list[Float[Array, "n _"]]


def _uniform(fan_in: int) -> nnx.Initializer:
    """PyTorch's default. The output must start tiny, as larger starts diverge at high noise."""

    def init(key: Array, shape: tuple[int, ...], dtype: DTypeLike = jnp.float32) -> Array:
        return jax.random.uniform(key, shape, dtype, -(fan_in**-0.5), fan_in**-0.5)

    return init


def _linear(inputs: int, outputs: int, rngs: nnx.Rngs) -> nnx.Linear:
    init = _uniform(inputs)
    return nnx.Linear(inputs, outputs, kernel_init=init, bias_init=init, precision=EXACT, rngs=rngs)


class Layer(nnx.Module):
    """Convolution, norm and GELU. `down` and `up` are 2x2 convolutions of stride 2."""

    def __init__(
        self, kind: Literal["same", "down", "up"], inputs: int, outputs: int, rngs: nnx.Rngs
    ):
        self.kind = kind
        shape = {
            "same": (9 * inputs, outputs),
            "down": (4 * inputs, outputs),
            "up": (inputs, 4 * outputs),
        }[kind]
        # PyTorch counts a transposed convolution's fan-in along its outputs.
        fan_in = shape[1] if kind == "up" else shape[0]
        self.kernel = nnx.Param(_uniform(fan_in)(rngs.params(), shape))
        self.scale = nnx.Param(jnp.ones(outputs))
        self.gain = _linear(_EMBEDDING, outputs, rngs)

    def __call__(
        self, x: Features, gain: Float[Array, "n _"], arithmetic: Arithmetic
    ) -> Float[Array, "n _ _ _"]:
        if self.kind == "down":
            out = project(space_to_depth(x), self.kernel[...], arithmetic)
        elif self.kind == "up":
            out = depth_to_space(project(x, self.kernel[...], arithmetic))
        else:
            out = convolve(x, self.kernel[...], arithmetic)
        out = out.astype(jnp.float32)
        out -= out.mean(axis=(1, 2), keepdims=True)
        variance = jnp.mean(out**2, axis=(1, 2), keepdims=True)
        balance = jnp.sqrt(variance.mean(axis=-1, keepdims=True) / (variance + _EPSILON) + _EPSILON)
        out *= balance * per_channel(gain)
        # GELU. `jax.nn.gelu` goes through erfc, which takes twice as long.
        return (out * (0.5 + 0.5 * jax.lax.erf(out * 0.5**0.5))).astype(arithmetic.dtype)


def _block(
    inputs: int, width: int, rngs: nnx.Rngs, *, down: bool = False, up: bool = False
) -> list[Layer]:
    return [
        Layer("down" if down else "same", inputs, width, rngs),
        Layer("same", width, width, rngs),
        Layer("up", width, width // 2, rngs) if up else Layer("same", width, width, rngs),
    ]


class UNet(nnx.Module):
    """The published network. At width 64 on gray images it has 8,647,552 parameters."""

    def __init__(self, channels: int, *, width: int, rngs: nnx.Rngs):
        self.embed_in = _linear(2 * _FREQUENCIES, _EMBEDDING, rngs)
        self.embed_out = _linear(_EMBEDDING, _EMBEDDING, rngs)
        # Layers are listed in the order in which they apply, three to a block.
        self.layers = nnx.List(
            [
                *_block(channels, width, rngs),
                *_block(width, 2 * width, rngs, down=True),
                *_block(2 * width, 4 * width, rngs, down=True),
                *_block(4 * width, 8 * width, rngs, down=True, up=True),
                *_block(8 * width, 4 * width, rngs, up=True),
                *_block(4 * width, 2 * width, rngs, up=True),
                Layer("same", 2 * width, width, rngs),
                Layer("same", width, width, rngs),
            ]
        )
        self.head = nnx.Param(_uniform(9 * width)(rngs.params(), (9 * width, channels)))

    def condition(self, t: Float[Array, " n"]) -> Gains:
        """Each layer's gain per channel: all that depends on the noise variance alone."""
        angles = t[:, None] * jnp.exp(-jnp.linspace(0, math.log(100), _FREQUENCIES))[None]
        waves = jnp.concatenate([jnp.cos(angles), jnp.sin(angles)], axis=-1)
        embedding = jax.nn.silu(self.embed_out(jax.nn.silu(self.embed_in(waves))))
        return [layer.scale[...][None] * (1 + layer.gain(embedding)) for layer in self.layers]

    def __call__(
        self, y: Features, conditioning: Gains, arithmetic: Arithmetic = FLOAT32
    ) -> Float[Array, " n"]:
        """The first convolution, the norms and the sum are float32 in any `arithmetic`."""
        remaining: Iterator[tuple[Layer, Array]] = zip(self.layers, conditioning, strict=True)

        def next_layers(x: Array, count: int) -> Array:
            for _ in range(count):
                layer, gain = next(remaining)
                x = layer(x, gain, arithmetic)
            return x

        x = y  # Rounding the pixels would be noise to the first layer, and it is cheap.
        skips = []
        for _ in range(HALVINGS):
            x = next_layers(x, 3)
            skips.append(x)
        x = next_layers(x, 3)
        for count in (3, 3, 2):
            x = next_layers(jnp.concatenate([x, skips.pop()], axis=-1), count)
        field = convolve(x, self.head[...], arithmetic).astype(jnp.float32)
        return jnp.sum(y * field, axis=(1, 2, 3)) / 2
