"""The flow for classes. Data is integers. Its own methods also take one-hot floats.

Its network takes the belief's probabilities and gives logits, both with the classes on a last axis.
The belief is held as logits, as a product of many updates would overflow.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from eld_jax.bfn.base import (
    Data,
    Losses,
    Network,
    Noise,
    Steps,
    Times,
    antithetic_mean,
    each,
    total,
)
from eld_jax.errors import InputError

Logits = Float[Array, "n *shape classes"]


@dataclass(frozen=True)
class Discrete:
    """`beta` is the total accuracy. The paper's configurations give its square root."""

    classes: int
    beta: float
    sender_draws: int = 10

    def __post_init__(self) -> None:
        if self.classes < 2 or not self.beta > 0:
            raise InputError(f"{self} needs two or more classes, and a positive beta")

    def accuracy(self, t: Times) -> Times:
        return self.beta * t**2

    def step_accuracy(self, i: Steps, steps: ArrayLike) -> Times:
        return self.beta * (2 * i - 1) / steps / steps

    def noise_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """`shape` is that of the integers."""
        return (*shape, self.classes)

    def prior(self, shape: tuple[int, ...]) -> Logits:
        return jnp.zeros(self.noise_shape(shape))

    def send(self, x: Data, accuracy: Times, noise: Noise) -> Logits:
        target = self._one_hot(x)
        if noise.ndim != target.ndim:
            raise InputError(f"classes must be integers, not {x.dtype} of shape {x.shape}")
        mean = each(accuracy, target) * (self.classes * target - 1)
        return mean + each(jnp.sqrt(accuracy * self.classes), target) * noise

    def update(self, belief: Logits, y: Logits, accuracy: Times) -> Logits:
        return jax.nn.log_softmax(belief + y)

    def belief_at(self, x: Data, t: Times, noise: Noise) -> Logits:
        return self.send(x, self.accuracy(t), noise)

    def predict(self, network: Network, belief: Logits, t: Times) -> Logits:
        return jax.nn.log_softmax(network(jax.nn.softmax(belief), t))

    def draw(self, prediction: Logits, key: PRNGKeyArray) -> Data:
        return jax.random.categorical(key, prediction)

    def mode(self, prediction: Logits) -> Data:
        return prediction.argmax(axis=-1)

    def loss_at(self, network: Network, x: Data, t: Times, noise: Noise) -> Losses:
        prediction = self.predict(network, self.belief_at(x, t, noise), t)
        return self.classes * self.beta * t * total((self._one_hot(x) - jnp.exp(prediction)) ** 2)

    def loss_of_step(
        self, network: Network, x: Data, i: Steps, steps: ArrayLike, noise: Noise, key: PRNGKeyArray
    ) -> Losses:
        t, target, accuracy = (i - 1) / steps, self._one_hot(x), self.step_accuracy(i, steps)
        prediction = self.predict(network, self.belief_at(x, t, noise), t)

        def log_ratio(noise: Noise) -> Losses:
            y = self.send(x, accuracy, noise)
            return total((target * y).sum(axis=-1) - jax.nn.logsumexp(prediction + y, axis=-1))

        return antithetic_mean(log_ratio, target.shape, self.sender_draws, key) * steps

    def final_loss(self, network: Network, x: Data, noise: Noise) -> Losses:
        end = jnp.ones(1)
        prediction = self.predict(network, self.belief_at(x, end, noise), end)
        target = self._one_hot(x)
        return -total(target * jnp.maximum(prediction, jnp.finfo(prediction.dtype).min))

    def _one_hot(self, x: Data) -> Logits:
        return x if jnp.issubdtype(x.dtype, jnp.floating) else jax.nn.one_hot(x, self.classes)
