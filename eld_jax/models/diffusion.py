"""A diffusion model, scored by its variational bound in continuous time (Kingma et al., 2021).

The latent at a noise level is `y = x + sigma * noise`, for `x` in [-1, 1]. The bound depends only
on the two ends of the schedule, so `log sigma` is simply uniform between them.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from eld_jax.models import bounds
from eld_jax.models.base import DataSummary, DensityModel, Draws, Energies, Images, LossTerms
from eld_jax.nn.denoiser import Denoiser, DenoiserLayout
from eld_jax.nn.layers import Arithmetic

_LEVEL = 2 / 255
# With much less noise than half a level, the network would have to learn where the levels are.
MIN_SIGMA, MAX_SIGMA = 0.4 * _LEVEL, 12.0
_LOG_RANGE = math.log(MAX_SIGMA / MIN_SIGMA)
# Further levels are over 10 sigmas away.
_NEAR_LEVELS = np.arange(-4, 5, dtype=np.float32).reshape(1, 1, 1, 1, -1)

Quantiles = Float[Array, "#n"]
Noise = Float[Array, "#n h w c"]
# From the latent, its noise's variance and that level's quantile, to the expected noise.
NoisePredictor = Callable[[Images, Quantiles, Quantiles], Images]


def noise_sigma(quantiles: Quantiles) -> Quantiles:
    return MIN_SIGMA * jnp.exp(_LOG_RANGE * quantiles)


def diffusion_term(
    predict: NoisePredictor, images: Images, quantiles: Quantiles, noise: Noise
) -> Energies:
    """Its mean over uniform quantiles is the bound's main term."""
    sigma = noise_sigma(quantiles)
    expected = predict(2 * images - 1 + sigma.reshape(-1, 1, 1, 1) * noise, sigma**2, quantiles)
    return _LOG_RANGE * jnp.sum((noise - expected) ** 2, axis=(1, 2, 3))


def reconstruction_term(images: Images, noise: Noise) -> Energies:
    """`-log p(x | y)` at the least noise, where each level is as likely as it makes `y`."""
    level = bounds.to_levels(images)[..., None] + _NEAR_LEVELS
    away = _NEAR_LEVELS * _LEVEL / MIN_SIGMA
    odds = jnp.where((level >= 0) & (level <= 255), away * (noise[..., None] - away / 2), -jnp.inf)
    return jax.nn.logsumexp(odds, axis=-1).sum(axis=(1, 2, 3))


def prior_term(images: Images) -> Energies:
    """The divergence of the noisiest latent from `N(0, 1 + sigma^2)`."""
    share = 1 / (1 + MAX_SIGMA**2)
    return jnp.sum(((2 * images - 1) ** 2 - 1) * share - math.log1p(-share), axis=(1, 2, 3)) / 2


def variational_bound(
    predict: NoisePredictor, images: Images, config: bounds.StochasticConfig
) -> Energies:
    """An unbiased estimate of a bound on `-log P` of 8-bit images, in nats."""
    rng, shape = config.generator(), images.shape[1:]
    quantiles = bounds.stratified(rng, config.budget)[:, None]
    noise = bounds.normal(rng, config.budget, 1, *shape)
    diffusion = bounds.each_draw(partial(diffusion_term, predict, images), quantiles, noise)
    last = reconstruction_term(images, jnp.asarray(bounds.normal(rng, 1, *shape)))
    return diffusion.mean(axis=0) + last + prior_term(images)


@dataclass(frozen=True)
class DiffusionConfig(DenoiserLayout, bounds.StochasticConfig):
    def __post_init__(self) -> None:
        DenoiserLayout.__post_init__(self)
        bounds.StochasticConfig.__post_init__(self)

    def build(self, data: DataSummary, rngs: nnx.Rngs) -> "DiffusionModel":
        return DiffusionModel(self, Denoiser(data.image_shape[-1], self, rngs))


class DiffusionModel(DensityModel):
    def __init__(self, config: DiffusionConfig, network: Denoiser):
        self.config, self.network = config, network

    def _predictor(self, arithmetic: Arithmetic, keys: Array | None = None) -> NoisePredictor:
        return lambda y, variance, time: self.network(y, variance, time, arithmetic, keys)[..., 0]

    def energy(self, images: Images, arithmetic: Arithmetic) -> Energies:
        nats = variational_bound(self._predictor(arithmetic), images, self.config)
        return bounds.as_density(nats, images)

    def loss(self, images: Images, draws: Draws, arithmetic: Arithmetic) -> LossTerms:
        noise = jax.vmap(partial(jax.random.normal, shape=images.shape[1:]))(draws.keys)
        predict = self._predictor(arithmetic, draws.keys if draws.is_training else None)
        terms = {
            "diffusion": diffusion_term(predict, images, draws.quantiles, noise),
            "ends": reconstruction_term(images, noise) + prior_term(images),
        }
        return bounds.in_bits_per_dim(terms, images)

    def denoising_errors(self, terms: LossTerms, quantiles: Quantiles) -> tuple[Array, Array]:
        variance = (noise_sigma(quantiles) / 2) ** 2
        return variance, variance * terms["diffusion"] * math.log(2) / _LOG_RANGE
