import itertools

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, sparse

from eld_jax import InputError, mix, mix_sources, peld, select
from eld_jax.stats.selection import shortfalls
from eld_jax.stats.selection.limits import Limit, within_limits
from eld_jax.stats.selection.picking import pick
from eld_jax.stats.selection.shares import apportion
from eld_jax.stats.uncertainty.resampling import peld_after_fitting

seeds = st.integers(0, 2**31 - 1)


def ranks_of(x, reference):
    return ((reference < x[:, None]).sum(1) + (reference <= x[:, None]).sum(1)) / (
        2 * len(reference)
    )


def slot_cost(rank, slot, n):
    """The area between a rank and the diagonal, over one of `n` equal slots."""
    low, high = slot / n - rank, (slot + 1) / n - rank
    return (high * np.abs(high) - low * np.abs(low)) / 2


def exact_peld(ranks):
    return slot_cost(np.sort(ranks), np.arange(len(ranks)), len(ranks)).sum()


def optimum(ranks, n):
    """By dynamic programming over the sorted pool."""
    ranks, best = np.sort(ranks), np.zeros(len(ranks) + 1)
    for slot in range(n):
        best = np.minimum.accumulate(np.append(np.inf, best[:-1] + slot_cost(ranks, slot, n)))
    return best[-1]


def awkward_pool(rng, size, m):
    """Shifted or narrow, with a gap, and perhaps with many ties."""
    reference = rng.normal(size=m)
    pool = rng.normal(rng.normal(), np.exp(rng.normal(0, 0.7)), size)
    gap = np.sort(rng.normal(size=2))
    pool = np.where(
        (gap[0] < pool) & (pool < gap[1]), rng.choice(pool, size) + gap[1] - gap[0], pool
    )
    digits = rng.choice([0, 1, 4])
    return np.float32(pool.round(digits)), np.float32(reference.round(digits))


@pytest.mark.parametrize(
    ("size", "n", "m"), [(200, 100, 500), (60, 3, 40), (90, 89, 7), (300, 40, 12)]
)
@given(seed=seeds)
def test_quantile_matching_reaches_the_optimum(size, n, m, seed):
    pool, reference = awkward_pool(np.random.default_rng(seed), size, m)
    chosen = np.asarray(select(pool, n, reference=reference, seed=seed))
    ranks = ranks_of(pool, reference)
    assert len(set(chosen)) == n
    assert -1e-9 <= exact_peld(ranks[chosen]) - optimum(ranks, n) <= 0.25 / n


def test_it_works_under_jit_and_takes_the_whole_pool(rng):
    pool, reference = awkward_pool(rng, 200, 500)
    jitted = jax.jit(lambda x, y: select(x, 100, reference=y))
    np.testing.assert_array_equal(jitted(pool, reference), select(pool, 100, reference=reference))
    np.testing.assert_array_equal(select(pool[:5], 5, reference=reference), np.arange(5))
    for n, message in [(201, "cannot pick 201 images from a pool of 200"), (0, "at least 1")]:
        with pytest.raises(InputError, match=message):
            select(pool, n, reference=reference)


@pytest.mark.parametrize("method", ["quantile", "histogram", "top-likelihood", "uniform"])
def test_ties_favour_no_part_of_the_pool(method, rng):
    pool = np.full(200, 9 if method != "top-likelihood" else -9, np.float32)
    reference = rng.normal(size=500).astype(np.float32)
    picks = [select(pool, 100, reference=reference, method=method, seed=s) for s in range(200)]
    times = np.bincount(np.concatenate(picks), minlength=200)
    assert abs(times[:100].mean() - 100) < 2
    assert 5.5 < times.std() < 8.5  # A fair coin's is 7.1.


@pytest.mark.parametrize("cells", [3, 20_000])
def test_each_cell_gives_exactly_its_count(cells, rng):
    members = rng.integers(cells, size=50_000)
    take = rng.integers(np.bincount(members, minlength=cells) + 1)
    chosen = np.asarray(jax.jit(pick)(members, take, 1))
    np.testing.assert_array_equal(pick(members, take, 1), chosen)
    np.testing.assert_array_equal(np.bincount(members[chosen], minlength=cells), take)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_papers_other_methods(dtype, rng):
    reference, pool = np.arange(500, dtype=dtype), rng.uniform(0, 499, 4000).astype(dtype)
    lowest = select(pool, 100, reference=reference, method="top-likelihood")
    np.testing.assert_array_equal(lowest, np.sort(np.argsort(pool)[:100]))

    def bins(pool):
        chosen = select(pool, 100, reference=reference, method="histogram")
        return np.histogram(ranks_of(pool[chosen], reference), 20, (0, 1))[0].tolist()

    assert bins(pool) == [5] * 20
    assert (
        bins(np.where((pool > 199) & (pool < 250), 480, pool)) == [5] * 7 + [10, 0, 0, 10] + [5] * 9
    )

    sources = np.repeat([7, 3, 5], [10, 1990, 2000])
    chosen = select(pool, 100, reference=reference, method="uniform", sources=sources)
    assert np.bincount(sources[chosen])[[7, 3, 5]].tolist() == [10, 45, 45]


@given(seed=seeds)
def test_apportioning_fills_up_without_overflow(seed):
    rng = np.random.default_rng(seed)
    room, weights = rng.integers(30, size=5) + np.eye(5, dtype=int)[0], rng.dirichlet(np.ones(5))
    n = rng.integers(1, room.sum() + 1)
    counts = apportion(weights, n, room, seed)
    assert counts.sum() == n
    assert (counts <= room).all()
    assert (counts >= np.minimum(np.floor(weights * n), room)).all()


