import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special
from scipy.spatial.distance import cdist, pdist

from eld_jax import InputError, cover, peld
from eld_jax.stats.selection import covering, mixing
from eld_jax.stats.selection.limits import Limit
from eld_jax.stats.selection.spaces import ContentSpace, ViewSpace, level_of_rank
from eld_jax.stats.selection.tilt import Spring, fit_tilt

seeds = st.integers(0, 2**31 - 1)


def pelds(views, reference):
    pairs = zip(views.T, reference.T, strict=True)
    return np.array([peld(x[~np.isnan(x)], reference=y[~np.isnan(y)]) for x, y in pairs])


def view_space(views, reference):
    def levels(values):
        pairs = zip(values.T, np.sort(reference.T), strict=True)
        doubled = (y.searchsorted(x) + y.searchsorted(x, "right") for x, y in pairs)
        return [level_of_rank(len(reference))[each] for each in doubled]

    return ViewSpace.of(levels(views), levels(reference))


@settings(max_examples=15)
@given(seeds, st.integers(1, 4))
def test_the_tilt_is_scipys_optimum(seed, count):
    rng = np.random.default_rng(seed)
    features = np.float32(rng.normal(rng.normal(0, 0.5, 5), 1, (600, 5)))
    lots, groups = np.float32(rng.logistic(size=600)), np.sort(rng.integers(count, size=600))
    shares = rng.uniform(0.05, 0.6, count)
    spring = Spring(np.float32(rng.uniform(0.005, 0.1, 5)), np.float32(rng.uniform(0.2, 3, 5)))
    wanted = shares * np.bincount(groups)

    def dual(tilt, lines):
        soft = np.logaddexp(0, 4 * (lots + features @ tilt - lines[groups])).sum() / 4
        bent = spring.slack * spring.reach**2 * (np.cosh(tilt / spring.reach) - 1)
        return (soft + wanted @ lines) / wanted.sum() + bent.sum()

    best = optimize.minimize(lambda x: dual(x[:5], x[5:]), np.zeros(5 + count))
    found = np.float64(fit_tilt(features, lots, groups, shares, spring))
    assert optimize.minimize(lambda x: dual(found, x), best.x[5:]).fun < best.fun + 1e-4
    np.testing.assert_allclose(found, best.x[:5], atol=0.02)


@settings(max_examples=25)
@given(seeds, st.integers(1, 60), st.integers(1, 40), st.floats(0, 1))
def test_any_pool_gives_n_distinct_rows_in_order(seed, size, m, share):
    rng, n = np.random.default_rng(seed), max(1, int(share * size))
    views, reference = rng.normal(size=(size, 2)).round(), rng.normal(1, 1, (m, 2)).round()
    views[rng.random(size) < 0.3, 1] = np.nan
    rows = np.asarray(cover(views, n, reference=reference, seed=seed))
    assert len(rows) == n
    assert (np.diff([-1, *rows, size]) > 0).all()


def test_every_view_is_matched_at_once_and_jit_changes_next_to_nothing(rng):
    reference = np.float32(rng.normal(size=(1000, 3)))
    views = np.float32(rng.normal([0.8, -0.5, 0], [1.3, 1.2, 2], (6000, 3)))
    reference[:200, 2] = views[:1200, 2] = np.nan
    rows = np.asarray(cover(views, 400, reference=reference, seed=3))
    assert pelds(views, reference).min() > 0.08
    assert pelds(views[rows], reference).max() < 0.012
    assert np.isnan(views[rows, 2]).mean() == pytest.approx(0.2, abs=0.04)
    traced = jax.jit(cover, static_argnums=1)(views, 400, reference=reference, seed=3)
    assert len(np.intersect1d(rows, traced)) >= 396
    assert len(np.intersect1d(rows, cover(views, 400, reference=reference, seed=4))) < 200


def test_a_few_good_images_are_found_in_a_large_pool(rng):
    reference = rng.normal(size=(1000, 3))
    views = rng.normal(4, 1, (300_000, 3))
    views[good := rng.choice(len(views), 1500, replace=False)] = rng.normal(size=(1500, 3))
    rows = np.asarray(cover(views, 300, reference=reference))
    assert np.isin(rows, good).mean() > 0.93
    assert pelds(views[rows], reference).max() < 0.04


def test_what_the_pool_cannot_give_is_not_chased_to_its_end(rng):
    """The best match would be the top tenth, and no other image."""
    views = rng.normal(-1.5, 0.3, (4000, 1))
    chosen = views[cover(views, 400, reference=rng.normal(size=(1000, 1))), 0]
    assert 0.2 < np.mean(chosen < np.quantile(views, 0.9)) < 0.9
    assert chosen.mean() > views.mean() + 0.1


