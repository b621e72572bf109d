import numpy as np
import pytest
from scipy import linalg
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler

from eld_jax import fid
from eld_jax.stats.features import metrics as features


@pytest.fixture
def pair(rng):
    """More rows than one block."""
    mixing = rng.normal(size=(12, 12))
    return 5 + rng.normal(0.2, 1.1, (700, 12)) @ mixing, 5 + rng.normal(size=(600, 12)) @ mixing


def scipy_fid(x, y):
    a, b = np.cov(x.T), np.cov(y.T)
    return ((x.mean(0) - y.mean(0)) ** 2).sum() + np.trace(a + b - 2 * linalg.sqrtm(a @ b).real)


def test_fid_in_the_common_space(pair):
    x, y = pair
    assert float(fid(x, reference=y)) == pytest.approx(scipy_fid(x, y), rel=1e-3)
    both = PCA(5).fit_transform(StandardScaler().fit_transform(np.vstack(pair)))
    ours, real = features.common_space(pair, 5)
    expected = scipy_fid(both[:700], both[700:])
    assert float(fid(ours, reference=real)) == pytest.approx(expected, rel=1e-3)


def test_precision_and_recall_against_brute_force(pair):
    x, y = pair
    own, real = (np.sort(cdist(each, each))[:, 3] for each in pair)
    across = cdist(x, y)
    expected = [
        (across <= real).any(1).mean(),
        (own >= across.T).any(1).mean(),
        (across.min(1) <= real[across.argmin(1)]).mean(),
    ]
    np.testing.assert_allclose(features.precision_recall(x, reference=y), expected, atol=0.002)


def test_neighbours_classes_and_rank(pair):
    x, y = pair
    distances, nearest = features.nearest_real(x, reference=y)
    np.testing.assert_allclose(distances, cdist(x, y, "cosine").min(1), atol=1e-5)
    np.testing.assert_array_equal(nearest, cdist(x, y, "cosine").argmin(1))
    assert features.effective_classes(["a", "b", "c", "c"]) == pytest.approx(2**1.5)
    values = np.linalg.eigvalsh(np.cov(x.T))
    assert float(features.effective_rank(x)) == pytest.approx(
        values.sum() ** 2 / (values**2).sum(), 1e-4
    )
    assert features.effective_rank(np.ones((5, 3))) == 0


def test_fid_weights_find_a_planted_mixture_within_their_bounds(rng):
    means = 3 * np.eye(3, 6)
    sources = [rng.normal(mean, size=(4000, 6)) for mean in means]
    real = rng.normal(means[rng.choice(3, 4000, p=[0.7, 0.3, 0])])
    free = features.fid_weights(sources, reference=real, most=np.ones(3))
    np.testing.assert_allclose(free, [0.7, 0.3, 0], atol=0.03)
    assert features.fid_weights(sources, reference=real, most=np.array([0.5, 1, 1]))[
        0
    ] == pytest.approx(0.5)
