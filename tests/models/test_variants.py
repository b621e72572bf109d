"""The variants' mathematics, against closed forms, SciPy and scikit-learn."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from scipy import fft, stats
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler

from eld_jax.models import bounds, diffusion
from eld_jax.models.base import DataSummary
from eld_jax.models.flow import FlowConfig
from eld_jax.models.surrogates import DctGaussianConfig, DctMixtureConfig
from eld_jax.nn.coupling import logistic_log_density
from eld_jax.nn.layers import FLOAT32
from tests.helpers import textures


def shaken_flow(shape, rng, size=0.3, **settings):
    model = FlowConfig(width=4, depth=1, **settings).build(DataSummary(shape), nnx.Rngs(0))
    return jax.tree.map(
        lambda w: jnp.asarray(np.float32(w + size * rng.normal(size=w.shape))), model
    )


def test_the_flow_inverts_and_its_log_determinant_is_its_jacobians(rng):
    network = shaken_flow((4, 4, 1), rng, 0.1, levels=2, couplings=(2, 1)).network
    shapes = [(1, 4, 4, 1), *((1, *shape) for shape in network.noise_shapes(4, 4))]
    ends = np.cumsum([np.prod(shape) for shape in shapes])

    def forward(flat):
        x, *noises = (p.reshape(s) for p, s in zip(jnp.split(flat, ends[:-1]), shapes, strict=True))
        latents, log_det = network(x, noises)
        return jnp.concatenate([z.ravel() for z in latents]), (latents, log_det)

    flat = np.float32(rng.normal(0, 0.1, ends[-1]))
    jacobian, (latents, log_det) = jax.jit(jax.jacfwd(forward, has_aux=True))(flat)
    assert jacobian.shape == (22, 22)
    assert float(log_det[0]) == pytest.approx(np.linalg.slogdet(np.float64(jacobian))[1], abs=1e-3)
    np.testing.assert_allclose(jax.jit(network.inverse)(latents).ravel(), flat[:16], atol=1e-4)
    np.testing.assert_allclose(
        logistic_log_density(flat[None]), stats.logistic.logpdf(flat).sum(), 1e-5
    )


@pytest.mark.parametrize("noise_channels", [0, 1])
def test_the_flows_density_integrates_to_one_in_two_dimensions(noise_channels, rng):
    model = shaken_flow(
        (1, 1, 2), rng, 0.2, levels=0, couplings=(2, 2), noise_channels=noise_channels
    )
    axis = np.linspace(-15, 15, 400, dtype=np.float32)
    grid = np.stack(np.meshgrid(axis, axis), -1).reshape(-1, 1, 1, 2)
    uniform = np.float32(rng.uniform(size=(len(grid), model.draw_size((1, 1, 2)))))
    weights = np.exp(jax.jit(lambda x, u: model.log_weight(x, u, FLOAT32))(grid, uniform))
    assert weights.sum() * (axis[1] - axis[0]) ** 2 == pytest.approx(
        1, abs=0.03 if noise_channels else 2e-3
    )


def test_importance_weighting_tightens_the_flows_bound(rng):
    images = np.float32(rng.uniform(size=(8, 1, 1, 2)))

    model = shaken_flow((1, 1, 2), rng, 0.15, levels=0, couplings=(1, 1), budget=4096)
    # The one noise channel is integrated out on a grid, at the centre of each pixel's level.
    grid = np.repeat((np.arange(4000) + 0.5) / 4000, 8)
    uniform = np.float32(np.column_stack([np.full((len(grid), 2), 0.5), grid]))
    weigh = jax.jit(lambda x, u: model.log_weight(x, u, FLOAT32))
    weights = np.reshape(weigh(np.tile(images, (4000, 1, 1, 1)), uniform), (4000, 8))
    exact, loose = -np.log(np.exp(weights).mean(0)).mean(), -weights.mean()
    tight = float(jax.jit(lambda x: model.energy(x, FLOAT32))(images).mean())
    assert abs(tight - exact) < (loose - exact) / 3


@pytest.mark.parametrize("deviation", [0.02, 0.2])
def test_the_diffusion_bound_with_the_ideal_denoiser_is_the_gaussians_entropy(deviation, rng):
    images = np.float32(np.round(255 * (0.5 + rng.normal(0, deviation / 2, (4, 64, 64, 1)))) / 255)

    def predict(y, variance, _):
        t = variance.reshape(-1, 1, 1, 1)
        return jnp.sqrt(t) * y / (deviation**2 + t)

    config = bounds.StochasticConfig(budget=64)
    bound = jax.jit(lambda x: diffusion.variational_bound(predict, x, config))(images) / 64**2
    entropy = stats.norm(scale=deviation).entropy() - np.log(2 / 255)
    assert float(bound.mean()) == pytest.approx(entropy, rel=0.02)


def test_the_reconstruction_term_is_a_softmax_over_all_levels(rng):
    levels, noise = np.array([0, 1, 128, 255]), rng.normal(size=4)
    y = 2 * levels / 255 - 1 + diffusion.MIN_SIGMA * noise
    fits = stats.norm.pdf(y[:, None], np.linspace(-1, 1, 256), diffusion.MIN_SIGMA)
    expected = -np.log(fits[np.arange(4), levels] / fits.sum(1))
    shaped = (np.float32(each).reshape(4, 1, 1, 1) for each in (levels / 255, noise))
    np.testing.assert_allclose(diffusion.reconstruction_term(*shaped), expected, atol=1e-5)


def test_stratified_draws_are_each_uniform_in_their_part():
    draws = np.array([bounds.stratified(np.random.RandomState(seed), 4) for seed in range(500)])
    for part, column in enumerate(draws.T):
        assert stats.kstest(4 * column - part, "uniform").pvalue > 0.01


def zigzag(images, count):
    order = sorted(np.ndindex(images.shape[1:3]), key=lambda p: (sum(p), p[0]))[1:count]
    return fft.dctn(images[..., 0], axes=(1, 2), norm="ortho")[:, *np.transpose(order)]


def fitted(config, images):
    model = config.build(DataSummary(images.shape[1:]), nnx.Rngs(0))
    model.fit(lambda: np.split(images, 4), 0)
    return model


def test_the_dct_gaussian_against_scipy():
    images = np.float32(textures(200)[:, :12] / 255)
    features = zigzag(images, 40)
    expected = -stats.norm.logpdf(features, features.mean(0), features.std(0)).sum(1)
    energies = fitted(DctGaussianConfig(40), images).energy(images, FLOAT32)
    np.testing.assert_allclose(energies, expected, atol=1e-2)


def test_the_dct_mixture_whitens_as_scikit_learn_does():
    images = np.float32(textures(200) / 255)
    model = fitted(DctMixtureConfig(40, directions=6, components=3), images)
    theirs = PCA(6, whiten=True).fit_transform(StandardScaler().fit_transform(zigzag(images, 40)))
    np.testing.assert_allclose(
        np.abs(model.features(images)), np.abs(theirs), rtol=0.004, atol=1e-3
    )
    assert model.energy(images, FLOAT32).mean() < -stats.norm.logpdf(theirs).sum(1).mean() - 1
