"""What the three flows share.

A flow's methods are given their noise, so that a caller can share or stratify it. The functions
here draw it from a key.
"""

from collections.abc import Callable
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, Shaped

Data = Shaped[Array, "n *shape"]
Times = Float[Array, "#n"]
Steps = Int[Array, "#n"]
Noise = Float[Array, "#n ..."]
Losses = Float[Array, " n"]
# From the parameters of the input distribution and the time, to what each flow describes.
Network = Callable[[Float[Array, "n ..."], Times], Float[Array, "n ..."]]


class Flow(Protocol):
    """A belief is the parameters of the input distribution. A prediction is of the output's."""

    def accuracy(self, t: Times) -> Times:
        """The total that has been sent by time `t`."""
        ...

    def step_accuracy(self, i: Steps, steps: ArrayLike) -> Times:
        """Of step `i`, counted from 1."""
        ...

    def noise_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """Of the standard normal noise that data of `shape` needs."""
        ...

    def prior(self, shape: tuple[int, ...]) -> Any: ...

    def send(self, x: Data, accuracy: Times, noise: Noise) -> Array:
        """A sample of the sender's distribution."""
        ...

    def update(self, belief: Any, y: Array, accuracy: Times) -> Any:
        """Bayes' rule, on receiving `y`."""
        ...

    def belief_at(self, x: Data, t: Times, noise: Noise) -> Any:
        """A sample of the flow distribution: every update up to `t`, at once."""
        ...

    def predict(self, network: Network, belief: Any, t: Times) -> Any: ...

    def draw(self, prediction: Any, key: PRNGKeyArray) -> Data: ...

    def mode(self, prediction: Any) -> Data: ...

    def loss_at(self, network: Network, x: Data, t: Times, noise: Noise) -> Losses:
        """Its mean over uniform `t` is the continuous-time loss."""
        ...

    def loss_of_step(
        self, network: Network, x: Data, i: Steps, steps: ArrayLike, noise: Noise, key: PRNGKeyArray
    ) -> Losses:
        """Its mean over uniform `i` is the n-step loss. `key` draws what is sent at that step."""
        ...

    def final_loss(self, network: Network, x: Data, noise: Noise) -> Losses:
        """The reconstruction loss."""
        ...


def continuous_time_loss(flow: Flow, network: Network, x: Data, key: PRNGKeyArray) -> Losses:
    """An unbiased estimate, from one time for each example. This is what training minimises."""
    time_key, noise_key = jax.random.split(key)
    t = jax.random.uniform(time_key, x.shape[:1])
    return flow.loss_at(network, x, t, draw_noise(flow, x.shape, noise_key))


def step_loss(flow: Flow, network: Network, x: Data, key: PRNGKeyArray, steps: ArrayLike) -> Losses:
    """An unbiased estimate of the loss with `steps` steps, from one step for each example."""
    step_key, noise_key, sender_key = jax.random.split(key, 3)
    i = jax.random.randint(step_key, x.shape[:1], 1, jnp.asarray(steps) + 1)
    return flow.loss_of_step(network, x, i, steps, draw_noise(flow, x.shape, noise_key), sender_key)


def reconstruction_loss(flow: Flow, network: Network, x: Data, key: PRNGKeyArray) -> Losses:
    return flow.final_loss(network, x, draw_noise(flow, x.shape, key))


def draw_noise(flow: Flow, shape: tuple[int, ...], key: PRNGKeyArray) -> Noise:
    return jax.random.normal(key, flow.noise_shape(shape))


def each(values: Times, like: Array) -> Array:
    """One value for each example, shaped to broadcast over `like`."""
    return jnp.reshape(values, (-1,) + (1,) * (like.ndim - 1))


def total(values: Float[Array, "n *shape"]) -> Losses:
    return values.sum(axis=tuple(range(1, values.ndim)))


def antithetic_mean(
    loss: Callable[[Noise], Losses], shape: tuple[int, ...], draws: int, key: PRNGKeyArray
) -> Losses:
    """Over normal noise. Each draw comes with its negative, so the term that is linear cancels."""

    def of_pair(key: PRNGKeyArray) -> Losses:
        noise = jax.random.normal(key, shape)
        return (loss(noise) + loss(-noise)) / 2

    return jax.lax.map(of_pair, jax.random.split(key, -(-draws // 2))).mean(axis=0)
