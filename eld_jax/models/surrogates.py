"""The ELD paper's Gaussian surrogates: densities of an image's features, not of its pixels."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from eld_jax.decode.preprocess import LUMA
from eld_jax.errors import InputError
from eld_jax.models.base import (
    DataSummary,
    DensityModel,
    Draws,
    Energies,
    Images,
    LossTerms,
    ModelConfig,
)
from eld_jax.nn.layers import EXACT, FLOAT32, Arithmetic, Statistic
from eld_jax.nn.pretrained import load_pretrained
from eld_jax.nn.resnet import BLOCKS, ResNet
from eld_jax.stats.features import gaussians

_VARIANCE_FLOOR = 1e-4
# A mixture of a few thousand parameters learns nothing from more images than this.
_MAX_EM_IMAGES = 200_000

Passes = Callable[[], Iterable[Images]]


class Cosines(nnx.Module):
    """Luma's lowest orthonormal DCT-II coefficients, by row plus column and then row, less DC."""

    def __init__(self, image_shape: tuple[int, int, int], coefficients: int):
        self.width = min(coefficients, image_shape[0] * image_shape[1]) - 1

    def __call__(self, images: Images, arithmetic: Arithmetic) -> Float[Array, "n width"]:
        from scipy.fft import dct  # It is slow to import, and every scorer imports this file.

        _, h, w, channels = images.shape
        rows, columns = np.divmod(np.arange(h * w), w)
        kept = np.lexsort((rows, rows + columns))[1 : self.width + 1]
        down, across = (np.float32(dct(np.eye(side), norm="ortho")) for side in (h, w))
        luma = np.array(LUMA if channels == 3 else [1], np.float32)
        spectrum = jnp.einsum(
            "nhwc,c,hi,wj->nij", images - 0.5, luma, down, across, precision=EXACT
        )
        return spectrum.reshape(-1, h * w)[:, kept]


class FeatureModel(DensityModel):
    """A mixture of diagonal Gaussians over features. One component is a plain Gaussian."""

    def __init__(self, extractor: Cosines | ResNet, components: int, width: int):
        self.extractor = extractor
        self.log_weights = Statistic(jnp.zeros(components))
        self.means = Statistic(jnp.zeros((components, width)))
        self.variances = Statistic(jnp.ones((components, width)))

    def features(self, images: Images, arithmetic: Arithmetic = FLOAT32) -> Float[Array, "n d"]:
        return self.extractor(images, arithmetic)

    @property
    def mixture(self) -> gaussians.Mixture:
        return gaussians.Mixture(self.log_weights[...], self.means[...], self.variances[...])

    def energy(self, images: Images, arithmetic: Arithmetic) -> Energies:
        return gaussians.mixture_energy(self.features(images, arithmetic), self.mixture)

    def loss(self, images: Images, draws: Draws, arithmetic: Arithmetic) -> LossTerms:
        return {"nats per feature": self.energy(images, arithmetic) / self.means.shape[1]}

    def fit(self, batches: Passes, seed: int) -> None:
        mean, variance = gaussians.moments(self._extract(batches()), full=False)
        self._set(gaussians.Mixture(np.zeros(1), mean[None], _floored(variance)[None]))

    def _extract(self, batches: Iterable[Images]) -> Iterator[Array]:
        return (_apply(self.extractor, batch) for batch in batches)

    def _set(self, mixture: gaussians.Mixture) -> None:
        for variable, value in zip(
            (self.log_weights, self.means, self.variances), mixture, strict=True
        ):
            variable.set_value(jnp.asarray(value, jnp.float32))


@jax.jit
def _apply(extractor: Cosines | ResNet, images: Images) -> Float[Array, "n d"]:
    return extractor(images, FLOAT32)


def _floored(variance: np.ndarray) -> np.ndarray:
    if not (variance > 1e-20).any():
        raise InputError("the training images' features do not vary, so there is nothing to fit")
    return np.maximum(variance, _VARIANCE_FLOOR * np.median(variance[variance > 0]))