def test_the_fresh_estimate_is_what_a_new_reference_gives(rng):
    pool = np.float32(rng.normal(0, 1.5, 4000))
    fitted, expected, fresh = [], [], []
    for _ in range(40):
        reference, other = np.float32(rng.normal(size=(2, 500)))
        chosen = pool[select(pool, 100, reference=reference)]
        fitted.append(peld(chosen, reference=reference))
        expected.append(peld_after_fitting(chosen, reference))
        fresh.append(peld(chosen, reference=other))
    assert np.mean(expected) == pytest.approx(np.mean(fresh), rel=0.2)
    assert np.mean(fitted) < np.mean(fresh) / 4


def test_limits_are_met_as_well_as_brute_force_can(rng):
    for _ in range(8):
        ranks, codes = rng.uniform(size=12), [rng.permutation(12) % k for k in (2, 3)]
        limits = [
            Limit(codes[0], np.zeros(2), np.array([2, 6])),
            Limit(codes[1], *np.full((2, 3), 2)),
        ]
        masks = (np.isin(np.arange(12), each) for each in itertools.combinations(range(12), 6))
        allowed = [m for m in masks if all(limit.holds(m) for limit in limits)]
        if not allowed:
            with pytest.raises(InputError, match="both the caps and the quotas"):
                within_limits(np.arange(12) < 6, ranks, limits, even=True, seed=0)
            continue
        chosen = within_limits(np.arange(12) < 6, ranks, limits, even=True, seed=0)
        assert all(limit.holds(chosen) for limit in limits)
        assert exact_peld(ranks[chosen]) <= min(exact_peld(ranks[m]) for m in allowed) + 0.01


def test_a_capped_source_is_kept_where_it_alone_has_images(rng):
    ranks = np.append(rng.uniform(size=3000), rng.uniform(0.5, 1, 1000))
    codes = np.repeat([0, 1], [3000, 1000])
    start = np.isin(np.arange(4000), rng.choice(3000, 400, replace=False))
    cap = Limit(codes, np.zeros(2), np.array([200, 1000]))
    chosen = within_limits(start, ranks, [cap], even=True, seed=0)
    assert np.bincount(codes[chosen]).tolist() == [200, 200]
    assert exact_peld(ranks[chosen]) < 0.003


def linear_programme(sources, reference, most, points=2000):
    grid = (np.arange(points) + 0.5) / points
    cdfs = np.stack(
        [np.sort(ranks_of(s, reference)).searchsorted(grid) / len(s) for s in sources], 1
    )
    eye, k = sparse.eye(points), len(sources)
    result = optimize.linprog(
        np.append(np.zeros(k), np.full(2 * points, 1 / points)),
        A_eq=sparse.bmat([[cdfs, eye, -eye], [np.ones((1, k)), None, None]]),
        b_eq=np.append(grid, 1),
        bounds=[(0, each) for each in most] + [(0, None)] * (2 * points),
    )
    return result.fun, lambda weights: np.abs(cdfs @ weights - grid).mean()


@pytest.mark.parametrize("seed", range(8))
def test_the_mixture_is_scipys_optimum(seed):
    rng = np.random.default_rng(seed)
    reference = np.float32(rng.normal(size=250).round(4 if seed % 3 else 1))
    sources = [awkward_pool(rng, rng.integers(20, 400), 1)[0] for _ in range(5)]
    sources.append(sources[0])
    sizes = np.array([*map(len, sources)])
    n = int(sizes.sum() * (1 if seed == 7 else rng.uniform(0.2, 0.9))) if seed % 2 else None
    most = np.minimum(sizes / (n or 1), 1)
    weights = np.float64(mix(sources, reference=reference, n=n))
    best, peld_of = linear_programme(sources, reference, most * (1 + 1e-9))
    assert weights.sum() == pytest.approx(1, abs=1e-5)
    assert (weights >= 0).all()
    assert (weights <= most + 1e-7).all()
    assert peld_of(weights) == pytest.approx(best, abs=5e-5)
    assert mix_sources(sources, n, reference=reference).peld == pytest.approx(best, abs=5e-5)
    assert weights[0] == pytest.approx(weights[-1], abs=0.02)


def test_a_planted_mixture_is_recovered_and_its_intervals_are_of_the_right_size(rng):
    planted, means = np.array([0.5, 0.3, 0.2, 0]), np.array([-2, 0, 2.5, 5])

    def draw(size):
        reference = np.float32(rng.normal(rng.choice(means, size, p=planted)))
        return list(np.float32(rng.normal(means[:, None], size=(4, size)))), reference

    sources, reference = draw(30_000)
    np.testing.assert_allclose(jax.jit(mix)(sources, reference=reference), planted, atol=0.02)
    found = np.array([mix(s, reference=r) for s, r in (draw(250) for _ in range(40))])
    sources, reference = draw(250)
    low, high = np.transpose([*mix_sources(sources, reference=reference).weight_intervals.values()])
    np.testing.assert_allclose((high - low)[:3], 3.92 * found.std(axis=0)[:3], rtol=0.4)


def test_bands_that_the_pool_lacks():
    def counts(ranks):
        return np.bincount(np.round(2000 * ranks).astype(int), minlength=2001)

    real = counts((np.arange(1000) + 0.5) / 1000)
    sources = np.linspace(0.001, 0.299, 600), np.linspace(0.601, 0.899, 60), np.ones(500)
    assert shortfalls.uncovered_bands([*map(counts, sources)], real) == [(30, 60), (90, 100)]
    assert shortfalls.shortfalls(sum(map(counts, sources)), 400, real) == [(30, 100, 220)]
    assert shortfalls.uncovered_bands([np.array([0, 1, 0, 1, 0])], np.array([0, 1, 0, 1, 0])) == []
