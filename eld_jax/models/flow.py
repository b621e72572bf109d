"""A coupling flow, scored by its bound over the dequantisation noise and its own noise channels."""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from eld_jax.errors import InputError
from eld_jax.models import bounds
from eld_jax.models.base import DataSummary, DensityModel, Draws, Energies, Images, LossTerms
from eld_jax.nn.coupling import CouplingFlow, logistic_log_density
from eld_jax.nn.layers import Arithmetic

_EDGE = 1e-6


@dataclass(frozen=True)
class FlowConfig(bounds.StochasticConfig):
    """A `budget` over 1 gives the importance-weighted bound, which is tighter.

    Attributes:
        levels: How often the image is halved.
        couplings: How many each unit of a level has.
        noise_channels: How many join between units.
        width: Of each coupling's network, which has `depth` 3x3 layers.
    """

    budget: int = 1
    levels: int = 3
    couplings: tuple[int, ...] = (3, 2)
    noise_channels: int = 1
    width: int = 24
    depth: int = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        counts = self.levels, self.noise_channels, self.depth
        if min(counts) < 0 or min(self.couplings, default=0) < 1 or self.width < 1:
            raise InputError(f"{self} needs positive couplings and width, and no negative count")

    @property
    def size_multiple(self) -> int:
        return 2**self.levels

    def build(self, data: DataSummary, rngs: nnx.Rngs) -> "FlowModel":
        network = CouplingFlow(
            data.image_shape[-1],
            levels=self.levels,
            couplings=self.couplings,
            noise_channels=self.noise_channels,
            width=self.width,
            depth=self.depth,
            rngs=rngs,
        )
        return FlowModel(self, network)


class FlowModel(DensityModel):
    def __init__(self, config: FlowConfig, network: CouplingFlow):
        self.config, self.network = config, network

    def draw_size(self, image_shape: tuple[int, ...]) -> int:
        """How many uniform numbers one draw takes."""
        return sum(map(math.prod, (image_shape, *self.network.noise_shapes(*image_shape[:2]))))

    def log_weight(
        self, images: Images, uniform: Float[Array, "#n draw"], arithmetic: Arithmetic
    ) -> Energies:
        """The log of an unbiased estimate of the density, averaged over each pixel's level."""
        n, shapes = (
            images.shape[0],
            [images.shape[1:], *self.network.noise_shapes(*images.shape[1:3])],
        )
        parts = jnp.split(uniform, np.cumsum([math.prod(shape) for shape in shapes[:-1]]), axis=1)
        jitter, *others = (
            jnp.broadcast_to(part.reshape(part.shape[0], *shape), (n, *shape))
            for part, shape in zip(parts, shapes, strict=True)
        )
        noises = [jax.scipy.special.logit(each.clip(_EDGE, 1 - _EDGE)) for each in others]
        latents, log_det = self.network(2 * (images + (jitter - 0.5) / 255) - 1, noises, arithmetic)
        joint = sum(
            map(logistic_log_density, latents), log_det + bounds.dimensions(images) * math.log(2)
        )
        return joint - sum(map(logistic_log_density, noises))

    def energy(self, images: Images, arithmetic: Arithmetic) -> Energies:
        shape = self.config.budget, 1, self.draw_size(images.shape[1:])
        uniform = self.config.generator().uniform(size=shape).astype(np.float32)
        if self.config.budget == 1:
            return -self.log_weight(images, jnp.asarray(uniform[0]), arithmetic)
        weights = bounds.each_draw(lambda draw: self.log_weight(images, draw, arithmetic), uniform)
        return math.log(self.config.budget) - jax.nn.logsumexp(weights, axis=0)

    def loss(self, images: Images, draws: Draws, arithmetic: Arithmetic) -> LossTerms:
        size = self.draw_size(images.shape[1:])
        uniform = jax.vmap(lambda key: jax.random.uniform(key, (size,)))(draws.keys)
        nats = bounds.dimensions(images) * math.log(255) - self.log_weight(
            images, uniform, arithmetic
        )
        return bounds.in_bits_per_dim({"bound": nats}, images)
