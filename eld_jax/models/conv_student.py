"""The student of format 1, a small convolutional network. Stored scorers and runs need it."""

from dataclasses import dataclass
from itertools import pairwise

import jax.numpy as jnp
from flax import nnx

from eld_jax.errors import InputError
from eld_jax.models.base import (
    DataSummary,
    DensityModel,
    Draws,
    Energies,
    Images,
    LossTerms,
    ModelConfig,
)
from eld_jax.models.student_loss import student_loss
from eld_jax.nn.contrast import PER_CHANNEL, local_contrast
from eld_jax.nn.layers import Arithmetic, Conv, Statistic, silu, space_to_depth

# The variance of rounding to 8 bits, over ten: a flat patch then stands out from a nearly flat one.
_FLAT = 1e-7


@dataclass(frozen=True)
class ConvStudentConfig(ModelConfig):
    """`widths` are the channels by scale, finest first. Each later one has `depth` 3x3 layers."""

    widths: tuple[int, ...] = (12, 24, 32)
    depth: int = 1
    needs_teacher = True

    def __post_init__(self) -> None:
        if min(self.widths, default=0) < 1 or self.depth < 0:
            raise InputError(f"{self} needs positive widths and depth")

    @property
    def size_multiple(self) -> int:
        return 2 ** (len(self.widths) - 1)

    def build(self, data: DataSummary, rngs: nnx.Rngs) -> "Student":
        return Student(self, data, rngs)


class Student(DensityModel):
    """Features are averaged over the image at every scale, and a perceptron reads the averages."""

    def __init__(self, config: ConvStudentConfig, data: DataSummary, rngs: nnx.Rngs):
        inputs, widths = PER_CHANNEL * data.image_shape[-1], config.widths
        self.target_mean = Statistic(jnp.float32(data.target_mean))
        self.target_deviation = Statistic(jnp.float32(data.target_deviation))
        self.stem = Conv(1, inputs, widths[0], rngs, 1.5)
        self.halve = nnx.List(
            [Conv(1, 4 * fine, coarse, rngs, 1.5) for fine, coarse in pairwise(widths)]
        )
        self.scales = nnx.List(
            [nnx.List([Conv(3, w, w, rngs) for _ in range(config.depth)]) for w in widths[1:]]
        )
        pooled = inputs + sum(widths)
        self.hidden = Conv(1, pooled, 2 * widths[-1], rngs)
        self.head = Conv(1, pooled + 2 * widths[-1], 1, rngs, 0)

    def _standardised(self, images: Images, arithmetic: Arithmetic) -> Energies:
        inputs = local_contrast(images, _FLAT).features(4 * images - 2)
        stages = [inputs, x := silu(self.stem(inputs, arithmetic))]
        for halve, layers in zip(self.halve, self.scales, strict=True):
            x = silu(halve(space_to_depth(x), arithmetic))
            for layer in layers:
                x += silu(layer(x, arithmetic))
            stages.append(x)
        pooled = jnp.concatenate([s.astype(jnp.float32).mean(axis=(1, 2)) for s in stages], axis=1)
        return self.head(jnp.concatenate([pooled, silu(self.hidden(pooled))], axis=1))[:, 0]

    def energy(self, images: Images, arithmetic: Arithmetic) -> Energies:
        standardised = self._standardised(images, arithmetic)
        return self.target_mean[...] + self.target_deviation[...] * standardised

    def loss(self, images: Images, draws: Draws, arithmetic: Arithmetic) -> LossTerms:
        assert draws.targets is not None
        error = (self.energy(images, arithmetic) - draws.targets) / self.target_deviation[...]
        return student_loss(error)
