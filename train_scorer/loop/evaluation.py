"""The loss on whole images, in float32. Every run draws the same noise, so that runs compare."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int32, UInt8

from eld_jax.measures.memory import halving
from eld_jax.models.base import DensityModel, Draws, LossTerms
from eld_jax.nn.layers import FLOAT32
from train_scorer.data.pixel_cache import ImageSet
from train_scorer.loop.step import draw

_BATCH_PIXELS = 8 * 64 * 64
_MAX_BATCH = 32


def batch_size(images: ImageSet) -> int:
    height, width, _ = images.image_shape
    return int(np.clip(_BATCH_PIXELS // (height * width), 1, _MAX_BATCH))


def loss_terms(
    model: DensityModel, images: ImageSet, quantiles: Float[np.ndarray, " n"]
) -> dict[str, Float[np.ndarray, " n"]]:
    """One example for each quantile. The images take turns."""
    return halving(partial(_loss_terms, model, images, quantiles), batch_size(images))


def _loss_terms(
    model: DensityModel, images: ImageSet, quantiles: Float[np.ndarray, " n"], size: int
) -> dict[str, Float[np.ndarray, " n"]]:
    chosen = images.subset(np.arange(len(quantiles)) % len(images))
    parts = []
    for index, pixels in enumerate(chosen.full_batches(size)):
        places = np.arange(index * size, (index + 1) * size, dtype=np.int32)
        rows = places % len(quantiles)
        terms = _loss(model, pixels, places, quantiles[rows], chosen.targets_at(rows))
        parts.append(jax.device_get(terms))
    return {name: np.concatenate([p[name] for p in parts])[: len(quantiles)] for name in parts[0]}


def mean_loss(model: DensityModel, images: ImageSet, count: int) -> dict[str, float]:
    """Over `count` evenly spaced noise levels."""
    terms = loss_terms(model, images.sample(count), (np.arange(count) + 0.5) / count)
    return {name: float(term.mean(dtype=np.float64)) for name, term in terms.items()}


@jax.jit
def _loss(
    model: DensityModel,
    pixels: UInt8[Array, "n h w c"],
    places: Int32[Array, " n"],
    quantiles: Float[Array, " n"],
    targets: Float[Array, " n"] | None,
) -> LossTerms:
    draws = Draws(draw(jax.random.key(0), places, 1).keys, quantiles, targets, is_training=False)
    return model.loss(pixels.astype(jnp.float32) / 255, draws, FLOAT32)
