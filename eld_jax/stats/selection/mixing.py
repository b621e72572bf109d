"""The weights of several sources that give the least pELD."""

from collections.abc import Sequence, Sized

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from eld_jax.arguments import checked
from eld_jax.errors import InputError
from eld_jax.stats.arrays import sort
from eld_jax.stats.distances.wasserstein import area_to_diagonal, rank_shares
from eld_jax.stats.samples import Energies, Reference, on_samples
from eld_jax.stats.selection.shares import require_room
from eld_jax.stats.selection.simplex import Weights, minimise

MAX_SOURCES = 256
_POINTS, _RESAMPLED_POINTS = 8192, 512
_MAX_DRAWS, _MIN_DRAWS, _DRAWS_TIMES_SOURCES = 200, 40, 4000

# For each source, the share of it whose rank is at most `k / 2m`.
Shares = Float[Array, "sources 2*m"]


@checked
def mix(sources: Sequence[Energies], *, reference: Reference, n: int | None = None) -> Weights:
    """The share to draw from each source. With `n`, none is asked for more images than it has.

    Works under `jit`, with `n` static.
    """
    shares = source_shares(sources, reference)
    sizes = np.array([np.size(each) for each in sources])
    return best_weights(shares, largest_weights(sizes, n))


def source_shares(sources: Sequence[Energies], reference: Reference) -> Shares:
    if not isinstance(sources, Sized):
        raise InputError(f"sources must be a list of vectors, not {type(sources).__name__}")
    if not 1 <= len(sources) <= MAX_SOURCES:
        raise InputError(f"a mixture takes 1 to {MAX_SOURCES} sources, not {len(sources):,}")
    return jnp.stack([on_samples(_shares, each, reference) for each in sources]).astype(jnp.float32)


def _shares(x: Energies, y: Reference) -> Float[Array, " 2*m"]:
    return rank_shares(sort(x), sort(y))


def largest_weights(sizes: Int[np.ndarray, " k"], n: int | None) -> Float[np.ndarray, " k"]:
    if n is not None:
        require_room(n, int(sizes.sum()))
    return np.minimum(sizes / (n or 1), 1).astype(np.float32)


@jax.jit
def mixture_peld(shares: Shares, weights: Weights) -> Float[Array, ""]:
    return area_to_diagonal(jnp.sum(weights[:, None] * shares, axis=0))


def _on_grid(shares: Shares, points: int) -> tuple[Float[Array, "sources points"], np.ndarray]:
    middles = (np.arange(points) + 0.5) / points
    return shares[:, (middles * shares.shape[1]).astype(int)], middles.astype(np.float32)


@jax.jit
def best_weights(shares: Shares, most: Weights) -> Weights:
    heights, diagonal = _on_grid(shares, _POINTS)
    return _least_area(heights - diagonal[None], most)


def _least_area(gaps: Float[Array, "sources points"], most: Weights) -> Weights:
    """The area is a mean of absolute values, each rounded off by the softness."""

    def blend(weights: Weights) -> Array:
        return jnp.matmul(weights, gaps, precision="highest")

    def area(weights: Weights, softness: Array) -> Array:
        return jnp.sqrt(blend(weights) ** 2 + softness**2).mean()

    def derivatives(weights: Weights, softness: Array) -> tuple[Array, Array]:
        gap = blend(weights)
        size = jnp.sqrt(gap**2 + softness**2)
        curved = gaps * (softness**2 / size**3 / gap.size)[None]
        return (gaps * (gap / size)[None]).mean(axis=1), jnp.matmul(
            curved, gaps.T, precision="highest"
        )

    return minimise(area, derivatives, most) + 0 * gaps.sum()  # NaN in, NaN out.


def weight_intervals(
    shares: Shares, sizes: Int[np.ndarray, " k"], most: Float[np.ndarray, " k"], seed: int = 0
) -> Float[np.ndarray, "k 2"]:
    """The middle 95% of the best weights, when the sources and the reference are drawn again."""
    rng = np.random.default_rng(seed)
    draws = int(np.clip(_DRAWS_TIMES_SOURCES // len(sizes), _MIN_DRAWS, _MAX_DRAWS))

    def redrawn(cdf: np.ndarray, size: int) -> np.ndarray:
        masses = np.diff(np.float64(cdf), prepend=0, append=1).clip(0)
        return rng.multinomial(size, masses / masses.sum(), draws).cumsum(axis=1)[:, :-1] / size

    heights, diagonal = _on_grid(shares, _RESAMPLED_POINTS)
    sources = np.stack([redrawn(*each) for each in zip(np.asarray(heights), sizes, strict=True)], 1)
    gaps = sources - redrawn(diagonal, shares.shape[1] // 2)[:, None]
    return np.quantile(_each_least_area(jnp.float32(gaps), most), [0.025, 0.975], axis=0).T


@jax.jit
def _each_least_area(gaps: Float[Array, "draws sources points"], most: Weights) -> Array:
    return jax.lax.map(lambda each: _least_area(each, most), gaps)
