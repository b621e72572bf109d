"""What follows from a set's second moments. On the host they are taken in float64."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from eld_jax.stats.arrays import Array, is_traced, namespace

Rows = Float[Array, "n d"]

_BLOCK = 4096


class Gaussian(NamedTuple):
    """The covariance is `root.T @ root`."""

    mean: Float[Array, " d"]
    root: Float[Array, "r d"]

    @classmethod
    def of(cls, rows: Rows) -> "Gaussian":
        xp, count = namespace(rows), len(rows)
        mean = rows.mean(axis=0, dtype=None if is_traced(rows) else float)
        if count <= rows.shape[1]:  # The covariance is singular, and the rows are its exact root.
            return cls(mean, (rows - mean[None]) / (count - 1) ** 0.5)
        values, vectors = xp.linalg.eigh(_gram(rows, lambda part: part - mean[None]) / (count - 1))
        # The ridge keeps the gradient finite.
        ridge = xp.finfo(values.dtype).eps * values.mean() + xp.finfo(values.dtype).tiny
        return cls(mean, xp.sqrt(values.clip(0) + ridge)[:, None] * vectors.T)

    def distance(self, other: "Gaussian") -> Float[Array, ""]:
        """Fréchet's, squared."""
        xp = namespace(self.root, other.root)
        # Singular values of the roots' product keep twice the digits of its square's eigenvalues.
        overlap = xp.linalg.svdvals(_product(self.root, other.root.T)).sum()
        spread = xp.sum(self.root**2) + xp.sum(other.root**2) - 2 * overlap
        return xp.sum((self.mean - other.mean) ** 2) + xp.maximum(spread, 0)


def cosine_entropy(rows: Rows) -> Float[Array, ""]:
    """Of the eigenvalues of the cosine kernel. The smaller of the two Gram matrices has them."""
    xp = namespace(rows)
    gram = (
        _gram(rows, unit) if len(rows) > rows.shape[1] else _gram(unit(_wide(rows)).T, lambda x: x)
    )
    shares = xp.linalg.eigvalsh(gram / len(rows)).clip(1e-30)
    return -xp.sum(shares * xp.log(shares))


def unit(rows: Rows) -> Rows:
    return rows / (namespace(rows).linalg.norm(rows, axis=1, keepdims=True) + 1e-30)


def _gram(rows: Rows, change: Callable[[Rows], Rows]) -> Float[Array, "d d"]:
    size = len(rows) if is_traced(rows) else _BLOCK
    parts = (change(_wide(rows[start : start + size])) for start in range(0, len(rows), size))
    return sum(_product(part.T, part) for part in parts)


def _wide(rows: Rows) -> Rows:
    return rows if is_traced(rows) else np.asarray(rows, float)


def _product(left: Array, right: Array) -> Array:
    return jnp.matmul(left, right, precision="highest") if is_traced(left, right) else left @ right
