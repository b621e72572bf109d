"""Like StyleGAN2 (Karras et al., 2020), but untrained: each image has its own random weights."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from eld_jax.nn.layers import EXACT, FLOAT32, as_product

_WIDTH, _FIRST_SIDE = 16, 4
_STYLE_SPREAD, _MOST_NOISE = 1.0, 0.3


def stylegan(key: PRNGKeyArray, size: int) -> Float[Array, "size size 3"]:
    """At each scale: double, add noise, convolve with styled weights, and add to the picture."""
    scales = max(1, math.ceil(math.log2(size / _FIRST_SIDE)))
    weight_key, noise_key = jax.random.split(key)
    # One draw for every scale, as each separate one adds to the compile time.
    weights = jax.random.normal(weight_key, (scales + 2, 9 * _WIDTH + 5, _WIDTH))
    noise = jax.random.normal(noise_key, (scales, *(_FIRST_SIDE << scales,) * 2, 1))
    x = weights[-1, : _FIRST_SIDE**2].reshape(_FIRST_SIDE, _FIRST_SIDE, _WIDTH)
    image = jnp.zeros((_FIRST_SIDE, _FIRST_SIDE, 3))
    for scale in range(scales):
        side = 2 * len(x)
        x, image = (
            jax.image.resize(each, (side, side, each.shape[2]), "bilinear") for each in (x, image)
        )
        kernel, style, strength, to_rgb = jnp.split(
            weights[scale], [9 * _WIDTH + i for i in range(3)]
        )
        kernel = kernel.reshape(3, 3, _WIDTH, _WIDTH) * (1 + _STYLE_SPREAD * style)[None, ..., None]
        kernel /= jnp.sqrt(jnp.sum(kernel**2, axis=(0, 1, 2), keepdims=True))
        x = as_product(x, kernel, FLOAT32, padding="edge")
        x += _MOST_NOISE * jnp.tanh(weights[-2, 0, 0] * strength[None]) * noise[scale, :side, :side]
        x = math.sqrt(2) * jax.nn.leaky_relu(x, 0.2)
        image += jnp.matmul(x, to_rgb.T, precision=EXACT)
    image = image[:size, :size]
    image -= 0.7 * image.mean(axis=(0, 1), keepdims=True)
    return (0.5 + 0.22 * image / jnp.sqrt(jnp.mean(image**2))).clip(0, 1)
