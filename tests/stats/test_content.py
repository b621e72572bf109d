import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import cosine_similarity, polynomial_kernel

import eld_jax
from eld_jax import InputError, content_metrics


def pair(n, m, d, seed=0, offset=2):
    rng = np.random.default_rng(seed)
    mixing = rng.normal(size=(d, d)) / d**0.5
    x, y = rng.normal(0.1, 1.1, (n, d)) @ mixing, rng.normal(size=(m, d)) @ mixing
    return np.float32(x + offset), np.float32(y + offset)


def brute_force(x, y):
    x, y = np.float64(x), np.float64(y)
    own, real, across = np.sort(cdist(x, x)), np.sort(cdist(y, y)), cdist(x, y)
    a, b, nearest = np.atleast_2d(np.cov(x.T)), np.atleast_2d(np.cov(y.T)), across.argmin(1)
    overlap = np.sqrt(linalg.eigvals(a @ b)).real.sum()
    within = [polynomial_kernel(s)[~np.eye(len(s), dtype=bool)].mean() for s in (x, y)]
    shares = linalg.eigvalsh(cosine_similarity(x) / len(x)).clip(1e-30)
    return {
        "fd": ((x.mean(0) - y.mean(0)) ** 2).sum() + np.trace(a + b) - 2 * overlap,
        "kd": sum(within) - 2 * polynomial_kernel(x, y).mean(),
        "precision": (across < real[:, 5]).any(1).mean(),
        "recall": (own[:, 5] > across.T).any(1).mean(),
        "density": (across < real[:, 5]).sum(1).mean() / 5,
        "coverage": (across.min(0) < real[:, 5]).mean(),
        "vendi": np.exp(-shares @ np.log(shares)),
        "authenticity": (real[nearest, 1] < across.min(1)).mean(),
        "memorised": (across.min(1) <= real[nearest, 5] / 3).mean(),
    }


def as_floats(metrics):
    return {name: float(value) for name, value in metrics._asdict().items()}


@pytest.mark.parametrize("shape", [(700, 600, 12), (256, 513, 40), (20, 30, 64), (300, 8, 32)])
def test_against_brute_force(shape):
    x, y = pair(*shape)
    x[:3] = y[:3] + 0.01
    expected = brute_force(x, y)
    assert expected["memorised"] >= 3 / len(x)
    assert as_floats(content_metrics(x, reference=y)) == pytest.approx(expected, rel=1e-4, abs=1e-4)


@given(st.integers(6, 200), st.integers(6, 200), st.integers(0, 2**16))
def test_any_sizes(n, m, seed):
    x, y = pair(n, m, 8, seed, offset=0)
    found = as_floats(content_metrics(x, reference=y))
    assert found == pytest.approx(brute_force(x, y), rel=1e-4, abs=1e-4)


def test_each_alone_under_jit_vmap_and_grad():
    x, y = pair(300, 280, 10, offset=0)
    whole = as_floats(content_metrics(x, reference=y))

    def each(x, y):
        names = {"fd": "fid", "kd": "kd", "authenticity": "authenticity", "memorised": "memorised"}
        found = {key: getattr(eld_jax, name)(x, reference=y) for key, name in names.items()}
        return found | eld_jax.prdc(x, reference=y)._asdict() | {"vendi": eld_jax.vendi(x)}

    for found in (each(x, y), jax.jit(each)(x, y)):
        assert jax.tree.map(float, found) == pytest.approx(whole, abs=1e-4)
    mapped = jax.vmap(lambda x: content_metrics(x, reference=y))(np.stack([x, x + 1]))
    assert {k: float(v[0]) for k, v in mapped._asdict().items()} == pytest.approx(whole, abs=1e-4)
    for name, key in (("fid", "fd"), ("kd", "kd")):
        slope = jax.grad(lambda s, f=name: getattr(eld_jax, f)(x * s, reference=y))(1.0)
        high, low = (brute_force(x * s, y)[key] for s in (1.01, 0.99))
        assert slope == pytest.approx((high - low) / 0.02, rel=0.01)


def test_closed_forms():
    x, _ = pair(200, 6, 16)
    same = content_metrics(x, reference=x)
    assert (*same[2:6], *same[7:]) == (1, 1, 1, 1, 0, 1)
    assert eld_jax.fid(x + 2, reference=x) == pytest.approx(4 * 16, rel=1e-5)
    assert eld_jax.vendi(np.eye(7).repeat(3, axis=0)) == pytest.approx(7)
    # Features of unit length have tiny variances, which a fixed ridge would swamp.
    small, y = pair(200, 100, 16, offset=0)
    assert eld_jax.fid(small / 1e3, reference=y / 1e3) == pytest.approx(
        brute_force(small, y)["fd"] / 1e6, rel=1e-4
    )


def test_bad_features():
    x, y = pair(10, 10, 4)
    for bad, cause in ((x[:5], "6 or more"), (x[:, :3], "one width"), (x * np.nan, "not finite")):
        with pytest.raises(InputError, match=cause):
            content_metrics(bad, reference=y)
    x[0, 0] = np.nan
    assert np.isnan(jax.jit(content_metrics)(x, reference=y)).all()
