"""The weights of several sources that match the reference best."""

from collections.abc import Callable, Sequence, Sized
from contextlib import suppress
from functools import wraps
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from eld_jax.arguments import checked
from eld_jax.errors import InputError
from eld_jax.stats.arrays import Array, is_traced, sort
from eld_jax.stats.distances.wasserstein import rank_shares
from eld_jax.stats.samples import Energies, Reference, on_samples
from eld_jax.stats.selection.shares import require_room
from eld_jax.stats.selection.simplex import Weights, minimise

MAX_SOURCES = 256
# Over all the views.
POINTS = 8192


class Gaps(NamedTuple):
    """How each source differs from the reference. A mixture's gaps are their weighted sum.

    Attributes:
        cdfs: From the diagonal, at even points, times the share of the source that has the view.
        unseen: What is added to a view's pELD for the images that lack it.
        content: The mean of features whose length is the MMD. There may be none.
    """

    cdfs: Float[Array, "*draws sources views points"]
    unseen: Float[Array, "*draws sources views"]
    content: Float[Array, "*draws sources d"]


@checked
def mix(sources: Sequence[Energies], *, reference: Reference, n: int | None = None) -> Weights:
    """The share to draw from each source. With `n`, none is asked for more images than it has.

    Works under `jit`, with `n` static.
    """
    if not isinstance(sources, Sized):
        raise InputError(f"sources must be a list of vectors, not {type(sources).__name__}")
    require_few(len(sources))
    shares = jnp.stack([on_samples(_shares, each, reference) for each in sources])
    cells, diagonal = even_points(shares.shape[1], POINTS)
    cdfs = (shares[:, cells].astype(jnp.float32) - diagonal[None])[:, None]
    gaps = Gaps(cdfs, jnp.zeros((len(sources), 1)), jnp.zeros((len(sources), 0)))
    return best_weights(gaps, largest_weights(np.array([np.size(each) for each in sources]), n))


def require_few(count: int) -> None:
    if not 1 <= count <= MAX_SOURCES:
        raise InputError(f"a mixture takes 1 to {MAX_SOURCES} sources, not {count:,}")


def _shares(x: Energies, y: Reference) -> Float[Array, " 2*m"]:
    return rank_shares(sort(x), sort(y))


def largest_weights(sizes: Int[np.ndarray, " k"], n: int | None) -> Float[np.ndarray, " k"]:
    if n is not None:
        require_room(n, int(sizes.sum()))
    return np.minimum(sizes / (n or 1), 1).astype(np.float32)


def even_points(cells: int, count: int) -> tuple[Int[np.ndarray, " count"], np.ndarray]:
    """Ranks that are evenly spaced, after the cell that each lies in."""
    middles = (np.arange(count) + 0.5) / count
    return (middles * cells).astype(int), middles.astype(np.float32)


def _on_the_host(function: Callable[..., Array]) -> Callable[..., Array]:
    """Hundreds of tiny steps, each of which would wait for an accelerator."""

    @wraps(function)
    def call(*arguments: Any) -> Array:
        if is_traced(*jax.tree.leaves(arguments)):
            return function(*arguments)
        with suppress(RuntimeError):  # JAX_PLATFORMS may leave the CPU out.
            arguments = jax.device_put(arguments, jax.local_devices(backend="cpu")[0])
        with jax.core.eval_context():
            return jax.device_put(np.asarray(function(*arguments)))

    return call


@_on_the_host
@jax.jit
def best_weights(gaps: Gaps, most: Weights) -> Weights:
    """They minimise the root of the views' mean square pELD plus the square MMD."""

    def distance(weights: Weights, softness: Array) -> Array:
        cdfs, unseen, content = (jnp.tensordot(weights, x, 1, precision="highest") for x in gaps)
        # A pELD is a mean of absolute values, each rounded off by the softness.
        pelds = jnp.sqrt(cdfs**2 + softness**2).mean(axis=1) + unseen
        return jnp.sqrt(jnp.mean(pelds**2) + jnp.sum(content**2))

    return minimise(distance, most) + 0 * gaps.cdfs.sum()  # NaN in, NaN out.


@_on_the_host
@jax.jit
def best_weights_of_each(draws: Gaps, most: Weights) -> Float[Array, "draws sources"]:
    return jax.lax.map(lambda each: best_weights(each, most), draws)
