"""Bayesian Flow Networks as scorers: the continuous-time loss plus the reconstruction loss."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cache, partial
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray, UInt8

from eld_jax import bfn
from eld_jax.bfn.bins import centres, nearest_centre
from eld_jax.decode.alphabet import ALPHABET
from eld_jax.errors import InputError
from eld_jax.models import bounds
from eld_jax.models.base import DataSummary, DensityModel, Draws, Energies, Images, LossTerms
from eld_jax.nn.denoiser import Denoiser, DenoiserLayout
from eld_jax.nn.layers import FLOAT32, Arithmetic
from eld_jax.nn.residual_unet import DropoutKeys, ResidualUNet, UNetLayout
from eld_jax.nn.transformer import Transformer

Uniform = Float[Array, "#n h w c"]


def _check_bins(bins: int) -> None:
    if not 2 <= bins <= 256:
        raise InputError(f"model.bins must lie between 2 and 256, not {bins}")


def _bin_of(images: Images, bins: int) -> Array:
    return jnp.floor(bounds.to_levels(images) * bins / 256)


def _to_pixels(indices: Array, bins: int) -> UInt8[Array, "n h w c"]:
    return jnp.round(indices * 255 / (bins - 1)).astype(jnp.uint8)


@cache
def _caller(kind: type["BayesianFlowModel"], arithmetic: Arithmetic) -> Callable[..., Array]:
    """The same object every time, so that `jit` knows it again."""
    return partial(kind._call, arithmetic=arithmetic)


class BayesianFlowModel(DensityModel):
    """A subclass says how pixels become its flow's data, and how its network is called."""

    config: bounds.StochasticConfig
    flow: bfn.Flow
    image_shape: tuple[int, int, int]
    # Of an image, spaced evenly on [0, 1]. With 2, a density is the probability itself.
    levels: int

    def predictor(self, arithmetic: Arithmetic = FLOAT32, keys: DropoutKeys = None) -> bfn.Network:
        return jax.tree_util.Partial(_caller(type(self), cast(Hashable, arithmetic)), self, keys)

    def _call(self, keys: DropoutKeys, inputs: Array, t: Array, arithmetic: Arithmetic) -> Array:
        raise NotImplementedError

    def encode(self, images: Images, uniform: Uniform) -> Array:
        """`uniform` is for data that is binarised at random."""
        raise NotImplementedError

    def decode(self, x: Array) -> UInt8[Array, "n h w c"]:
        raise NotImplementedError

    def energy(self, images: Images, arithmetic: Arithmetic) -> Energies:
        rng, network, shape = (
            self.config.generator(),
            self.predictor(arithmetic),
            (1, *images.shape[1:]),
        )
        x = self.encode(images, jnp.asarray(rng.uniform(size=shape), jnp.float32))
        times = bounds.stratified(rng, self.config.budget)[:, None]
        last, *noise = bounds.normal(rng, 1 + len(times), *self.flow.noise_shape(shape))
        sending = bounds.each_draw(partial(self.flow.loss_at, network, x), times, np.stack(noise))
        nats = sending.mean(axis=0) + self.flow.final_loss(network, x, last)
        return bounds.as_density(nats, images, self.levels)

    def loss(self, images: Images, draws: Draws, arithmetic: Arithmetic) -> LossTerms:
        """Training leaves out the reconstruction loss, as the paper's does."""
        shape, keys = images.shape[1:], jax.vmap(partial(jax.random.split, num=3))(draws.keys)
        x = self.encode(images, jax.vmap(partial(jax.random.uniform, shape=shape))(keys[:, 0]))
        noise = jax.vmap(partial(jax.random.normal, shape=self.flow.noise_shape(shape)))(keys[:, 1])
        network = self.predictor(arithmetic, keys[:, 2] if draws.is_training else None)
        terms = {"transmission": self.flow.loss_at(network, x, draws.quantiles, noise)}
        if not draws.is_training:
            terms["reconstruction"] = self.flow.final_loss(network, x, noise)
        return bounds.in_bits_per_dim(terms, images)

    def sample(self, key: PRNGKeyArray, count: int, steps: int) -> UInt8[Array, "count h w c"]:
        shape = count, *self.image_shape
        return self.decode(bfn.sample(self.flow, self.predictor(), key, shape, steps))


@dataclass(frozen=True)
class ContinuousConfig(DenoiserLayout, bounds.StochasticConfig):
    """`sigma` defaults to the paper's: 0.001 for 256 bins, and its square root for 16."""

    bins: int = 256
    sigma: float | None = None

    def __post_init__(self) -> None:
        DenoiserLayout.__post_init__(self)
        bounds.StochasticConfig.__post_init__(self)
        _check_bins(self.bins)
        self.flow()

    @property
    def final_sigma(self) -> float:
        return 1e-3 ** (math.log2(self.bins) / 8) if self.sigma is None else self.sigma

    def flow(self) -> bfn.Continuous | bfn.Discretised:
        return bfn.Continuous(self.final_sigma, self.bins, 0.7 if self.bins <= 16 else 1.0)

    def build(self, data: DataSummary, rngs: nnx.Rngs) -> "GaussianFlowModel":
        return GaussianFlowModel(self, data, rngs)


