import jax
import numpy as np
import pytest

from eld_jax import peld, peld_floor, peld_interval, summarise
from experiments.interval_coverage import Case, simulate
from tests.stats.test_distances import brute_force_peld


@pytest.mark.parametrize(("n", "m"), [(1, 300), (10, 10), (200, 2500), (5000, 300)])
def test_floor_matches_direct_simulation(rng, n, m):
    null = [brute_force_peld(rng.random(n), rng.random(m)) for _ in range(3000)]
    floor = peld_floor(n, reference=rng.normal(size=m))
    assert floor == pytest.approx(np.quantile(null, 0.95), rel=0.06)


def test_floor_allows_for_ties(rng):
    def draw(n):
        return rng.choice(3, n, p=[0.6, 0.3, 0.1])

    null = [brute_force_peld(draw(200), draw(2500)) for _ in range(3000)]
    assert peld_floor(200, reference=draw(2500)) == pytest.approx(np.quantile(null, 0.95), rel=0.06)


@pytest.mark.parametrize(("shift", "scale"), [(0, 1), (0.15, 1), (1, 1), (0, 0.4), (0, 2.5)])
def test_interval_covers_and_is_tight(shift, scale):
    outcome = simulate(Case(shift, scale, 200, 2500), trials=300)
    assert outcome.coverage >= 0.93
    if outcome.truth > 0.1:
        assert outcome.width_in_sds < 6


def test_interval_is_seeded_and_holds_the_estimate(rng):
    x, y = np.float32(rng.normal(0.5, 1, 200)), np.float32(rng.normal(size=2500))
    lower, upper = first = peld_interval(x, reference=y, seed=1).tolist()
    assert lower < peld(x, reference=y) < upper
    assert peld_interval(x, reference=y, seed=1).tolist() == first
    assert peld_interval(x, reference=y, seed=2).tolist() != first


def test_floor_under_jit_and_vmap(rng):
    y = np.float32(rng.normal(size=2500))
    floors = jax.jit(jax.vmap(lambda n: peld_floor(n, reference=y)))(np.array([10, 1000]))
    np.testing.assert_allclose(floors, [peld_floor(n, reference=y) for n in (10, 1000)], rtol=1e-4)


def test_groups_restore_the_coverage_that_related_images_lose():
    case = Case(0.4, 1, 1000, 2500, per_group=25)
    assert simulate(case, trials=150).coverage >= 0.93
    assert simulate(case, trials=40, use_groups=False).coverage < 0.8


def test_copies_in_groups_count_as_one_image(rng):
    x, y = np.float32(rng.normal(0.5, 1, 200)), np.float32(rng.normal(size=2500))
    alone = summarise(x, reference=y)
    copies = summarise(np.tile(x, 10), reference=y, groups=np.tile(x, 10).astype(str))
    np.testing.assert_allclose(copies.peld_interval, alone.peld_interval, atol=0.006)
    assert copies.peld_floor == pytest.approx(float(alone.peld_floor), rel=0.08)


def test_more_groups_than_units_are_pooled(rng):
    x, y = np.float32(rng.normal(0.5, 1, 3000)), np.float32(rng.normal(size=2500))
    grouped = peld_interval(x, reference=y, groups=np.arange(3000))
    np.testing.assert_allclose(grouped, peld_interval(x, reference=y), atol=0.003)


def test_one_group_shows_nothing(rng):
    x, y = np.float32(rng.normal(0.5, 1, 200)), np.float32(rng.normal(size=2500))
    assert peld_interval(x, reference=y, groups=np.zeros(200)).tolist() == [0, 0.5]
