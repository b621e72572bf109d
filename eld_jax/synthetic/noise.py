"""Noise with no shapes in it."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from eld_jax.nn.layers import EXACT

_OCTAVES = 6
_PERSISTENCE = 0.55
SLOPES = (0.5, 3.5)

Range = tuple[float, float] | Float[Array, " 2"]


def gaussian(key: PRNGKeyArray, size: int) -> Float[Array, "size size 3"]:
    """Independent pixels around mid-gray."""
    return (0.5 + 0.25 * jax.random.normal(key, (size, size, 3))).clip(0, 1)


def value_noise(key: PRNGKeyArray, size: int) -> Float[Array, "size size 3"]:
    """Octaves of bilinearly read random lattices: the set that the ELD paper calls "Perlin"."""
    cells = 2 ** np.arange(1, _OCTAVES + 1)
    ends = np.cumsum(3 * (cells + 1) ** 2)
    # One draw for everything, as each separate one adds to the compile time.
    *lattices, tone = jnp.split(jax.random.uniform(key, (int(ends[-1]) + 4,)), ends)
    weights = _PERSISTENCE ** np.arange(_OCTAVES)
    field = jnp.zeros((size, size, 3))
    for count, lattice, weight in zip(cells, lattices, weights / weights.sum(), strict=True):
        distance = np.arange(size)[:, None] * count / size - np.arange(count + 1)
        tent = np.maximum(0, 1 - np.abs(distance))
        lattice = lattice.reshape(count + 1, count + 1, 3)
        field += weight * jnp.einsum("ih,jw,hwc->ijc", tent, tent, lattice, precision=EXACT)
    contrast = 0.65 + 0.7 * tone[0]
    brightness = 0.3 * tone[None, None, 1:] - 0.15
    return (contrast * (field - 0.5) + 0.5 + brightness).clip(0, 1)


def amplitudes(size: int, slope: ArrayLike) -> Float[Array, "size half"]:
    """Frequency to the power `-slope`, with no mean, in the layout of `rfft2`."""
    cycles = size * np.hypot(np.fft.fftfreq(size)[:, None], np.fft.rfftfreq(size))
    return jnp.where(cycles > 0, jnp.maximum(cycles, 1) ** -jnp.asarray(slope), 0)


def power_law(white: Float[Array, "size size c"], slope: ArrayLike) -> Float[Array, "size size c"]:
    """White noise, filtered to those amplitudes and scaled to an SD of one."""
    filtered = jnp.fft.rfft2(white, axes=(0, 1)) * amplitudes(len(white), slope)[..., None]
    field = jnp.fft.irfft2(filtered, white.shape[:2], axes=(0, 1))
    return field / field.std()


def spectrum(
    key: PRNGKeyArray, size: int, slopes: Range = SLOPES, contrasts: Range = (0.2, 0.2)
) -> Float[Array, "size size 3"]:
    """Gaussian noise whose amplitude falls as frequency to a power.

    The power is uniform on `slopes`, and the SD log-uniform on `contrasts`. Both have gradients.
    """
    setting_key, noise_key = jax.random.split(key)
    draws = jax.random.uniform(setting_key, (2,))
    slope = slopes[0] + draws[0] * (slopes[1] - slopes[0])
    contrast = contrasts[0] * (contrasts[1] / contrasts[0]) ** draws[1]
    return (0.5 + contrast * power_law(jax.random.normal(noise_key, (size, size, 3)), slope)).clip(
        0, 1
    )
