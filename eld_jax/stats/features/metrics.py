"""The ELD paper's metrics on feature vectors. Distances come in blocks, so memory is linear."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int
from scipy import optimize

from eld_jax.arguments import as_numbers
from eld_jax.errors import InputError

Features = Float[ArrayLike, "n d"]
Scalar = Float[Array, ""]

COMPONENTS = 128
NEIGHBOURS = 3
_BLOCK = 512
_RIDGE = 1e-6
_RANDOM_STARTS = 8

_dot = partial(jnp.matmul, precision="highest")


class Coverage(NamedTuple):
    """`paper_recall` is the ELD paper's: a precision that asks the nearest real point alone."""

    precision: Scalar
    recall: Scalar
    paper_recall: Scalar


def _checked(*sets: Features, least: int = 2) -> list[Array]:
    arrays = [
        jnp.asarray(s if isinstance(s, jax.Array) else as_numbers(s, "features"), jnp.float32)
        for s in sets
    ]
    shapes = [list(each.shape) for each in arrays]
    if any(len(shape) != 2 or shape[0] < least or shape[1] != shapes[0][1] for shape in shapes):
        raise InputError(
            f"features must be [n, d] with one d and n of {least} or more, not {shapes}"
        )
    return arrays


def _covariance(rows: Float[Array, "n d"]) -> Float[Array, "d d"]:
    centred = rows - rows.mean(axis=0, keepdims=True)
    return _dot(centred.T, centred) / (len(rows) - 1)


def common_space(sets: Sequence[Features], components: int = COMPONENTS) -> list[Array]:
    """The sets, standardised together and projected on their union's top principal components."""
    arrays = _checked(*sets)
    ends = np.cumsum([len(each) for each in arrays[:-1]])
    return jnp.split(_principal(jnp.concatenate(arrays), components), ends)


@partial(jax.jit, static_argnames="components")
def _principal(rows: Float[Array, "n d"], components: int) -> Float[Array, "n k"]:
    deviation = rows.std(axis=0, keepdims=True)
    scaled = (rows - rows.mean(axis=0, keepdims=True)) / jnp.where(deviation > 0, deviation, 1)
    return _dot(scaled, jnp.linalg.eigh(_covariance(scaled))[1][:, -components:])


def fid(features: Features, *, reference: Features) -> Scalar:
    """The Fréchet distance between Gaussians fitted to the two sets, in the space given."""
    x, y = _checked(features, reference)
    return _frechet(x.mean(axis=0), _covariance(x), y.mean(axis=0), _root(_covariance(y)))


@jax.jit
def _root(covariance: Float[Array, "d d"]) -> Float[Array, "d d"]:
    values, vectors = jnp.linalg.eigh(covariance)
    return vectors * jnp.sqrt(values.clip(0) + _RIDGE)[None]


@jax.jit
def _frechet(mean: Array, covariance: Array, real_mean: Array, real_root: Array) -> Scalar:
    # Singular values of the roots' product keep twice the digits of the eigenvalues of its square.
    root = _root(covariance)
    overlap = jnp.linalg.svdvals(_dot(root.T, real_root)).sum()
    spread = jnp.sum(root**2) + jnp.sum(real_root**2) - 2 * overlap
    return jnp.sum((mean - real_mean) ** 2) + jnp.maximum(spread, 0)