def clusters(rng, counts):
    centres = np.random.default_rng(0).normal(size=(len(counts), 12))
    kinds = np.repeat(np.arange(len(counts)), counts)
    return np.float32(centres[kinds] + rng.normal(0, 0.2, (len(kinds), 12))), kinds


def test_the_features_of_content_give_the_exact_mmd(rng):
    (own, _), (real, _) = clusters(rng, [250, 30, 20]), clusters(rng, [100, 100, 100])
    rows = np.arange(300)
    space = ContentSpace.of(lambda some: [(np.arange(len(some)), own[some])], rows, real, 0)
    width = np.median(pdist(real, "cosine")) / 3

    def mean_kernel(a, b):
        return np.exp(-cdist(a, b, "cosine") / width).mean()

    exact = mean_kernel(own, own) + mean_kernel(real, real) - 2 * mean_kernel(own, real)
    features, tilt = space.features(rows), np.float32(rng.normal(size=len(space.centre)))
    assert np.sum(features.mean(axis=0) ** 2) == pytest.approx(exact, rel=1e-3)
    np.testing.assert_allclose(space.pull(tilt, rows), features @ tilt, atol=2e-3)


def test_content_is_matched_beside_the_views(rng):
    (own, kinds), (real, _) = (
        clusters(rng, [1500, 300, 200, 1000]),
        clusters(rng, [50, 150, 100, 0]),
    )
    views, reference = rng.normal(0.5, 1.3, (3000, 1)), rng.normal(size=(300, 1))
    options = {"reference": reference, "features": own, "reference_features": real}
    for run in (cover, jax.jit(cover, static_argnums=1)):
        rows = np.asarray(run(views, 180, **options))
        np.testing.assert_allclose(np.bincount(kinds[rows], minlength=4), [30, 90, 60, 0], atol=8)
        assert pelds(views[rows], reference) < 0.03


@pytest.mark.parametrize("size", [3000, 80_000])
def test_limits_hold_and_the_other_sources_make_up_for_a_capped_one(rng, size):
    reference, sources = rng.normal(size=(1000, 2)), rng.integers(4, size=size)
    views = rng.normal(np.array([0, 1, -1, 6])[sources, None], 1, (size, 2))
    labels = (views[:, 0] + rng.normal(size=size) > 1).astype(int)
    limits = [
        Limit(sources, np.zeros(4), np.array([30, size, size, size])),
        Limit(labels, np.array([240, 60]), np.array([240, 60])),
    ]
    spaces = [view_space(views, reference)]
    chosen = covering.covering_within(limits, spaces, np.arange(size), 300, 0)
    assert np.bincount(labels[chosen]).tolist() == [240, 60]
    assert np.bincount(sources[chosen], minlength=4)[[0, 3]].tolist() == [
        30,
        pytest.approx(0, abs=3),
    ]
    assert pelds(views[chosen], reference).max() < 0.025


@pytest.mark.parametrize("seed", range(3))
def test_the_weights_over_views_and_content_are_scipys_optimum(seed):
    rng, (_, diagonal) = np.random.default_rng(seed), mixing.even_points(1, 200)
    cdfs = special.ndtr(special.ndtri(diagonal) + rng.normal(size=(4, 3, 1))) - diagonal
    gaps = mixing.Gaps(cdfs, rng.uniform(0, 0.05, (4, 3)), rng.normal(0, 0.1, (4, 2)))

    def distance(w):
        of_views = np.abs(np.tensordot(w, cdfs, 1)).mean(axis=1) + w @ gaps.unseen
        return np.sqrt(np.mean(of_views**2) + np.sum((w @ gaps.content) ** 2))

    whole = optimize.LinearConstraint(np.ones(4), 1, 1)
    best = optimize.minimize(distance, np.full(4, 0.25), bounds=[(0, 0.5)] * 4, constraints=whole)
    weights = np.float64(mixing.best_weights(gaps, np.full(4, 0.5)))
    assert distance(weights) == pytest.approx(best.fun, abs=1e-4)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"n": 11}, "pool of 10"),
        ({"views": np.zeros(10)}, r"\[n, k\] and \[m, k\]"),
        ({"reference": np.zeros((5, 3))}, r"not \[10, 2\] and \[5, 3\]"),
        ({"reference": np.full((5, 2), np.nan)}, "no values"),
        ({"features": np.ones((10, 4))}, "both features and reference_features"),
        ({"features": np.ones((9, 4)), "reference_features": np.ones((5, 4))}, "features of 9"),
        ({"features": np.ones((10, 4)), "reference_features": np.ones((1, 4))}, "two real images"),
    ],
)
def test_bad_arguments_are_named(changes, words):
    with pytest.raises(InputError, match=words):
        cover(**{"views": np.zeros((10, 2)), "n": 3, "reference": np.zeros((5, 2)), **changes})
