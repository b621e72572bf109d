import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import percentileofscore, wasserstein_distance

from eld_jax import InputError, eld, peld, percentile_ranks


def brute_force_peld(x, y):
    """Integrates |u_i - q| over each candidate's share of the quantiles q, in float64."""
    y = np.sort(np.asarray(y, np.float64))
    x = np.sort(np.asarray(x, np.float64))
    u = (np.searchsorted(y, x, "left") + np.searchsorted(y, x, "right")) / (2 * len(y))
    edges = np.arange(len(x) + 1) / len(x)
    low, high = edges[:-1] - u, edges[1:] - u
    return np.sum(high * np.abs(high) - low * np.abs(low)) / 2


def samples(size):
    """Few sizes, as each compiles; small integers and both zeros, so that ties are common."""
    value = st.integers(-3, 3).map(float) | st.just(-0.0) | st.floats(2**-10, 2**10, width=32)
    return st.lists(value, min_size=size, max_size=size).map(np.float32)


@given(samples(1) | samples(7) | samples(12), samples(1) | samples(9))
def test_distances_match_independent_ones(x, y):
    assert peld(x, reference=y) == pytest.approx(brute_force_peld(x, y), abs=1e-6)
    assert eld(x, reference=y) == pytest.approx(wasserstein_distance(x, y), rel=1e-5)


@given(samples(7), samples(9))
def test_ranks_are_mid_ranks(x, y):
    expected = percentileofscore(y, x, kind="mean") / 100
    np.testing.assert_allclose(percentile_ranks(x, reference=y), expected, atol=1e-6)


@pytest.mark.parametrize(("x", "expected"), [(1.5, 0.25), (-9, 0.5), (9, 0.5), (0.5, 0.3125)])
def test_one_candidate(x, expected):
    assert peld([x], reference=[0, 1, 2, 3]) == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("shift", [0, 0.5])
def test_ten_million_candidates(rng, shift):
    x = np.round(rng.standard_normal(10**7, np.float32) + shift, 3)
    y = np.round(rng.standard_normal(50_000, np.float32), 3)
    assert peld(x, reference=y) == pytest.approx(brute_force_peld(x, y), abs=1e-6)


def test_eld_of_large_close_samples_with_an_outlier(rng):
    x, y = (rng.normal(-9000, 3000, n).astype(np.float32) for n in (10**6, 50_001))
    x[0] = 1e7
    assert eld(x, reference=y) == pytest.approx(wasserstein_distance(x, y), rel=1e-5)


def test_float64_differences_that_float32_would_lose(rng):
    x, y = 1e9 + rng.normal(0.3, 1, 500), 1e9 + rng.normal(size=700)
    assert peld(x, reference=y) == pytest.approx(brute_force_peld(x, y), abs=1e-6)
    assert eld(x, reference=y) == pytest.approx(wasserstein_distance(x, y), rel=1e-5)


def test_peld_ignores_an_increasing_map(rng):
    x, y = rng.normal(0.3, 1, 500), rng.normal(size=700)
    assert peld(np.exp(50 * x), reference=np.exp(50 * y)) == peld(x, reference=y)


@pytest.mark.parametrize("statistic", [peld, eld, percentile_ranks])
def test_jit_and_vmap(rng, statistic):
    x, y = rng.normal(size=(3, 7)).astype(np.float32), rng.normal(size=9).astype(np.float32)
    batched = jax.jit(jax.vmap(lambda row: statistic(row, reference=y)))(x)
    np.testing.assert_allclose(batched, [statistic(row, reference=y) for row in x], rtol=1e-6)


@pytest.mark.parametrize(("n", "m"), [(7, 12), (12, 7), (6, 6)])
def test_eld_gradient_matches_finite_differences(rng, n, m):
    both = rng.normal(size=n + m)
    gradient = jax.grad(lambda v: eld(v[:n], reference=v[n:]))(jnp.asarray(both))
    steps = [both + sign * 1e-6 * np.eye(n + m) for sign in (1, -1)]
    up, down = (np.array([wasserstein_distance(v[:n], v[n:]) for v in side]) for side in steps)
    np.testing.assert_allclose(gradient, (up - down) / 2e-6, atol=1e-5)


@pytest.mark.parametrize("statistic", [peld, eld])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_values_that_are_not_finite_never_give_a_number(statistic, bad):
    x, y = np.float32([0, bad, 1]), np.float32([0, 1])
    with pytest.raises(InputError, match="index 1"):
        statistic(x, reference=y)
    assert np.isnan(jax.jit(lambda x: statistic(x, reference=y))(x))


@pytest.mark.parametrize(("x", "y"), [([], [1]), (np.ones((2, 3)), [1]), ([1], None)])
def test_bad_samples_are_refused(x, y):
    with pytest.raises(InputError):
        peld(x, reference=y)


def test_reference_is_keyword_only():
    with pytest.raises(TypeError):
        peld([1.0], [2.0])
