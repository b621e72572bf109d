import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm, percentileofscore, wasserstein_distance

from eld_jax import Regime, band_mass, count_duplicates, shift, spread_ratio, summarise
from tests.stats.test_distances import brute_force_peld


def normal(n, mean=0.0, sd=1.0):
    return np.float32(norm.ppf((np.arange(n) + 0.5) / n, mean, sd))


@pytest.mark.parametrize(
    ("mean", "sd", "regime"),
    [
        (0, 1, "matched"),
        (-0.5, 1, "too-smooth"),
        (0.5, 1, "too-noisy"),
        (-3, 0.1, "too-smooth"),
        (3, 0.1, "too-noisy"),
        (-0.3, 0.4, "over-concentrated"),
        (0.3, 2, "broad-shifted"),
    ],
)
@pytest.mark.parametrize("unit", [1, 4000])
def test_regimes_in_any_unit(mean, sd, regime, unit):
    summary = summarise(unit * normal(200, mean, sd), reference=unit * normal(2500))
    assert Regime(int(summary.regime)).label == regime


@pytest.mark.parametrize("distinct", [1, 2, 3, 10])
def test_a_sample_with_few_values_matches_itself(rng, distinct):
    for x in (np.arange(200) % distinct, rng.integers(distinct, size=200)):
        assert summarise(x, reference=x).regime == Regime.MATCHED


def test_small_and_large_samples_of_one_distribution_both_match(rng):
    def trials(n):
        pairs = ((rng.random(n, np.float32), rng.random(2500, np.float32)) for _ in range(100))
        return [summarise(x, reference=y) for x, y in pairs]

    small, large = trials(200), trials(50_000)
    for summaries in (small, large):
        assert np.mean([s.regime == Regime.MATCHED for s in summaries]) >= 0.9
    assert np.mean([s.peld for s in small]) > 2 * np.mean([s.peld for s in large])


def test_shift_and_spread_match_numpy(rng):
    x, y = np.float32(rng.normal(-9000.5, 2, 200)), np.float32(rng.normal(-9000, 1, 2500))
    assert shift(x, reference=y) == pytest.approx(
        x.mean(dtype=float) - y.mean(dtype=float), rel=1e-5
    )
    assert spread_ratio(x, reference=y) == pytest.approx(x.std(dtype=float) / y.std(dtype=float))


@given(st.integers(0, 10**6))
def test_band_mass_is_a_histogram_of_ranks(seed):
    rng = np.random.default_rng(seed)
    x, y = rng.integers(-2, 22, 50), rng.integers(20, size=20)
    ranks = np.round(percentileofscore(y, x, kind="mean"), 6)
    expected = np.histogram(ranks, [0, 5, 25, 75, 95, 100])[0] / 50
    np.testing.assert_allclose(band_mass(x, reference=y), expected, atol=1e-6)


def test_summary_under_jit_and_vmap():
    x, y = np.stack([normal(200), normal(200, 2)]), normal(2500)
    batched = jax.jit(jax.vmap(lambda row: summarise(row, reference=y)))(x)
    for index, row in enumerate(x):
        for many, one in zip(batched, summarise(row, reference=y), strict=True):
            np.testing.assert_allclose(many[index], one, atol=1e-5)


@given(st.integers(0, 10**6))
def test_duplicates_match_numpy(seed):
    hashes = np.random.default_rng(seed).integers(2, size=(2, 12, 4), dtype=np.uint32)
    expected = [12 - len(np.unique(rows, axis=0)) for rows in hashes]
    assert jax.vmap(count_duplicates)(hashes).tolist() == expected


def test_duplicates_keep_all_64_bits():
    assert count_duplicates(np.uint64([[1], [1 + 2**40], [1]])) == 1


@given(st.integers(0, 10**6))
def test_duplicates_on_the_host_match_numpy(seed):
    hashes = np.random.default_rng(seed).integers(2, size=(12, 4), dtype=np.uint32)
    assert count_duplicates(hashes) == 12 - len(np.unique(hashes, axis=0))


def test_rows_that_mix_to_one_key_are_not_duplicates():
    assert count_duplicates(np.uint64([[1, 0], [0, 0x9E3779B97F4A7C15]])) == 0


@given(n=st.integers(1, 700), seed=st.integers(0, 10**6))
def test_padding_changes_no_statistic(n, seed):
    rng = np.random.default_rng(seed)
    x, y = np.float32(rng.integers(40, size=n)), np.float32(rng.integers(5, 45, size=300))
    summary = summarise(x, reference=y)
    ranks = np.round(percentileofscore(y, x, kind="mean"), 6)
    assert summary.peld == pytest.approx(brute_force_peld(x, y), abs=1e-6)
    assert summary.eld == pytest.approx(wasserstein_distance(x, y), rel=1e-5)
    assert summary.shift == pytest.approx(x.mean() - y.mean(), abs=1e-4)
    assert summary.spread_ratio == pytest.approx(x.std() / y.std(), rel=1e-5)
    bands = np.histogram(ranks, [0, 5, 25, 75, 95, 100])[0] / n
    np.testing.assert_allclose(summary.band_mass, bands, atol=1e-6)


def test_many_sizes_share_one_compilation(rng, caplog):
    y = normal(2500)
    summarise(normal(200), reference=y)
    with jax.log_compiles():
        for n in (1, 77, 2499):
            summarise(normal(n), reference=y)
    assert not [message for message in caplog.messages if "Compiling" in message]
