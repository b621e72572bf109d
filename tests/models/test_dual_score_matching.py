import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import norm

from eld_jax.models import dual_score_matching as dsm

VARIANCE, SIZE = 0.05, 50


def ideal_energy(y, t):
    """-log p of N(0, VARIANCE) pixels with noise of variance t."""
    total = VARIANCE + t
    return (jnp.sum(y**2, axis=1) / total + SIZE * jnp.log(2 * jnp.pi * total)) / 2


@pytest.fixture
def gaussian(rng):
    x, z = np.float32(rng.normal(size=(2, 20_000, SIZE)))
    return x * VARIANCE**0.5, z


@pytest.mark.parametrize("t", [1e-3, 0.05, 2.0])
def test_errors_of_the_ideal_energy_have_their_closed_form(gaussian, t):
    x, z = gaussian
    space, time = dsm.score_errors(ideal_energy, x, jnp.full(len(x), t), z)
    noise_share = t / (VARIANCE + t)
    assert space.mean() == pytest.approx(1 - noise_share, rel=0.01)
    assert time.mean() == pytest.approx((1 - noise_share**2) / (2 * SIZE), rel=0.04)


def test_only_the_time_term_sees_an_offset_between_noise_levels(gaussian):
    x, z = gaussian
    t = jnp.full(len(x), 0.05)
    space, time = dsm.score_errors(ideal_energy, x, t, z)
    tilted = dsm.score_errors(lambda y, t: ideal_energy(y, t) + 0.1 * SIZE * jnp.log(t), x, t, z)
    np.testing.assert_allclose(tilted[0], space, rtol=1e-6)
    assert tilted[1].mean() - time.mean() == pytest.approx(0.1**2, rel=0.05)


def test_normalising_recovers_the_log_density(gaussian):
    x = gaussian[0][:256]

    def unnormalised(y, t):
        return ideal_energy(y, t) - 123.0

    constant = dsm.normalising_offsets(unnormalised, x, jax.random.key(0)).mean()
    exact = -norm.logpdf(x, scale=VARIANCE**0.5).sum(axis=1)
    np.testing.assert_allclose(unnormalised(x, jnp.zeros(len(x))) + constant, exact, atol=0.02)


def test_noise_levels_are_log_uniform_over_the_published_range():
    decades = np.log10(dsm.noise_variance(jnp.linspace(0, 1, 13)))
    np.testing.assert_allclose(decades, range(-9, 4), atol=1e-5)
