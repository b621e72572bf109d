"""A multi-scale coupling flow, with two ideas of DenseFlow (Grcić, Grubišić and Šegvić, 2021).

Each coupling's network is densely connected, and noise channels join between units. At each scale
a Haar step splits off the details, which are made independent given the coarser image.
"""

import math
from collections.abc import Iterator
from itertools import pairwise

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from eld_jax.nn.contrast import PER_CHANNEL, differences, local_contrast
from eld_jax.nn.layers import (
    EXACT,
    FLOAT32,
    Arithmetic,
    Conv,
    Features,
    depth_to_space,
    project,
    silu,
    space_to_depth,
)

LogDet = Float[Array, " n"]

_HAAR = np.array([[1, 1, 1, 1], [1, -1, 1, -1], [1, 1, -1, -1], [1, -1, -1, 1]], np.float32)
# Details of photographs in [-1, 1] are about this much smaller than the base distribution.
_DETAIL_GAIN = 32
_MAX_LOG_SCALE = 6
_FLAT = 1e-6


def logistic_log_density(z: Float[Array, "n *shape"]) -> Float[Array, " n"]:
    return -(jnp.abs(z) + 2 * jnp.log1p(jnp.exp(-jnp.abs(z)))).sum(axis=tuple(range(1, z.ndim)))


