"""The pure core of the two dual-score-matching networks, with random weights in colour."""

import dataclasses

import jax
import numpy as np
import pytest

from eld_jax import export_scorer
from eld_jax.measures.scorers.storage import write_scorer
from eld_jax.models.registry import model_config
from eld_jax.nn.layers import FLOAT32
from eld_jax.units import db_per_nat
from tests.helpers import random_scorer, run_python, textures

TINY = {"dsm-small": {"widths": (4, 8, 8), "depth": 1}, "dsm-unet": {"width": 4}}


@pytest.fixture(scope="module", params=TINY)
def each(request):
    return random_scorer(model_config(request.param, **TINY[request.param]), channels=3)


@pytest.fixture(scope="module")
def images():
    return textures(21, channels=3)


def assert_same(actual, expected, scorer):
    nats = 0.001 / db_per_nat(scorer.preprocessing.dimensions)
    # Random weights can give energies so close that this bound alone would pass anything.
    np.testing.assert_allclose(actual, expected, rtol=0, atol=min(nats, 1e-3 * np.ptp(expected)))


def test_eight_devices_agree_sharded_and_under_pmap(each, images, tmp_path):
    write_scorer(each, tmp_path)
    np.save(tmp_path / "images.npy", images)
    script = """
import sys, jax, numpy as np, eld_jax
jax.config.update("jax_num_cpu_devices", 8)
scorer = eld_jax.load_scorer(sys.argv[1], batch_size=10)
images = np.load(sys.argv[1] + "/images.npy")
shards = scorer.compiled.dispatch(images[:3]).addressable_shards
assert [shard.data.shape for shard in shards] == [(2,)] * 8
mapped = jax.pmap(scorer.energy_fn)(np.float32(images[:16] / 255).reshape(8, 2, 16, 16, 3))
np.save(sys.argv[1] + "/mapped.npy", np.ravel(mapped))
np.save(sys.argv[1] + "/energies.npy", scorer(images))
"""
    run_python("-c", script, tmp_path)
    assert_same(np.load(tmp_path / "energies.npy"), each(images), each)
    assert_same(np.load(tmp_path / "mapped.npy"), each(images)[:16], each)


def test_folding_keeps_the_energy_and_drops_the_conditioning(each, images):
    x = np.float32(images / 255)
    unfolded = jax.jit(lambda model: model.noisy_energy(x, np.zeros(len(x))) + model.constant[...])
    assert_same(each(images), unfolded(each.model), each)
    assert " sin " in str(jax.make_jaxpr(unfolded)(each.model))
    assert " sin " not in str(jax.make_jaxpr(each.energy_fn)(x))


@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
def test_half_precision_is_close_and_sums_in_float32(each, images, precision):
    half = dataclasses.replace(each, precision=precision)
    energies, exact = half(images), each(images)
    assert 0 < np.abs(energies - exact).max() < 0.1 * np.abs(exact).max()
    text = jax.jit(half.energy_fn).lower(np.float32(images)).as_text()
    sums = [line for line in text.splitlines() if "stablehlo.reduce" in line]
    assert sums
    assert not any("f16" in line for line in sums)


def test_it_exports_for_every_platform_and_any_batch(each, images, tmp_path):
    export_scorer(each, tmp_path / "energy.jax")
    exported = jax.export.deserialize(bytearray((tmp_path / "energy.jax").read_bytes()))
    assert exported.platforms == ("cpu", "cuda", "tpu")
    assert exported.has_vjp()
    for count in (1, 5):
        energies = exported.call(np.float32(images[:count] / 255))
        np.testing.assert_allclose(energies, each(images)[:count], atol=1e-3 * np.ptp(each(images)))


def test_pure_core_rounds_to_8_bits_and_has_the_blurred_slope(each, images, rng):
    x = np.float32((images[0] + rng.uniform(-0.4, 0.4, images[0].shape)) / 255)
    value, gradient = jax.jit(jax.value_and_grad(dataclasses.replace(each).energy_fn))(x)
    assert value == pytest.approx(each(images[:1])[0], rel=1e-4)
    step = 1e-3 * gradient / np.linalg.norm(gradient)
    blurred = each.model.energy_function(FLOAT32, (0.5 / 255) ** 2)
    ahead, behind = jax.jit(blurred)(np.stack([x + step, x - step]))
    assert (ahead - behind) / 2e-3 == pytest.approx(np.linalg.norm(gradient), rel=0.05)
