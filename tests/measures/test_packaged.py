import json

import jax
import numpy as np
import pytest

from eld_jax import generate, load_scorer, score
from eld_jax.measures.scorers import packaged
from eld_jax.measures.scorers.precision import TOLERANCE_DB
from eld_jax.synthetic import BASIC
from experiments.builtin_agreement import DB_PER_NAT, agreement
from tests.helpers import textures


@pytest.fixture(scope="module", params=["builtin", "fast"])
def shipped(request):
    return load_scorer(request.param)


def test_it_is_small_and_known_without_loading(shipped):
    assert sum(path.stat().st_size for path in packaged.folder(shipped.name).iterdir()) < 5e6
    origin, reference = packaged.origin_and_reference(shipped.name)
    assert origin == shipped.origin
    np.testing.assert_array_equal(reference.energies, shipped.reference)


def test_the_default_is_fast_and_builtin_is_as_it_was_released():
    assert load_scorer().name == "fast"
    assert load_scorer("builtin").fingerprint == "127b0ffd6ac15e24517013cf952634a1"


def test_flat_is_below_photographs_and_noise_above(shipped, rng):
    flat = shipped(np.broadcast_to(np.uint8([0, 37, 128, 255]).reshape(4, 1, 1, 1), (4, 64, 64, 1)))
    noise = shipped(rng.integers(256, size=(4, 64, 64, 1), dtype=np.uint8))
    assert flat.max() < np.quantile(shipped.reference, 0.002)
    assert noise.min() > shipped.reference.max()


def test_energies_do_not_depend_on_the_batch(shipped):
    images = textures(11, size=64)
    alone = load_scorer(shipped.name, batch_size=1)(images[::-1])[::-1]
    np.testing.assert_allclose(alone, shipped(images), rtol=0, atol=0.001 / DB_PER_NAT)


def test_a_samplers_floats_get_the_energies_of_their_files(shipped):
    images = generate("spectrum", 8, size=128, slopes=(0.5, 2.0)) / 255
    pure = jax.jit(lambda x: shipped.energy_fn(shipped.preprocess(x)))(images)
    np.testing.assert_allclose(pure, score(images, shipped), rtol=0, atol=0.3 / DB_PER_NAT)


def test_the_gradient_follows_the_trend(shipped, rng):
    images = generate("value-noise", 4)[..., :1] / 255
    noise = rng.normal(size=images.shape)
    energy = jax.jit(jax.value_and_grad(lambda sd: shipped.energy_fn(images + sd * noise).sum()))
    for sd in (0.003, 0.01, 0.05):
        trend = (energy(1.2 * sd)[0] - energy(0.8 * sd)[0]) / (0.4 * sd)
        assert 0.4 < energy(sd)[1] / trend < 1.5


def test_float16_is_as_good_as_recorded(shipped):
    images = textures(16, size=64)
    assert shipped.precision_errors["float16"] < TOLERANCE_DB / 2
    half = load_scorer(shipped.name, precision="float16")(images)
    np.testing.assert_allclose(half, shipped(images), rtol=0, atol=TOLERANCE_DB / DB_PER_NAT)


def test_it_agrees_with_the_published_model(shipped, shared):
    result = agreement(shipped, shared / "published/labelled-images.npz", "quantiles")
    assert result.spearman >= 0.985
    assert result.median_error < 1.5


def test_its_reference_is_what_it_gives_those_images(shipped, shared):
    images = np.load(shared / "real/imagenet-val-rgb64.npz")["arr_0"]
    assert len(shipped.reference) == len(images)
    for source in (images[:100], shared / "real/imagenet-val-originals"):
        errors = np.abs(score(source, shipped) - shipped.reference[:100]) * DB_PER_NAT
        assert errors.max() < 0.001


def test_photographs_match_and_faces_do_not(eld, shared):
    sets = (shared / "real/imagenet-val-originals", shared / "generated/stylegan2-faces")
    photographs, faces = json.loads(eld("compare", *sets, "--json").out)
    assert photographs["peld"] < 0.07
    assert faces["peld"] > max(faces["peld_floor"], 2 * photographs["peld"])


def test_demo(eld):
    rows = {row["name"]: row for row in json.loads(eld("demo", "-n", 40, "--json").out)}
    assert list(rows) == list(BASIC)
    assert rows["gaussian"]["regime"] == "too-noisy"
    assert rows["value-noise"]["views"]["whole"]["regime"] == "too-smooth"
