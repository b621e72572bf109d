import jax
import numpy as np
import pytest
from scipy import stats
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from experiments.common import Study
from experiments.curation import bench, methods, noise, probes
from experiments.pretraining import networks
from experiments.pretraining.benchmark import Labelled


def test_the_share_of_noise_is_tabled(tmp_path):
    noise.main(study := Study("quick", 0, tmp_path, None))
    assert (
        "| Photographs | coverage | 0.0% | 0.0% | 0.0% |" in (study.root / "noise.md").read_text()
    )


def test_the_benchmark_runs_every_method_on_every_pool(tmp_path, monkeypatch):
    """Training has tests of its own. Here an image's mean stands in for it."""
    seen = []

    def accuracies(study, images, seed):
        seen.append(None if images is None else len(images))
        return [0.0, 0.0] if images is None else [images.mean(), images.std()]

    monkeypatch.setattr(probes, "accuracies", accuracies)
    bench.main(study := Study("quick", 0, tmp_path, None))
    gains, *_, set_aside = (study.root / "curation.md").read_text().strip().split("\n\n")
    assert all(f"| {name}" in gains and f"| {name} |" in set_aside for name in methods.METHODS)
    assert "| synthetic | procedural | crawl | set aside |" in gains
    assert {None, 16} <= set(seen) <= {None, 16, 32, 48, 64}


def test_the_probe_is_scikit_learns_ridge(rng):
    labels, centres = np.arange(900) % 3, rng.normal(0, 0.3, (3, 20))
    features = np.float32((centres[labels] + rng.normal(size=(900, 20))) * rng.uniform(1, 9, 20))
    train, test = (
        Labelled(features[part], labels[part]) for part in (slice(300), slice(300, None))
    )
    theirs = make_pipeline(StandardScaler(), RidgeClassifier(30)).fit(*train).score(*test)
    assert probes.ridge_accuracy(train, test) == pytest.approx(100 * theirs)


def test_the_interval_is_that_of_a_paired_t_test(rng):
    ours, theirs = rng.normal(size=(2, 5))
    low, high = stats.ttest_rel(ours, theirs).confidence_interval()
    assert bench.with_interval(ours - theirs) == f"{(low + high) / 2:+.2f} ± {(high - low) / 2:.2f}"


def test_the_images_that_uniform_needs():
    found = [bench.images_needed([1000, 4000], [30, 32], wanted) for wanted in (29, 31, 33)]
    assert found == ["1,000 or fewer", "2,000", "over 4,000"]


def directions(rng, counts, spread):
    kinds = np.repeat(np.arange(len(counts)), counts)
    points = rng.normal(size=(len(counts), 64))[kinds] + rng.normal(0, spread, (len(kinds), 64))
    return points / np.linalg.norm(points, axis=1, keepdims=True), kinds


def test_semdedup_keeps_one_of_each_set_of_likes(rng):
    points, kinds = directions(rng, rng.integers(1, 9, 100), 0.01)
    assert sorted(kinds[methods.semdedup(points, 100, 0)]) == [*range(100)]


def test_cluster_balancing_evens_out_a_skewed_pool(rng):
    points, kinds = directions(rng, [1200, 120, 120], 0.1)
    rows = methods.cluster_balanced(points, 120, 0)
    assert len(set(rows)) == 120
    assert np.bincount(kinds[rows]).min() >= 30  # A uniform sample has 10.


@pytest.mark.parametrize(("stride", "side"), [(1, 4), (2, 4), (2, 5)])
def test_the_quick_gradient_is_xlas_own(rng, stride, side):
    x, kernel = (
        np.float32(rng.normal(size=(2, side, side, 4))),
        np.float32(rng.normal(size=(3, 3, 4, 5))),
    )
    ours, theirs = (
        jax.grad(lambda *a, f=f: (f(*a, stride) ** 2).sum(), (0, 1))(x, kernel)
        for f in (networks._with_quick_gradient, networks._direct)
    )
    for own, other in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(own, other, rtol=1e-4, atol=1e-3)
