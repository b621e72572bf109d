"""Dual score matching (Guth, Kadkhodaie and Simoncelli, 2025).

A scalar network `U(y, t)` learns `-log p(y)` of images with Gaussian noise of variance `t`. Its
gradient in `y` is trained to denoise. Its derivative in `t` is trained too, which ties the noise
levels together and so gives separate modes their right weights.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray

from eld_jax.errors import InputError
from eld_jax.models.base import (
    DataSummary,
    DensityModel,
    Draws,
    Energies,
    EnergyFunction,
    Images,
    LossTerms,
    ModelConfig,
)
from eld_jax.nn import unet
from eld_jax.nn.layers import FLOAT32, Arithmetic, Statistic
from eld_jax.nn.small import SmallNetwork

MIN_NOISE, MAX_NOISE = 1e-9, 1e3

Network = SmallNetwork | unet.UNet
NoisyEnergy = Callable[[Float[Array, "n *shape"], Float[Array, " n"]], Float[Array, " n"]]


def noise_variance(quantiles: Float[Array, " n"]) -> Float[Array, " n"]:
    """Training's noise variances are log-uniform."""
    return jnp.exp(math.log(MIN_NOISE) + quantiles * math.log(MAX_NOISE / MIN_NOISE))


def score_errors(
    energy: NoisyEnergy,
    x: Float[Array, "n *shape"],
    t: Float[Array, " n"],
    z: Float[Array, "n *shape"],
) -> tuple[Float[Array, " n"], Float[Array, " n"]]:
    """Each example's squared error in the space score and in the time score, for noise `z`."""
    pixel_axes = tuple(range(1, x.ndim))
    deviation = jnp.expand_dims(jnp.sqrt(t), pixel_axes)
    grad_y, grad_t = jax.grad(lambda y, t: energy(y, t).sum(), (0, 1))(x + deviation * z, t)
    space = jnp.mean((z - deviation * grad_y) ** 2, axis=pixel_axes)
    time = ((1 - jnp.mean(z**2, axis=pixel_axes)) / 2 - t * grad_t / x[0].size) ** 2
    return space, time


def normalising_offsets(
    energy: NoisyEnergy, x: Float[Array, "n *shape"], key: PRNGKeyArray
) -> Float[Array, " n"]:
    """Estimates of the constant that `energy` lacks, from where the noisy data are Gaussian.

    The mean energy there is `d/2 log(2 pi e t)`. Using the noise's actual squared norm for its
    expected one keeps that mean and removes nearly all of the estimate's variance.
    """
    z = jax.random.normal(key, x.shape)
    squared_norm = jnp.sum(z.reshape(len(z), -1) ** 2, axis=1)
    gaussian = (x[0].size * math.log(2 * math.pi * MAX_NOISE) + squared_norm) / 2
    return gaussian - energy(x + math.sqrt(MAX_NOISE) * z, jnp.full(len(x), MAX_NOISE))


class DualScoreModel(DensityModel):
    def __init__(self, network: Network):
        self.network = network
        self.constant = Statistic(jnp.float32(0))

    def noisy_energy(
        self, y: Images, t: Float[Array, " n"], arithmetic: Arithmetic = FLOAT32
    ) -> Float[Array, " n"]:
        """`U(y, t)`, without the constant."""
        conditioning: Any = self.network.condition(t)
        return self.network(y, conditioning, arithmetic)

    def loss(self, images: Images, draws: Draws, arithmetic: Arithmetic) -> LossTerms:
        z = jax.vmap(partial(jax.random.normal, shape=images.shape[1:]))(draws.keys)
        energy = partial(self.noisy_energy, arithmetic=arithmetic)
        space, time = score_errors(energy, images, noise_variance(draws.quantiles), z)
        return {"space": space, "time": time}

    def denoising_errors(
        self, terms: LossTerms, quantiles: Float[Array, " n"]
    ) -> tuple[Float[Array, " n"], Float[Array, " n"]]:
        variance = noise_variance(quantiles)
        return variance, variance * terms["space"]

    def normalise(self, batches: Iterable[Images], key: PRNGKeyArray) -> None:
        offsets = [
            np.asarray(_offsets(self, batch, jax.random.fold_in(key, index)))
            for index, batch in enumerate(batches)
        ]
        self.constant[...] = jnp.float32(np.concatenate(offsets).mean(dtype=np.float64))

    def energy(self, images: Images, arithmetic: Arithmetic) -> Energies:
        return self.energy_function(arithmetic)(images)

    def energy_function(self, arithmetic: Arithmetic, blur: float = 0.0) -> EnergyFunction:
        # At a fixed t the conditioning is constant, so it is computed here, once.
        conditioning = _condition(self.network, blur)
        function = partial(_conditioned_energy, arithmetic=arithmetic)
        return jax.tree_util.Partial(function, self.network, conditioning, self.constant[...])


@jax.jit
def _offsets(model: DualScoreModel, images: Images, key: PRNGKeyArray) -> Float[Array, " n"]:
    return normalising_offsets(model.noisy_energy, images, key)


@jax.jit
def _condition(network: Network, t: float) -> Any:
    return network.condition(jnp.full(1, t, jnp.float32))


def _conditioned_energy(
    network: Network,
    conditioning: Any,
    constant: Float[Array, ""],
    images: Images,
    arithmetic: Arithmetic,
) -> Float[Array, " n"]:
    return network(images, conditioning, arithmetic) + constant


@dataclass(frozen=True)
class SmallConfig(ModelConfig):
    """The small network.

    Attributes:
        widths: Channels at each scale, finest first.
        depth: 3x3 layers after each halving.
        variance_floor: Local variance under this counts as flat.
    """

    widths: tuple[int, ...] = (16, 32)
    depth: int = 2
    variance_floor: float = 1e-8
    training_precision = "bfloat16"

    def __post_init__(self) -> None:
        if min(self.widths, default=0) < 1 or self.depth < 0 or not self.variance_floor > 0:
            raise InputError(f"{self} needs positive widths, depth and floor")

    @property
    def size_multiple(self) -> int:
        return 2 ** (len(self.widths) - 1)

    def build(self, data: DataSummary, rngs: nnx.Rngs) -> DualScoreModel:
        network = SmallNetwork(
            data.image_shape[-1],
            widths=self.widths,
            depth=self.depth,
            variance_floor=self.variance_floor,
            pixel_mean=data.mean,
            pixel_variance=max(data.variance, self.variance_floor),
            rngs=rngs,
        )
        return DualScoreModel(network)


@dataclass(frozen=True)
class UNetConfig(ModelConfig):
    """The published network. `width` is its channels at the finest scale."""

    width: int = 64
    training_precision = "tensorfloat32"

    def __post_init__(self) -> None:
        if self.width < 1:
            raise InputError(f"{self} needs a positive width")

    @property
    def size_multiple(self) -> int:
        return 2**unet.HALVINGS

    def build(self, data: DataSummary, rngs: nnx.Rngs) -> DualScoreModel:
        return DualScoreModel(unet.UNet(data.image_shape[-1], width=self.width, rngs=rngs))
