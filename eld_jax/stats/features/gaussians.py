"""Diagonal Gaussians and their mixtures. Fitting is on the host, in float64."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

_TOLERANCE = 1e-4


class Moments(NamedTuple):
    """`spread` is the variances, or the whole covariance."""

    mean: Float[np.ndarray, " d"]
    spread: Float[np.ndarray, "d *d"]


class Mixture(NamedTuple):
    log_weights: Float[ArrayLike, " k"]
    means: Float[ArrayLike, "k d"]
    variances: Float[ArrayLike, "k d"]


def moments(batches: Iterable[Float[ArrayLike, "n d"]], *, full: bool) -> Moments:
    """In one pass. Sums are taken about the first batch's mean, so that no digits cancel."""
    count = 0
    origin = first = second = np.zeros(1)
    for batch in batches:
        rows = np.asarray(batch, np.float64)
        origin = rows.mean(axis=0) if count == 0 else origin
        rows = rows - origin
        count += len(rows)
        first = first + rows.sum(axis=0)
        second = second + (rows.T @ rows if full else (rows**2).sum(axis=0))
    offset = first / count
    return Moments(
        origin + offset, second / count - (np.outer(offset, offset) if full else offset**2)
    )


def mixture_energy(rows: Float[Array, "n d"], mixture: Mixture) -> Float[Array, " n"]:
    log_weights, means, variances = (jnp.asarray(part)[None] for part in mixture)
    each = ((rows[:, None] - means) ** 2 / variances + jnp.log(2 * math.pi * variances)).sum(-1)
    return -jax.nn.logsumexp(log_weights - each / 2, axis=1)


def seed_mixture(rows: Float[np.ndarray, "n d"], components: int, seed: int) -> Mixture:
    """Equal, wide components at rows that lie far apart, as in k-means++."""
    rng = np.random.default_rng(seed)
    chosen, nearest = [], np.ones(len(rows))
    for index in range(components):
        chosen.append(rows[rng.choice(len(rows), p=nearest / nearest.sum())])
        distance = ((rows - chosen[-1]) ** 2).sum(axis=1) + 1e-12
        nearest = np.minimum(nearest, distance) if index else distance
    variances = np.tile(rows.var(axis=0) + 1e-6, (components, 1))
    return Mixture(np.full(components, -math.log(components)), np.stack(chosen), variances)


def fit_mixture(
    rows: Float[np.ndarray, "n d"], start: Mixture, regulariser: float, iterations: int
) -> Mixture:
    """Expectation-maximisation, until the mean log-likelihood stops rising."""
    log_weights, means, variances = map(np.asarray, start)
    squares, before = rows**2, -np.inf
    for _ in range(iterations):
        constant = (means**2 / variances + np.log(2 * np.pi * variances)).sum(axis=1)
        joint = (
            log_weights
            + rows @ (means / variances).T
            - (squares @ (1 / variances).T + constant) / 2
        )
        likelihood = np.logaddexp.reduce(joint, axis=1, keepdims=True)
        shares = np.exp(joint - likelihood)
        sizes = shares.sum(axis=0)[:, None] + 1e-12
        means = shares.T @ rows / sizes
        variances = np.maximum(shares.T @ squares / sizes - means**2, 0) + regulariser
        log_weights = np.log(sizes[:, 0] / sizes.sum())
        if abs(likelihood.mean() - before) < _TOLERANCE:
            break
        before = likelihood.mean()
    return Mixture(log_weights, means, variances)
