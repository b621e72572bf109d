"""What the scorers that estimate a bound share: their draws, and their units."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float32

from eld_jax.errors import InputError
from eld_jax.models.base import Energies, Images, ModelConfig

MAX_BUDGET = 4096


@dataclass(frozen=True)
class StochasticConfig(ModelConfig):
    """Every image gets the same draws, so that their noise hardly changes a ranking.

    Attributes:
        budget: Draws for each image. Each is one pass through the network.
        draw_seed: Seeds them.
    """

    budget: int = 16
    draw_seed: int = 0

    def __post_init__(self) -> None:
        if not 1 <= self.budget <= MAX_BUDGET or not 0 <= self.draw_seed < 2**32:
            raise InputError(
                f"model.budget must be from 1 to {MAX_BUDGET:,}, and model.draw_seed 32-bit"
            )

    def generator(self) -> np.random.RandomState:
        """NumPy promises that this stream will never change. JAX makes no such promise."""
        return np.random.RandomState(self.draw_seed)


def stratified(rng: np.random.RandomState, count: int) -> Float32[np.ndarray, " count"]:
    """One uniform draw in each of `count` equal parts of [0, 1].

    Neighbours mirror each other's place in their part, which cancels the slope of what is summed.
    """
    place = rng.uniform()
    places = np.where(np.arange(count) % 2, 1 - place, place)
    return ((np.arange(count) + places) / count).astype(np.float32)


def normal(rng: np.random.RandomState, *shape: int) -> Float32[np.ndarray, "..."]:
    return rng.standard_normal(shape).astype(np.float32)


def each_draw(function: Callable[..., Energies], *draws: Any) -> Float32[Array, "draws n"]:
    """One draw at a time, so that memory does not grow with the budget, for gradients too."""
    return jax.lax.map(jax.checkpoint(lambda draw: function(*draw)), draws)


def dimensions(images: Images) -> int:
    return math.prod(images.shape[1:])


def as_density(nats: Energies, images: Images, levels: int = 256) -> Energies:
    """From `-log` of a probability over `levels` values to `-log` of a density on [0, 1]."""
    return nats - dimensions(images) * math.log(levels - 1)


def in_bits_per_dim(terms: dict[str, Energies], images: Images) -> dict[str, Energies]:
    return {name: nats / (dimensions(images) * math.log(2)) for name, nats in terms.items()}


def with_slope_of(value: Array, smooth: Array) -> Array:
    """`value`, which is a step function, with the gradient of `smooth`."""
    return jax.lax.stop_gradient(value) + (smooth - jax.lax.stop_gradient(smooth))


def to_levels(images: Images) -> Array:
    return jnp.round(images * 255).clip(0, 255)
