"""The ELD paper's metrics on feature vectors."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int
from scipy import optimize

from eld_jax.stats.features.content import Features, Pairing, Scalar, as_rows
from eld_jax.stats.features.neighbours import most_alike

COMPONENTS = 128
NEIGHBOURS = 3
_RIDGE = 1e-6
_RANDOM_STARTS = 8

_dot = partial(jnp.matmul, precision="highest")


class Coverage(NamedTuple):
    """`paper_recall` is the ELD paper's: a precision that asks the nearest real point alone."""

    precision: Scalar
    recall: Scalar
    paper_recall: Scalar


def _covariance(rows: Float[Array, "n d"]) -> Float[Array, "d d"]:
    centred = rows - rows.mean(axis=0, keepdims=True)
    return _dot(centred.T, centred) / (len(rows) - 1)


def common_space(sets: Sequence[Features], components: int = COMPONENTS) -> list[Array]:
    """The sets, standardised together and projected on their union's top principal components."""
    arrays = as_rows(*sets)
    ends = np.cumsum([len(each) for each in arrays[:-1]])
    return jnp.split(_principal(jnp.concatenate(arrays), components), ends)


@partial(jax.jit, static_argnames="components")
def _principal(rows: Float[Array, "n d"], components: int) -> Float[Array, "n k"]:
    deviation = rows.std(axis=0, keepdims=True)
    scaled = (rows - rows.mean(axis=0, keepdims=True)) / jnp.where(deviation > 0, deviation, 1)
    return _dot(scaled, jnp.linalg.eigh(_covariance(scaled))[1][:, -components:])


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


def precision_recall(features: Features, *, reference: Features) -> Coverage:
    """By third-neighbour balls (Kynkäänniemi et al., 2019).

    Precision is the share of the set inside the reference's balls, and recall the other way round.
    """
    pair = Pairing.of(features, reference, NEIGHBOURS)
    in_nearest = pair.overlap.distances < pair.nearest(pair.real.cloud.radii)
    return Coverage(*pair.prdc[:2], pair.share(in_nearest))


def nearest_real(
    features: Features, *, reference: Features
) -> tuple[Float[Array, " n"], Int[Array, " n"]]:
    """One minus the cosine to the nearest real image, and its index. The mean is "NN mean"."""
    rows, real = as_rows(features, reference, least=1)
    cosines, places = most_alike(rows, real, 1)
    return 1 - cosines[:, 0], places[:, 0]


def effective_classes(classes: Int[ArrayLike, " n"]) -> float:
    """The exponential of the entropy of the classes' frequencies."""
    shares = np.unique(classes, return_counts=True)[1] / np.size(classes)
    return float(np.exp(-np.sum(shares * np.log(shares))))


def effective_rank(features: Features) -> Scalar:
    """The participation ratio of the covariance's eigenvalues: 0 if the features do not vary."""
    covariance = _covariance(jnp.asarray(*as_rows(features)))
    return jnp.nan_to_num(1 / jnp.sum((covariance / jnp.trace(covariance)) ** 2))