@dataclass(frozen=True)
class DctGaussianConfig(ModelConfig):
    coefficients: int = 512

    def __post_init__(self) -> None:
        if self.coefficients < 2:
            raise InputError("model.coefficients must be at least 2, as the first is left out")

    def build(self, data: DataSummary, rngs: nnx.Rngs) -> FeatureModel:
        cosines = Cosines(data.image_shape, self.coefficients)
        return FeatureModel(cosines, 1, cosines.width)


@dataclass(frozen=True)
class DctMixtureConfig(ModelConfig):
    """Standardised coefficients, whitened along their `directions` principal components."""

    coefficients: int = 1024
    directions: int = 96
    components: int = 16
    regulariser: float = 1e-4
    iterations: int = 200

    def __post_init__(self) -> None:
        counts = self.coefficients - 1, self.directions, self.components, self.iterations
        if min(counts) < 1 or not self.regulariser > 0 or self.coefficients > 8192:
            raise InputError(f"{self} needs positive values, and at most 8,192 coefficients")

    def build(self, data: DataSummary, rngs: nnx.Rngs) -> "WhitenedMixture":
        return WhitenedMixture(self, Cosines(data.image_shape, self.coefficients))


class WhitenedMixture(FeatureModel):
    def __init__(self, config: DctMixtureConfig, cosines: Cosines):
        directions = min(config.directions, cosines.width)
        super().__init__(cosines, config.components, directions)
        self.config = config
        self.centre = Statistic(jnp.zeros((1, cosines.width)))
        self.whitening = Statistic(jnp.eye(cosines.width, directions))

    def features(self, images: Images, arithmetic: Arithmetic = FLOAT32) -> Float[Array, "n d"]:
        centred = self.extractor(images, arithmetic) - self.centre[...]
        return jnp.matmul(centred, self.whitening[...], precision=EXACT)

    def fit(self, batches: Passes, seed: int) -> None:
        mean, covariance = gaussians.moments(self._extract(batches()), full=True)
        scale = np.sqrt(_floored(np.diag(covariance)))
        values, vectors = np.linalg.eigh(covariance / np.outer(scale, scale))
        top = slice(None, -self.whitening.shape[1] - 1, -1)
        whitening = (
            vectors[:, top] / np.sqrt(np.maximum(values[top], _VARIANCE_FLOOR)) / scale[:, None]
        )
        self.centre.set_value(jnp.asarray(mean[None], jnp.float32))
        self.whitening.set_value(jnp.asarray(whitening, jnp.float32))

        parts, count = [], 0
        for features in self._extract(batches()):
            parts.append((np.asarray(features) - mean) @ whitening)
            if (count := count + len(features)) >= _MAX_EM_IMAGES:
                break
        rows, config = np.concatenate(parts), self.config
        start = gaussians.seed_mixture(rows, config.components, seed)
        self._set(gaussians.fit_mixture(rows, start, config.regulariser, config.iterations))


@dataclass(frozen=True)
class ResNetGaussianConfig(ModelConfig):
    """`weights` is a hub name or a folder. It is read when fitting; a scorer keeps its own copy."""

    depth: int = 18
    weights: str = "timm/resnet18.a1_in1k"

    def __post_init__(self) -> None:
        if self.depth not in BLOCKS:
            raise InputError(f"model.depth must be 18 or 50, not {self.depth}")

    def build(self, data: DataSummary, rngs: nnx.Rngs) -> "ResNetGaussian":
        return ResNetGaussian(self)


class ResNetGaussian(FeatureModel):
    def __init__(self, config: ResNetGaussianConfig):
        network = ResNet(config.depth)
        super().__init__(network, 1, network.width)
        self.config = config

    def fit(self, batches: Passes, seed: int) -> None:
        network = load_pretrained(self.config.weights).network
        if not isinstance(network, ResNet):
            raise InputError(f"{self.config.weights} is not a ResNet")
        if network.depth != self.config.depth:
            raise InputError(f"{self.config.weights} needs --set model.depth={network.depth}")
        self.extractor = network
        super().fit(batches, seed)