def fid_weights(
    sources: Sequence[Features],
    *,
    reference: Features,
    most: Float[np.ndarray, " k"],
    seed: int = 0,
) -> Float[np.ndarray, " k"]:
    """The mixture of the sources with the least FID, with no weight over `most`."""
    *projected, real = (
        np.asarray(each, np.float64) for each in common_space([*sources, reference])
    )
    means = np.stack([each.mean(axis=0) for each in projected]) - real.mean(axis=0)
    covariances = [np.atleast_2d(np.cov(each.T)) for each in (*projected, real)]
    *seconds, target = covariances + _RIDGE * np.eye(real.shape[1])
    squares = seconds + means[:, :, None] * means[:, None]
    root = np.linalg.cholesky(target)

    def value_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        mean = weights @ means
        covariance = np.tensordot(weights, squares, 1) - np.outer(mean, mean)
        values, vectors = np.linalg.eigh(root.T @ covariance @ root)
        roots, basis = np.sqrt(values.clip(_RIDGE**2)), root @ vectors
        value = mean @ mean + np.trace(covariance + target) - 2 * roots.sum()
        slope = np.eye(len(mean)) - (basis / roots) @ basis.T
        gradient = np.tensordot(squares, slope, 2) + 2 * means @ (mean - slope @ mean)
        return value / np.trace(target), gradient / np.trace(target)

    starts = np.random.default_rng(seed).dirichlet(np.ones(len(sources)), _RANDOM_STARTS)
    whole = optimize.LinearConstraint(np.ones(len(sources)), 1, 1)
    settings = {"jac": True, "bounds": optimize.Bounds(0, most), "constraints": whole}
    results = (
        optimize.minimize(value_and_gradient, np.minimum(start, most), method="SLSQP", **settings)
        for start in (np.float64(most / most.sum()), *starts)
    )
    return min(results, key=lambda result: (not result.success, result.fun)).x.clip(0)


def _by_blocks(reduce: Callable[[Array], tuple], rows: Array, others: Array) -> tuple:
    """`reduce` of each row's squared distances to `others`."""
    centre = others.mean(axis=0, keepdims=True)
    rows, others = rows - centre, others - centre
    sizes = jnp.sum(others**2, axis=1)
    return jax.lax.map(
        lambda row: reduce(jnp.sum(row**2) + sizes - 2 * _dot(others, row)), rows, batch_size=_BLOCK
    )


def precision_recall(features: Features, *, reference: Features) -> Coverage:
    """By third-neighbour balls (Kynkäänniemi et al., 2019).

    Precision is the share of the set inside the reference's balls, and recall the other way round.
    """
    return _precision_recall(*_checked(features, reference, least=NEIGHBOURS + 1))


@jax.jit
def _precision_recall(x: Float[Array, "n d"], y: Float[Array, "m d"]) -> Coverage:
    def inside(rows: Array, centres: Array) -> tuple:
        # The nearest is the point itself.
        (radii,) = _by_blocks(
            lambda d: (-jax.lax.top_k(-d, NEIGHBOURS + 1)[0][-1],), centres, centres
        )
        return _by_blocks(
            lambda d: ((d <= radii).any(), d.min() <= radii[d.argmin()]), rows, centres
        )

    (in_any, in_nearest), (covered, _) = inside(x, y), inside(y, x)
    return Coverage(in_any.mean(), covered.mean(), in_nearest.mean())


def nearest_real(
    features: Features, *, reference: Features
) -> tuple[Float[Array, " n"], Int[Array, " n"]]:
    """One minus the cosine to the nearest real image, and its index. The mean is "NN mean"."""
    return _nearest_real(*_checked(features, reference, least=1))


@jax.jit
def _nearest_real(x: Float[Array, "n d"], y: Float[Array, "m d"]) -> tuple:
    x, y = (rows / (jnp.linalg.norm(rows, axis=1, keepdims=True) + 1e-30) for rows in (x, y))
    return _by_blocks(lambda d: (d.min().clip(0) / 2, d.argmin()), x, y)


def effective_classes(classes: Int[ArrayLike, " n"]) -> float:
    """The exponential of the entropy of the classes' frequencies."""
    shares = np.unique(classes, return_counts=True)[1] / np.size(classes)
    return float(np.exp(-np.sum(shares * np.log(shares))))


def effective_rank(features: Features) -> Scalar:
    """The participation ratio of the covariance's eigenvalues: 0 if the features do not vary."""
    covariance = _covariance(*_checked(features))
    return jnp.nan_to_num(1 / jnp.sum((covariance / jnp.trace(covariance)) ** 2))
