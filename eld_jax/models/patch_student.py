"""A very small network regressed on another scorer's energies.

A Gaussian's energy is a sum of the logs of its variances. So the student takes the log of squared
filter responses in small patches, and learns from their averages what the teacher would say.
"""

import math
from dataclasses import dataclass
from functools import partial
from itertools import combinations, pairwise

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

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
from eld_jax.models.student_loss import student_loss
from eld_jax.nn.layers import FLOAT32, Arithmetic, Conv, Statistic, project

_FIRST_LOG_FLOOR = -11.0
_MAX_PATCH = 16


@dataclass(frozen=True)
class PatchStudentConfig(ModelConfig):
    """
    Attributes:
        widths: The number of filters, and then the width of each layer that is applied to a patch.
        depth: The hidden layers that read the averages over the patches.
        hidden: Their width.
        patch: The side of a patch, in pixels.
    """

    widths: tuple[int, ...] = (32, 32)
    depth: int = 2
    hidden: int = 64
    patch: int = 4
    needs_teacher = True
    is_light = True

    def __post_init__(self) -> None:
        if min(self.widths, default=0) < 1 or self.depth < 0 or self.hidden < 1:
            raise InputError(f"{self} needs positive widths and depth")
        if not 2 <= self.patch <= _MAX_PATCH:
            raise InputError(f"a patch has a side of 2 to {_MAX_PATCH} pixels, not {self.patch}")

    def build(self, data: DataSummary, rngs: nnx.Rngs) -> "PatchStudent":
        return PatchStudent(self, data, rngs)


class PatchStudent(DensityModel):
    """It learns the energy for each value, so it takes images of any size."""

    def __init__(self, config: PatchStudentConfig, data: DataSummary, rngs: nnx.Rngs):
        channels, dimensions = data.image_shape[-1], math.prod(data.image_shape)
        filters, *layers = config.widths
        self.patch = config.patch
        self.target_mean = Statistic(jnp.float32(data.target_mean / dimensions))
        self.target_deviation = Statistic(jnp.float32(data.target_deviation / dimensions))
        first = _differences(config.patch, channels, filters)
        self.filters = nnx.Param(first + 0.05 * jax.random.normal(rngs.params(), first.shape))
        self.log_floors = nnx.Param(jnp.full(filters, _FIRST_LOG_FLOOR))
        self.layers = nnx.List(
            [Conv(1, before, after, rngs) for before, after in pairwise(config.widths)]
        )
        self.brightness = nnx.Param(jnp.zeros((channels, config.widths[min(1, len(layers))])))
        pooled = sum(config.widths)
        sizes = [pooled, *[config.hidden] * config.depth]
        self.hidden = nnx.List([Conv(1, before, after, rngs) for before, after in pairwise(sizes)])
        self.head = Conv(1, sum(sizes), 1, rngs, 0)

    def _patches(self, images: Images) -> Float[Array, "n patches pixels c"]:
        side, (n, height, width, channels) = self.patch, images.shape
        rows, columns = -(-height // side), -(-width // side)
        margins = (0, 0), (0, rows * side - height), (0, columns * side - width), (0, 0)
        cut = jnp.pad(images, margins, mode="symmetric").reshape(n, rows, side, columns, side, -1)
        return cut.swapaxes(2, 3).reshape(n, rows * columns, side * side, channels)

    def energy(self, images: Images, arithmetic: Arithmetic, blur: float = 0.0) -> Energies:
        patches = self._patches(images)
        means = patches.mean(axis=2)
        centred = (patches - means[:, :, None]).reshape(*patches.shape[:2], -1)
        filters = self.filters[...]
        # Always float32: a flat patch and a nearly flat one differ by many dB.
        responses = project(centred, filters, FLOAT32)
        floors = jnp.exp(self.log_floors[...]) + blur * jnp.sum(filters**2, axis=0)
        x = jnp.log(responses**2 + floors[None, None]) / 3 + 2
        level = ((4 * means - 2)[..., None] * self.brightness[...][None, None]).sum(axis=2)
        stages = [x if self.layers else x + level]
        for index, layer in enumerate(self.layers):
            stages.append(x := jax.nn.relu(layer(x, arithmetic) + (0 if index else level)))
        read = [jnp.concatenate([each.astype(jnp.float32).mean(axis=1) for each in stages], 1)]
        for layer in self.hidden:
            read.append(jax.nn.silu(layer(read[-1])))
        standardised = self.head(jnp.concatenate(read, axis=1))[:, 0]
        per_value = self.target_mean[...] + self.target_deviation[...] * standardised
        return per_value * math.prod(images.shape[1:])

    def energy_function(self, arithmetic: Arithmetic, blur: float = 0.0) -> EnergyFunction:
        energy = partial(PatchStudent.energy, arithmetic=arithmetic, blur=blur)
        return jax.tree_util.Partial(energy, self)

    def loss(self, images: Images, draws: Draws, arithmetic: Arithmetic) -> LossTerms:
        assert draws.targets is not None
        deviation = self.target_deviation[...] * math.prod(images.shape[1:])
        error = (self.energy(images, arithmetic) - draws.targets) / deviation
        return student_loss(error)


def _differences(side: int, channels: int, count: int) -> Float[np.ndarray, "values count"]:
    """Filters that each take one pixel from another, the nearest pairs first."""
    places = np.indices((side, side)).reshape(2, -1).T
    pairs = sorted(
        combinations(range(side * side), 2),
        key=lambda pair: np.square(places[pair[0]] - places[pair[1]]).sum(),
    )
    filters = np.zeros((side * side, channels, count), np.float32)
    for index in range(count):
        pair = pairs[index // channels % len(pairs)]
        filters[list(pair), index % channels, index] = 1, -1
    return filters.reshape(-1, count)
