"""The flow for continuous data in [-1, 1]. Its network predicts the noise in the belief's mean."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from eld_jax.bfn.base import Data, Losses, Network, Noise, Steps, Times, each, total
from eld_jax.bfn.bins import BinnedGaussian
from eld_jax.errors import InputError

# Before this time nothing has been sent, and the prediction is fixed.
MIN_TIME = 1e-6


class Belief(NamedTuple):
    """Independent Gaussians."""

    mean: Float[Array, "n *shape"]
    precision: Float[Array, "#n"]


@dataclass(frozen=True)
class GaussianFlow:
    """What the continuous and discretised flows share. `sigma` is the belief's SD at the end."""

    sigma: float
    bins: int

    def __post_init__(self) -> None:
        if not 0 < self.sigma < 1 or self.bins < 2:
            raise InputError(f"{self} needs a sigma between 0 and 1, and two or more bins")

    def accuracy(self, t: Times) -> Times:
        return jnp.expm1(-2 * math.log(self.sigma) * t)

    def step_accuracy(self, i: Steps, steps: ArrayLike) -> Times:
        rate = -2 * math.log(self.sigma) / jnp.asarray(steps)
        return jnp.exp(rate * (i - 1)) * jnp.expm1(rate)

    def noise_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape

    def prior(self, shape: tuple[int, ...]) -> Belief:
        return Belief(jnp.zeros(shape), jnp.ones(1))

    def send(self, x: Data, accuracy: Times, noise: Noise) -> Data:
        return x + noise / jnp.sqrt(each(accuracy, x))

    def update(self, belief: Belief, y: Data, accuracy: Times) -> Belief:
        precision = belief.precision + accuracy
        return Belief(belief.mean + each(accuracy / precision, y) * (y - belief.mean), precision)

    def belief_at(self, x: Data, t: Times, noise: Noise) -> Belief:
        accuracy = self.accuracy(t)
        sent = each(accuracy, x) * x + each(jnp.sqrt(accuracy), x) * noise
        return Belief(sent / each(1 + accuracy, x), 1 + accuracy)

    def noisy_view(self, mean: Data, t: Times) -> tuple[Data, Times]:
        """The mean, rescaled to be the data plus noise, and that noise's variance."""
        variance = 1 / self.accuracy(jnp.maximum(t, MIN_TIME))
        return mean * each(1 + variance, mean), variance

    def estimate(self, network: Network, belief: Belief, t: Times) -> Data:
        """The expected data."""
        raise NotImplementedError

    def loss_at(self, network: Network, x: Data, t: Times, noise: Noise) -> Losses:
        error = total((x - self.estimate(network, self.belief_at(x, t, noise), t)) ** 2)
        return -math.log(self.sigma) * (1 + self.accuracy(t)) * error

    def _denoise(self, noise: Data, belief: Belief, t: Times) -> tuple[Data, Any, Any]:
        """The data that `noise` implies, the noise's SD, and where anything has been sent."""
        y, variance = self.noisy_view(belief.mean, t)
        deviation, has_begun = each(jnp.sqrt(variance), y), each(t >= MIN_TIME, y)
        return jnp.where(has_begun, y - deviation * noise, 0), deviation, has_begun


@dataclass(frozen=True)
class Continuous(GaussianFlow):
    """Only the reconstruction loss uses `bins`: it is the mass of the data's bin under a Gaussian
    whose SD is `reconstruction_scale` times `sigma`.
    """

    sigma: float = 1e-3
    bins: int = 256
    reconstruction_scale: float = 1.0

    def predict(self, network: Network, belief: Belief, t: Times) -> Data:
        return self._denoise(network(belief.mean, t), belief, t)[0].clip(-1, 1)

    def estimate(self, network: Network, belief: Belief, t: Times) -> Data:
        return self.predict(network, belief, t)

    def draw(self, prediction: Data, key: PRNGKeyArray) -> Data:
        return prediction

    def mode(self, prediction: Data) -> Data:
        return prediction

    def loss_of_step(
        self, network: Network, x: Data, i: Steps, steps: ArrayLike, noise: Noise, key: PRNGKeyArray
    ) -> Losses:
        t = (i - 1) / steps
        error = total((x - self.predict(network, self.belief_at(x, t, noise), t)) ** 2)
        return steps * self.step_accuracy(i, steps) / 2 * error

    def final_loss(self, network: Network, x: Data, noise: Noise) -> Losses:
        end = jnp.ones(1)
        estimate = self.predict(network, self.belief_at(x, end, noise), end)
        scale = jnp.asarray(self.reconstruction_scale * self.sigma)
        return -total(BinnedGaussian(estimate, scale).log_mass(x, self.bins))
