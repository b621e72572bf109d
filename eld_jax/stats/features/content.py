"""The metrics of FD-DINOv2's suite (Stein et al., 2023), on any features."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Float

from eld_jax.arguments import as_numbers, checked
from eld_jax.errors import InputError
from eld_jax.narrowing import in_32_bits
from eld_jax.stats.arrays import Array, is_traced, namespace
from eld_jax.stats.features.neighbours import Cloud, Overlap
from eld_jax.stats.features.spectra import Gaussian, Rows, cosine_entropy

Features = Float[ArrayLike, "n d"]
Scalar = Float[Array, ""]

NEIGHBOURS = 5
# By its features alone, a copy lies within this share of the radius of a real image's ball.
_COPY_RADIUS = 1 / 3


class Prdc(NamedTuple):
    precision: Scalar
    recall: Scalar
    density: Scalar
    coverage: Scalar


class ContentMetrics(NamedTuple):
    fd: Scalar
    kd: Scalar
    precision: Scalar
    recall: Scalar
    density: Scalar
    coverage: Scalar
    vendi: Scalar
    authenticity: Scalar
    memorised: Scalar


def as_rows(*sets: Features, least: int = 2) -> list[Rows]:
    """In float32. Those that are not traced come to the host."""
    arrays = [
        (each if is_traced(each) else as_numbers(each, "features")).astype(np.float32, copy=False)  # type: ignore[union-attr]
        for each in sets
    ]
    shapes = [list(each.shape) for each in arrays]
    if any(len(s) != 2 or s[0] < least or not 0 < s[1] == shapes[0][1] for s in shapes):
        raise InputError(
            f"features must be [n, d], of one width and with {least} or more rows, not "
            + " and ".join(map(str, shapes))
        )
    if not all(is_traced(each) or np.isfinite([each.min(), each.max()]).all() for each in arrays):
        raise InputError("a feature is not finite")
    return arrays


@dataclass(frozen=True, eq=False)
class RealFeatures:
    """What is worked out once for a reference, however many sets are compared with it."""

    rows: Rows
    neighbours: int = NEIGHBOURS

    @cached_property
    def gaussian(self) -> Gaussian:
        return Gaussian.of(self.rows)

    @cached_property
    def cloud(self) -> Cloud:
        return Cloud.of(self.rows, self.neighbours)


class Pairing:
    """A set against a reference."""

    def __init__(self, rows: Rows, real: RealFeatures):
        self._rows, self.real = rows, real
        own = Cloud.of(rows, real.neighbours, real.cloud.centre)
        self.overlap = Overlap.of(own, real.cloud)
        self.kd = own.kernel + real.cloud.kernel - 2 * self.overlap.kernel
        self._xp = namespace(self.kd)

    @classmethod
    def of(cls, features: Features, reference: Features, k: int = NEIGHBOURS) -> "Pairing":
        if k < 1:
            raise InputError(f"neighbours must be at least 1, not {k}")
        rows, real = as_rows(features, reference, least=k + 1)
        return cls(rows, RealFeatures(real, k))

    def nearest(self, of_real: Array) -> Array:
        """For each of the set, its nearest real image's value."""
        return self._xp.take(of_real, self.overlap.nearest)

    def share(self, values: Array) -> Scalar:
        """Comparisons with NaN are false, which must not pass for a result."""
        return values.mean() + 0 * self.kd

    @property
    def prdc(self) -> Prdc:
        found, is_covered = self.overlap, self.overlap.real_distances < self.real.cloud.radii
        density = found.balls / self.real.neighbours
        return Prdc(*map(self.share, (found.balls > 0, found.is_recalled, density, is_covered)))

    @property
    def authenticity(self) -> Scalar:
        return self.share(self.nearest(self.real.cloud.gaps) < self.overlap.distances)

    @property
    def memorised(self) -> Scalar:
        radii = self.nearest(self.real.cloud.radii)
        return self.share(self.overlap.distances <= _COPY_RADIUS**2 * radii)

    @property
    def metrics(self) -> ContentMetrics:
        fd = Gaussian.of(self._rows).distance(self.real.gaussian)
        variety = self._xp.exp(cosine_entropy(self._rows))
        return ContentMetrics(fd, self.kd, *self.prdc, variety, self.authenticity, self.memorised)


def _in_jax(result: Any) -> Any:
    return jax.tree.map(jnp.float32, result)


@in_32_bits
def content_metrics(features: Features, *, reference: Features) -> ContentMetrics:
    """All of them, from one pass over the distances."""
    return _in_jax(Pairing.of(features, reference).metrics)


@in_32_bits
def fid(features: Features, *, reference: Features) -> Scalar:
    """The Fréchet distance between Gaussians fitted to the two sets, in the space given."""
    own, real = map(Gaussian.of, as_rows(features, reference))
    return _in_jax(own.distance(real))


@in_32_bits
def kd(features: Features, *, reference: Features) -> Scalar:
    """The unbiased squared MMD with the kernel `(x . y / d + 1) ** 3`, over all pairs."""
    return _in_jax(Pairing.of(features, reference, 1).kd)


@checked
def prdc(features: Features, *, reference: Features, neighbours: int = NEIGHBOURS) -> Prdc:
    """By Kynkäänniemi et al. (2019), and by Naeem et al. (2020) for density and coverage."""
    return _in_jax(Pairing.of(features, reference, neighbours).prdc)


@in_32_bits
def vendi(features: Features) -> Scalar:
    """The effective number of distinct rows (Friedman and Dieng, 2023), by the cosine kernel."""
    (rows,) = as_rows(features, least=1)
    return _in_jax(namespace(rows).exp(cosine_entropy(rows)))


@in_32_bits
def authenticity(features: Features, *, reference: Features) -> Scalar:
    """The share that lie further from their nearest real row than it does from its own nearest."""
    return _in_jax(Pairing.of(features, reference, 1).authenticity)


@in_32_bits
def memorised(features: Features, *, reference: Features) -> Scalar:
    """The share within a third of the way from their nearest real row to its fifth neighbour."""
    return _in_jax(Pairing.of(features, reference).memorised)
