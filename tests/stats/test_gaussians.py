import numpy as np
import pytest
from sklearn.mixture import GaussianMixture

from eld_jax.stats.features import gaussians


def test_moments_in_batches_keep_their_digits(rng):
    rows = 1e8 + rng.normal(size=(100, 3))
    mean, covariance = gaussians.moments(np.array_split(rows, 7), full=True)
    np.testing.assert_allclose(mean, rows.mean(0), rtol=1e-14)
    np.testing.assert_allclose(covariance, np.cov(rows.T, ddof=0), atol=1e-7)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_em_takes_scikit_learns_steps(rng):
    rows = rng.normal(rng.normal(0, 1.5, (3, 4))[rng.integers(3, size=600)], [1, 2, 0.5, 1])
    start = gaussians.seed_mixture(rows, 3, seed=0)
    ours = gaussians.fit_mixture(rows, start, 1e-4, iterations=4)
    theirs = GaussianMixture(
        3,
        covariance_type="diag",
        reg_covar=1e-4,
        max_iter=4,
        tol=0,
        weights_init=np.exp(start.log_weights),
        means_init=start.means,
        precisions_init=1 / start.variances,
    ).fit(rows)
    np.testing.assert_allclose(ours.means, theirs.means_, rtol=1e-6)
    np.testing.assert_allclose(ours.variances, theirs.covariances_, rtol=1e-6)
    energies = gaussians.mixture_energy(np.float32(rows), ours)
    np.testing.assert_allclose(energies, -theirs.score_samples(rows), rtol=1e-5)
