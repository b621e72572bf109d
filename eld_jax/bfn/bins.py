"""A Gaussian's mass on equal bins of [-1, 1]. The two end bins take the tails."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import erf, log_ndtr
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

Values = Float[Array, "*shape"]

# Further out than this many SDs, float32 cannot tell a bin's two edges apart.
_FAR = 1000.0


def centres(indices: Int[ArrayLike, "*shape"], bins: int) -> Values:
    return (2 * jnp.asarray(indices) + 1) / bins - 1


def nearest_centre(values: Values, bins: int) -> Values:
    return centres(jnp.floor((values + 1) * bins / 2).clip(0, bins - 1), bins)


def along_bins(values: Float[Array, " k"], like: Array) -> Array:
    """On a new last axis of `like`."""
    return values.reshape((1,) * like.ndim + (-1,))


class BinnedGaussian(NamedTuple):
    location: Values
    scale: Values

    def log_mass(self, centre: Values, bins: int) -> Values:
        """Of the bins at `centre`. It is worked in logs, so that no tail rounds to zero."""
        distance, half = (centre - self.location) / self.scale, 1 / (bins * self.scale)
        is_end = jnp.abs(centre) > 1 - 2 / bins
        # The lower tail keeps its digits, so every bin is mirrored into it.
        mirrored = jnp.where(is_end, -jnp.sign(centre) * distance, -jnp.abs(distance))
        upper = jnp.maximum(mirrored + half, -_FAR)
        below_upper = log_ndtr(upper)
        ratio = log_ndtr(jnp.maximum(upper - 2 * half, -3 * _FAR)) - below_upper
        ratio = jnp.where(is_end, -jnp.inf, jnp.minimum(ratio, -1e-30))
        return below_upper + jnp.log(-jnp.expm1(ratio))

    def log_masses(self, bins: int) -> Float[Array, "*shape bins"]:
        widened = BinnedGaussian(self.location[..., None], self.scale[..., None])
        return widened.log_mass(along_bins(centres(jnp.arange(bins), bins), self.location), bins)

    def mean(self, bins: int) -> Values:
        """Of the bins' centres. Each edge moves it by the share of the mass on either side."""
        edges = along_bins(2 * jnp.arange(1, bins) / bins - 1, self.location)
        steepness = 1 / (2**0.5 * self.scale[..., None])
        return erf((self.location[..., None] - edges) * steepness).sum(axis=-1) / bins

    def draw(self, key: PRNGKeyArray, bins: int) -> Values:
        noise = jax.random.normal(key, self.location.shape)
        return nearest_centre(self.location + self.scale * noise, bins)