@dataclass(frozen=True)
class DiscretisedConfig(ContinuousConfig):
    def flow(self) -> bfn.Discretised:
        return bfn.Discretised(self.final_sigma, self.bins)


class GaussianFlowModel(BayesianFlowModel):
    flow: bfn.Continuous | bfn.Discretised

    def __init__(self, config: ContinuousConfig, data: DataSummary, rngs: nnx.Rngs):
        self.config, self.flow = config, config.flow()
        self.image_shape, self.levels = data.image_shape, config.bins
        with_scale = isinstance(self.flow, bfn.Discretised)
        self.network = Denoiser(
            data.image_shape[-1], config, rngs, with_scale=with_scale, bins=config.bins
        )

    def _call(self, keys: DropoutKeys, inputs: Array, t: Array, arithmetic: Arithmetic) -> Array:
        out = self.network(*self.flow.noisy_view(inputs, t), t, arithmetic, keys)
        return out if isinstance(self.flow, bfn.Discretised) else out[..., 0]

    def encode(self, images: Images, uniform: Uniform) -> Array:
        return bounds.with_slope_of(centres(_bin_of(images, self.levels), self.levels), 2 * images)

    def decode(self, x: Array) -> UInt8[Array, "n h w c"]:
        indices = jnp.round(((nearest_centre(x, self.levels) + 1) * self.levels - 1) / 2)
        return _to_pixels(indices, self.levels)


@dataclass(frozen=True)
class DiscreteConfig(UNetLayout, bounds.StochasticConfig):
    """Text has a class for each letter, and a transformer of the one width in `widths`.

    Attributes:
        bins: An image's classes. With 2, each pixel is white with the probability of its value.
        beta: The total accuracy.
        shortcuts: Have the network correct the belief, and not predict from nothing.
    """

    bins: int = 16
    beta: float = 1.0
    shortcuts: bool = True
    reads_text = True

    def __post_init__(self) -> None:
        UNetLayout.__post_init__(self)
        bounds.StochasticConfig.__post_init__(self)
        _check_bins(self.bins)
        bfn.Discrete(self.bins, self.beta)

    def build(self, data: DataSummary, rngs: nnx.Rngs) -> "DiscreteFlowModel":
        if data.is_text and (len(self.widths) > 1 or self.heads < 1):
            raise InputError("for text, model.widths must be one width, and model.heads positive")
        return DiscreteFlowModel(self, data, rngs)


class DiscreteFlowModel(BayesianFlowModel):
    config: DiscreteConfig
    flow: bfn.Discrete

    def __init__(self, config: DiscreteConfig, data: DataSummary, rngs: nnx.Rngs):
        classes = len(ALPHABET) if data.is_text else config.bins
        self.config, self.flow = config, bfn.Discrete(classes, config.beta)
        self.image_shape, self.is_text = data.image_shape, data.is_text
        self.levels = 2 if data.is_text else classes
        # Of two classes, one probability and one logit say everything.
        size = data.image_shape[-1] * (1 if classes == 2 else classes)
        self.network: Transformer | ResidualUNet
        if data.is_text:
            layout = {"blocks": config.blocks, "heads": config.heads, "width": config.widths[0]}
            self.network = Transformer(size, size, dropout=config.dropout, rngs=rngs, **layout)
        else:
            self.network = ResidualUNet(size, size, config, rngs)

    def _call(self, keys: DropoutKeys, inputs: Array, t: Array, arithmetic: Arithmetic) -> Array:
        is_binary = self.flow.classes == 2
        seen = 2 * (inputs[..., :1] if is_binary else inputs) - 1
        if self.config.shortcuts and not is_binary:  # About zero, where most classes are unlikely.
            seen = math.sqrt(self.flow.classes) * (inputs - 1 / self.flow.classes)
        places = (inputs.shape[0], inputs.shape[2]) if self.is_text else inputs.shape[:3]
        logits = self.network(seen.reshape(*places, -1), t, arithmetic, keys).reshape(seen.shape)
        if is_binary:
            logits = jnp.concatenate([jnp.zeros_like(logits), logits], axis=-1)
        return logits + jnp.log(inputs + 1e-20) if self.config.shortcuts else logits

    def encode(self, images: Images, uniform: Uniform) -> Array:
        """One-hot, with the slope of a blend of the two nearest classes."""
        classes = self.flow.classes
        if self.is_text:
            return jax.nn.one_hot(bounds.to_levels(images).astype(jnp.int32), classes)
        chosen = (
            bounds.to_levels(images) / 255 > uniform if classes == 2 else _bin_of(images, classes)
        )
        position = images * (classes - 1)
        below = jnp.floor(position).clip(0, classes - 2).astype(jnp.int32)
        towards = jax.nn.one_hot(below + 1, classes) - jax.nn.one_hot(below, classes)
        one_hot = jax.nn.one_hot(chosen.astype(jnp.int32), classes)
        return bounds.with_slope_of(one_hot, position[..., None] * towards)

    def decode(self, x: Array) -> UInt8[Array, "n h w c"]:
        return x.astype(jnp.uint8) if self.is_text else _to_pixels(x, self.flow.classes)
