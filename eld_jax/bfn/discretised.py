"""The flow for data at the centres of equal bins of [-1, 1].

Its network gives two values for each dimension, on a last axis: the noise, and a log scale.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import ArrayLike, PRNGKeyArray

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
from eld_jax.bfn.bins import BinnedGaussian, along_bins, centres
from eld_jax.bfn.continuous import Belief, GaussianFlow

_MAX_LOG_SCALE = 10
_MIN_SCALE, _MAX_SCALE = 1e-3, 10


@dataclass(frozen=True)
class Discretised(GaussianFlow):
    """The n-step loss averages over `sender_draws` draws of what is sent."""

    sigma: float = 1e-3
    bins: int = 256
    sender_draws: int = 10

    def predict(self, network: Network, belief: Belief, t: Times) -> BinnedGaussian:
        noise, log_scale = jnp.unstack(network(belief.mean, t), axis=-1)
        location, deviation, has_begun = self._denoise(noise, belief, t)
        scale = deviation * jnp.exp(log_scale.clip(-_MAX_LOG_SCALE, _MAX_LOG_SCALE))
        return BinnedGaussian(location, jnp.where(has_begun, scale.clip(_MIN_SCALE, _MAX_SCALE), 1))

    def estimate(self, network: Network, belief: Belief, t: Times) -> Data:
        return self.predict(network, belief, t).mean(self.bins)

    def draw(self, prediction: BinnedGaussian, key: PRNGKeyArray) -> Data:
        return prediction.draw(key, self.bins)

    def mode(self, prediction: BinnedGaussian) -> Data:
        return centres(prediction.log_masses(self.bins).argmax(axis=-1), self.bins)

    def loss_of_step(
        self, network: Network, x: Data, i: Steps, steps: ArrayLike, noise: Noise, key: PRNGKeyArray
    ) -> Losses:
        t = (i - 1) / steps
        log_masses = self.predict(network, self.belief_at(x, t, noise), t).log_masses(self.bins)
        away = x[..., None] - along_bins(centres(jnp.arange(self.bins), self.bins), x)
        away *= each(jnp.sqrt(self.step_accuracy(i, steps)), away)

        def log_ratio(z: Noise) -> Losses:
            return -total(jax.nn.logsumexp(log_masses - away * (away / 2 + z[..., None]), axis=-1))

        return antithetic_mean(log_ratio, x.shape, self.sender_draws, key) * steps

    def final_loss(self, network: Network, x: Data, noise: Noise) -> Losses:
        end = jnp.ones(1)
        prediction = self.predict(network, self.belief_at(x, end, noise), end)
        return -total(prediction.log_mass(x, self.bins))