class _DenseNetwork(nnx.Module):
    """Every layer sees the output of all before it."""

    def __init__(self, inputs: int, outputs: int, width: int, depth: int, rngs: nnx.Rngs):
        growth = max(1, 2 * width // 3)
        self.stem = Conv(1, inputs, width, rngs, 1.5)
        self.layers = nnx.List(
            [Conv(3, width + i * growth, growth, rngs, 1.5) for i in range(depth)]
        )
        self.head = Conv(1, width + depth * growth, outputs, rngs, 0)

    def __call__(self, x: Features, arithmetic: Arithmetic) -> Features:
        x = silu(self.stem(x, arithmetic))
        for layer in self.layers:
            x = jnp.concatenate([x, silu(layer(x, arithmetic))], axis=-1)
        return self.head(x)


class _Coupling(nnx.Module):
    """Shifts and scales the channels from `start` to `stop`, given the others and the context."""

    def __init__(
        self,
        span: tuple[int, int],
        channels: int,
        context: int,
        shape: tuple[int, int],
        rngs: nnx.Rngs,
    ):
        self.start, self.stop = span
        changed = self.stop - self.start
        inputs = context + 2 * (channels - changed)
        self.network = _DenseNetwork(inputs, 2 * changed, *shape, rngs)

    def __call__(
        self, x: Features, context: Features, arithmetic: Arithmetic, *, inverse: bool = False
    ) -> tuple[Features, LogDet]:
        before, own, after = jnp.split(x, [self.start, self.stop], axis=-1)
        others = jnp.concatenate([before, after], axis=-1)
        size = jnp.log(others**2 + 0.01) / 2
        # Signed and compressed: about `others` near zero, and its logarithm far from it.
        value = others / jnp.sqrt(others**2 + 1) * (1 + jnp.log1p(others**2) / 4)
        out = self.network(jnp.concatenate([context, value, size / 2], axis=-1), arithmetic)
        shift, raw = jnp.split(out, 2, axis=-1)
        log_scale = _MAX_LOG_SCALE * jnp.tanh(raw / _MAX_LOG_SCALE)
        own = (own + shift) * jnp.exp(log_scale) if inverse else own * jnp.exp(-log_scale) - shift
        return jnp.concatenate([before, own, after], axis=-1), -log_scale.sum(axis=(1, 2, 3))


class _Unit(nnx.Module):
    """A 1x1 mixing of determinant one, then couplings that change each channel once, last first."""

    def __init__(
        self, channels: int, context: int, couplings: int, shape: tuple[int, int], rngs: nnx.Rngs
    ):
        # Flat, so that no optimiser takes it for a layer's matrix.
        self.mixing = nnx.Param(jnp.zeros(channels * channels))
        parts = min(couplings, channels)
        spans = list(pairwise(channels * i // parts for i in range(parts + 1)))
        self.couplings = nnx.List(
            [_Coupling(span, channels, context, shape, rngs) for span in reversed(spans)]
        )

    def _matrix(self) -> Float[Array, "c c"]:
        eye = jnp.eye(math.isqrt(self.mixing.size))
        both = self.mixing[...].reshape(eye.shape)
        return jnp.matmul(eye + jnp.tril(both, -1), eye + jnp.triu(both, 1), precision=EXACT)

    def __call__(
        self, x: Features, context: Features, arithmetic: Arithmetic
    ) -> tuple[Features, LogDet]:
        x, total = project(x, self._matrix(), FLOAT32), jnp.zeros(x.shape[0])
        for coupling in self.couplings:
            x, log_det = coupling(x, context, arithmetic)
            total += log_det
        return x, total

    def inverse(self, x: Features, context: Features) -> Features:
        for coupling in reversed(self.couplings):
            x, _ = coupling(x, context, FLOAT32, inverse=True)
        return project(x, jnp.linalg.inv(self._matrix()), FLOAT32)


class _Stage(nnx.Module):
    """Units, with noise joining before each but the first. The next coupling scales that noise."""

    def __init__(
        self,
        channels: int,
        context: int,
        couplings: tuple[int, ...],
        noise: int,
        shape: tuple[int, int],
        rngs: nnx.Rngs,
    ):
        self.noise = noise
        self.units = nnx.List(
            [_Unit(channels + i * noise, context, n, shape, rngs) for i, n in enumerate(couplings)]
        )

    def __call__(
        self, x: Features, noise: Features, context: Features, arithmetic: Arithmetic
    ) -> tuple[Features, LogDet]:
        total = jnp.zeros(x.shape[0])
        for index, unit in enumerate(self.units):
            if index:
                joining = noise[..., (index - 1) * self.noise : index * self.noise]
                x = jnp.concatenate([x, joining], axis=-1)
            x, log_det = unit(x, context, arithmetic)
            total += log_det
        return x, total

    def inverse(self, z: Features, context: Features) -> Features:
        for index in reversed(range(len(self.units))):
            z = self.units[index].inverse(z, context)
            z = z[..., : z.shape[-1] - self.noise] if index else z
        return z


class CouplingFlow(nnx.Module):
    """A bijection from an image in [-1, 1] and its noise to logistic latents, finest first."""

    def __init__(
        self,
        channels: int,
        *,
        levels: int,
        couplings: tuple[int, ...],
        noise_channels: int,
        width: int,
        depth: int,
        rngs: nnx.Rngs,
    ):
        self.noise_channels = noise_channels * (len(couplings) - 1)
        rest = couplings, noise_channels, (width, depth), rngs
        self.slopes = nnx.List(
            [nnx.Param(jnp.zeros(8 * channels * 3 * channels)) for _ in range(levels)]
        )
        self.stages = nnx.List(
            [_Stage(3 * channels, PER_CHANNEL * channels, *rest) for _ in range(levels)]
        )
        self.last = _Stage(channels, 1, *rest)

    def noise_shapes(self, height: int, width: int) -> Iterator[tuple[int, int, int]]:
        levels = len(self.stages)
        for halvings in (*range(1, levels + 1), levels):
            yield height >> halvings, width >> halvings, self.noise_channels

    def __call__(
        self, x: Features, noises: list[Features], arithmetic: Arithmetic = FLOAT32
    ) -> tuple[list[Features], LogDet]:
        latents, total = [], jnp.zeros(x.shape[0])
        for level, stage in enumerate(self.stages):
            x, details = _split(x)
            expected, context = self._given(level, x)
            z, log_det = stage(
                _DETAIL_GAIN * (details - expected), noises[level], context, arithmetic
            )
            latents.append(z)
            total += log_det + math.prod(x.shape[1:]) * math.log(_DETAIL_GAIN**3 / 16)
        z, log_det = self.last(x, noises[-1], jnp.ones_like(x[..., :1]), arithmetic)
        return [*latents, z], total + log_det

    def inverse(self, latents: list[Features]) -> Features:
        """The image, without its noise."""
        x = self.last.inverse(latents[-1], jnp.ones_like(latents[-1][..., :1]))
        for level in reversed(range(len(self.stages))):
            expected, context = self._given(level, x)
            details = self.stages[level].inverse(latents[level], context) / _DETAIL_GAIN + expected
            x = _merge(x, details)
        return x

    def _given(self, level: int, coarse: Features) -> tuple[Features, Features]:
        """A linear guess at the details, and what the couplings see of the coarser image."""
        steps = differences(coarse).reshape(*coarse.shape[:-1], -1)
        slopes = self.slopes[level][...].reshape(steps.shape[-1], -1) / 8
        return project(steps, slopes, FLOAT32), local_contrast(coarse, _FLAT).features(2 * coarse)


def _split(x: Features) -> tuple[Features, Features]:
    """Each 2x2 block's mean and three differences. The determinant is 1/16 for each channel."""
    channels = x.shape[-1]
    both = project(space_to_depth(x), jnp.kron(_HAAR / 4, jnp.eye(channels)), FLOAT32)
    return both[..., :channels], both[..., channels:]


def _merge(coarse: Features, details: Features) -> Features:
    matrix = jnp.kron(_HAAR, jnp.eye(coarse.shape[-1]))
    return depth_to_space(project(jnp.concatenate([coarse, details], axis=-1), matrix, FLOAT32))
