"""Noise that is given some statistics of photographs, by imposing each in turn, ten times."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from eld_jax.nn.layers import EXACT
from eld_jax.synthetic.noise import SLOPES, amplitudes

Field = Float[Array, "size size 3"]

_ROUNDS, _RANK_BINS = 10, 1024
_SCALES, _ORIENTATIONS = 3, 4
_COLOURS, _COLOUR_NOISE = 3, 0.08
# Root mean square over mean size: 1.25 for a Gaussian, and about this for photographs' wavelets.
_SPARSITY = (1.5, 2.2)


def statistical(
    key: PRNGKeyArray, size: int, *, spectrum: bool, colour: bool, wavelets: bool
) -> Field:
    """A power-law spectrum, heavy-tailed wavelet marginals, and the histogram of a few colours."""
    noise_key, setting_key, colour_key = jax.random.split(key, 3)
    draws = jax.random.uniform(setting_key, (2,))
    slope = SLOPES[0] + draws[0] * (SLOPES[1] - SLOPES[0])
    sparsity = _SPARSITY[0] + draws[1] * (_SPARSITY[1] - _SPARSITY[0])
    axes, histogram = _palette(colour_key, size * size)

    def impose(_: Array, field: Field) -> Field:
        if spectrum:
            field = _with_spectrum(field, slope)
        if wavelets:
            field = _with_marginals(field, sparsity, keep_energy=spectrum)
        return _with_histogram(field, histogram) if colour else field

    field = jax.lax.fori_loop(0, _ROUNDS, impose, jax.random.normal(noise_key, (size, size, 3)))
    image = jnp.matmul(field, axes, precision=EXACT) if colour else 0.2 * field / field.std()
    return (0.5 + image).clip(0, 1)


def _palette(key: PRNGKeyArray, count: int) -> tuple[Float[Array, "3 3"], Float[Array, "count 3"]]:
    """The principal axes of a mixture of random colours, and its sorted values along each."""
    choice_key, colour_key, noise_key = jax.random.split(key, 3)
    colours = jax.random.uniform(colour_key, (_COLOURS, 4))
    chosen = jax.random.choice(choice_key, _COLOURS, (count,), p=0.3 + colours[:, 3])
    pixels = colours[chosen, :3] - 0.5 + _COLOUR_NOISE * jax.random.normal(noise_key, (count, 3))
    vectors = jnp.linalg.eigh(jnp.cov(pixels.T))[1]
    return vectors.T, jnp.sort(jnp.matmul(pixels, vectors, precision=EXACT), axis=0)


def _with_histogram(field: Field, histogram: Float[Array, "count 3"]) -> Field:
    """Ranks are read off a fine histogram, which is many times faster than sorting."""

    def match(values: Array, wanted: Array) -> Array:
        position = (values - values.min()) / (jnp.ptp(values) + 1e-20) * (_RANK_BINS - 1)
        cell = position.astype(int)
        counts = jnp.bincount(cell, length=_RANK_BINS)
        rank = jnp.cumsum(counts)[cell] - counts[cell] * (cell + 1 - position)
        return wanted[rank.astype(int).clip(max=values.size - 1)]

    return jax.vmap(match, 1, 1)(field.reshape(-1, 3), histogram).reshape(field.shape)


def _with_spectrum(field: Field, slope: Array) -> Field:
    """The phases stay."""
    transform = jnp.fft.rfft2(field, axes=(0, 1))
    shaped = transform / (jnp.abs(transform) + 1e-12) * amplitudes(len(field), slope)[..., None]
    return jnp.fft.irfft2(shaped, field.shape[:2], axes=(0, 1))


def wavelet_filters(size: int) -> Float[np.ndarray, "bands size half"]:
    """Oriented octave bands, finest first, then the low-pass rest. Their squares add up to one."""
    down, across = np.fft.fftfreq(size)[:, None], np.fft.rfftfreq(size)[None]
    octave = (-np.log2(np.maximum(2 * np.hypot(down, across), 1e-9)) - 0.5).clip(0, _SCALES)
    rings = [np.cos(np.pi / 2 * (octave - scale).clip(-1, 1)) for scale in range(_SCALES + 1)]
    angle = np.arctan2(down, across)
    wedges = np.abs([np.cos(angle - np.pi * k / _ORIENTATIONS) ** 3 for k in range(_ORIENTATIONS)])
    wedges /= np.sqrt((wedges**2).sum(axis=0))
    return np.array(
        [*(ring * wedge for ring in rings[:-1] for wedge in wedges), rings[-1]], np.float32
    )


def _with_marginals(field: Field, sparsity: Array, *, keep_energy: bool) -> Field:
    """Each band is raised to the power that moves it towards `sparsity`.

    Without a spectrum to keep, every octave gets the same energy, as in photographs.
    """
    size, filters = len(field), wavelet_filters(len(field))[:, None]
    bands = jnp.fft.irfft2(jnp.fft.rfft2(field.transpose(2, 0, 1))[None] * filters, (size, size))

    def root_mean_square(values: Array) -> Array:
        return jnp.sqrt(jnp.mean(values**2, axis=(2, 3), keepdims=True)) + 1e-20

    scale = root_mean_square(bands)
    sizes = jnp.abs(bands) / scale
    now = -jnp.log(sizes.mean(axis=(2, 3), keepdims=True) + 1e-20)
    power = ((jnp.log(sparsity) / jnp.maximum(now, 0.01)) ** 0.7).clip(0.5, 2).at[-1].set(1)
    shaped = jnp.sign(bands) * sizes**power
    shaped *= (scale if keep_energy else jnp.ones_like(scale).at[-1].set(2)) / root_mean_square(
        shaped
    )
    return jnp.fft.irfft2((jnp.fft.rfft2(shaped) * filters).sum(axis=0), (size, size)).transpose(
        1, 2, 0
    )
