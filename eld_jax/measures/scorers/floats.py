"""Images as floats, as the pure functions take them: their checks, and their rounding."""

import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from eld_jax.arguments import as_array
from eld_jax.errors import InputError
from eld_jax.measures.forks import require_usable
from eld_jax.models.base import EnergyFunction, Images
from eld_jax.narrowing import in_32_bits
from eld_jax.options import BULK_SHARE, OVERSHOOT
from eld_jax.stats.arrays import is_traced


# A well-trained model knows that pixels come in 256 levels. Its energy is several dB/dim higher
# between them, and its slope at them says little. Half a level of blur hides them.
@jax.custom_jvp
def at_levels(exact: EnergyFunction, smooth: EnergyFunction, images: Images) -> Float[Array, " n"]:
    return exact(jnp.round(images.clip(0, 1) * 255) / 255)


@at_levels.defjvp
@in_32_bits
def _blurred_slope(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    return at_levels(*primals), jax.jvp(operator.call, primals[1:], tangents[1:])[1]


def nan_unless_in_range(pixels: Float[Array, "*batch h w c"]) -> Float[Array, "*batch"]:
    """Otherwise 0. What is not traced can be refused outright."""
    is_far = jnp.abs(pixels - 0.5) > 0.5 + OVERSHOOT
    is_wrong = is_far.mean(axis=(-3, -2, -1)) > BULK_SHARE
    if not is_traced(is_wrong) and is_wrong.any():
        raise InputError(
            f"expected floats in [0, 1], and these run from {np.min(pixels):.3g} to "
            f"{np.max(pixels):.3g}; rescale them, or use eld_jax.score with value_range= or "
            "normalised= (--value-range or --normalised)"
        )
    return jnp.where(is_wrong, jnp.nan, 0.0).astype(pixels.dtype)


def as_pictures(images: ArrayLike, caller: str) -> tuple[Array, Float[Array, "*batch"]]:
    """Overshoot is cut off, as in a saved image, and its gradient is kept."""
    pixels = as_floats(images)
    if pixels.ndim < 3 or pixels.shape[-1] not in (1, 3) or 0 in pixels.shape[-3:]:
        raise InputError(f"{caller} takes [..., h, w, 1 or 3], not {list(pixels.shape)}")
    return pixels + jax.lax.stop_gradient(pixels.clip(0, 1) - pixels), nan_unless_in_range(pixels)


def as_floats(images: ArrayLike) -> Array:
    require_usable()
    pixels = images if isinstance(images, jax.Array) else as_array(images)
    if not np.can_cast(pixels.dtype, np.float64):
        raise InputError(f"expected an array of floats, not {type(images).__name__}")
    pixels = jnp.asarray(pixels)
    if not jnp.issubdtype(pixels.dtype, jnp.floating):
        raise InputError(f"expected floats in [0, 1], not {pixels.dtype}; divide by 255")
    return pixels.astype(jnp.float32)
