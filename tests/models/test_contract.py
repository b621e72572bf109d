"""What every model in the registry must do."""

import dataclasses
from pathlib import Path

import jax
import numpy as np
import pytest

from eld_jax import InputError, load_scorer, read_images, sample
from eld_jax.models.base import Fitted, Sampler
from eld_jax.models.bounds import StochasticConfig
from eld_jax.models.registry import MODELS, model_name
from eld_jax.table.views import VIEWS
from eld_jax.units import db_per_nat
from tests.helpers import run_python, textures
from train_scorer import run
from train_scorer.presets import make_config

UNET = {"widths": (4, 4), "budget": 2}
TINY = {
    "dsm-small": {"widths": (4,), "depth": 1},
    "dsm-unet": {"width": 4},
    "diffusion-vlb": UNET | {"heads": 2, "groups": 2, "dropout": 0.1},
    "flow": {"levels": 1, "couplings": (1, 1), "width": 3, "depth": 1},
    "dct-gaussian": {"coefficients": 20},
    "dct-gmm": {"coefficients": 20, "directions": 4, "components": 2},
    "resnet-gaussian": {},
    "distilled": {"widths": (4, 4)},
    "distilled-conv": {"widths": (4, 4)},
    "bfn-continuous": UNET | {"widths": (4,), "shortcuts": False, "fourier": (4,)},
    "bfn-discretised": UNET | {"widths": (4,), "bins": 16},
    "bfn-discrete": UNET | {"widths": (4,), "bins": 4},
}
IMAGES = textures(13, seed=1)


@pytest.fixture(scope="module")
def runs(tmp_path_factory, scorer, resnet_folder):
    root, finished = tmp_path_factory.mktemp("runs"), {}

    def trained(name):
        if name not in finished:
            settings = {f"model.{key}": value for key, value in TINY[name].items()}
            if name == "resnet-gaussian":
                settings["model.weights"] = str(resnet_folder)
            settings |= {
                "steps": 3,
                "batch_size": 4,
                "crop": None,
                "lessons": 20,
                "warmup_steps": 0,
                "learning_rate": 0.05,
            }
            if name == "dsm-unet":  # Its output starts too small to tell images apart.
                settings |= {"steps": 40, "learning_rate": 0.01}
            config = make_config(
                "small", name, height=16, width=16, color=False, optimiser="adam", **settings
            )
            teacher = scorer if config.model.needs_teacher else None
            finished[name] = run.train(textures(40), root / name, config, teacher=teacher)
        return finished[name]

    with pytest.MonkeyPatch.context() as patch:  # The trainer's own tests draw the figure.
        patch.setattr(run.report.html, "plot", lambda *_: "")
        yield trained


@pytest.fixture(params=MODELS)
def each(request, runs):
    return runs(request.param)


def test_its_reference_has_the_views(each):
    references = each.view_references
    has_one_size = model_name(each.config).startswith("dct")
    assert list(references) == (["whole"] if has_one_size else list(VIEWS))
    assert {len(values) for name, values in references.items() if name != "detail"} == {4}


def assert_same(actual, expected, scorer):
    nats = 0.001 / db_per_nat(scorer.preprocessing.dimensions)
    # A few steps can give energies so close that this bound alone would pass anything.
    tolerance = max(min(nats, 1e-3 * np.ptp(expected)), 1e-5 * np.abs(expected).max())
    assert tolerance < np.ptp(expected) / 10
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


def test_it_trains_saves_and_loads(each):
    loaded = load_scorer(each.name)
    np.testing.assert_array_equal(loaded(IMAGES), each(IMAGES))
    np.testing.assert_array_equal(loaded.reference, each.reference)
    assert loaded.fingerprint == each.fingerprint
    assert np.isfinite([*each.provenance["held_out_loss"].values()]).all()
    assert "bfloat16" in each.precision_errors
    assert isinstance(each.model, Fitted) == (not (Path(each.name) / "checkpoints").exists())


def test_an_energy_depends_on_the_image_alone(each):
    together = each(IMAGES)
    assert_same(each(IMAGES[::-1])[::-1], together, each)
    assert_same(dataclasses.replace(each, batch_size=1)(IMAGES), together, each)


def test_the_pure_core_agrees_and_has_a_slope(each):
    values, slope = jax.jit(lambda x: jax.jvp(each.energy_fn, (x,), (x,)))(np.float32(IMAGES / 255))
    assert_same(values, each(IMAGES), each)
    assert np.isfinite(slope).all()
    assert np.abs(slope).min() > 0


@pytest.mark.parametrize(
    ("platform", "precision"), [("tpu", "bfloat16"), ("cuda", "float32"), ("cuda", "float16")]
)
def test_it_lowers_for_accelerators(each, platform, precision):
    mesh = jax.sharding.AbstractMesh((8,), ("batch",), axis_types=(jax.sharding.AxisType.Auto,))
    sharded = jax.ShapeDtypeStruct(
        (16, 16, 16, 1), "f4", sharding=jax.NamedSharding(mesh, jax.P("batch"))
    )
    any_batch = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 16, 16, 1"), "f4")
    energy = jax.jit(dataclasses.replace(each, precision=precision).energy_fn)
    with jax.enable_x64(platform == "tpu"):
        exported = jax.export.export(energy, platforms=[platform])(
            sharded if platform == "tpu" else any_batch
        )
    assert "f64" not in exported.mlir_module()
    assert exported.nr_devices == (8 if platform == "tpu" else 1)
    lines = exported.mlir_module().splitlines()
    products = [
        line for line in lines if "stablehlo.dot_general" in line or "stablehlo.convolution" in line
    ]
    assert products
    assert all("HIGHEST" in line for line in products)
    assert not any("f16" in line for line in lines if "stablehlo.reduce(" in line)


def test_eight_devices_agree_and_so_do_pmap_and_shard_map(runs, tmp_path):
    np.save(tmp_path / "images.npy", IMAGES)
    script = """
import sys, jax, numpy as np, eld_jax
jax.config.update("jax_num_cpu_devices", 8)
images, energies = np.load(sys.argv[1] + "/images.npy"), []
mesh, by_row = jax.make_mesh((8,), ("rows",)), jax.P("rows")
for folder in sys.argv[2:]:
    scorer = eld_jax.load_scorer(folder, batch_size=10)
    shards = scorer.compiled.dispatch(images[:3]).addressable_shards
    assert [shard.data.shape for shard in shards] == [(2,)] * 8
    floats = np.float32(np.resize(images, (16, 16, 16, 1)) / 255)
    mapped = jax.pmap(scorer.energy_fn)(floats.reshape(8, 2, 16, 16, 1)).ravel()
    split = jax.shard_map(
        lambda own, x: own.energy_fn(x), mesh=mesh, in_specs=(jax.P(), by_row), out_specs=by_row
    )
    sharded = jax.jit(split)(scorer, jax.device_put(floats, jax.NamedSharding(mesh, by_row)))
    energies.append([scorer(images), np.asarray(mapped)[:13], np.asarray(sharded)[:13]])
np.save(sys.argv[1] + "/energies.npy", energies)
"""
    scorers = [runs(name) for name in MODELS]
    run_python("-c", script, tmp_path, *(scorer.name for scorer in scorers))
    for energies, scorer in zip(np.load(tmp_path / "energies.npy"), scorers, strict=True):
        for each in energies:
            assert_same(each, scorer(IMAGES), scorer)


def test_the_draws_are_part_of_the_fingerprint(each):
    if not isinstance(each.config, StochasticConfig):
        with pytest.raises(InputError, match="no random draws"):
            each.with_draws(seed=1)
        return
    reseeded, larger = each.with_draws(seed=1), each.with_draws(budget=5)
    assert len({each.fingerprint, reseeded.fingerprint, larger.fingerprint}) == 3
    assert each.with_draws().fingerprint == each.fingerprint
    assert reseeded.reference is None


def test_it_samples_or_says_that_it_cannot(each, eld, tmp_path):
    if not isinstance(each.model, Sampler):
        with pytest.raises(InputError, match="has no sampler"):
            sample(each, 3)
        return
    drawn = sample(each, 3, steps=4)
    assert (drawn.shape, drawn.dtype) == ((3, 16, 16, 1), np.uint8)
    assert 1 < len(np.unique(drawn)) <= each.config.bins
    assert eld("sample", each.name, "-n", 3, "--steps", 4, "-o", tmp_path).status == 0
    np.testing.assert_array_equal([x for x, _ in read_images(tmp_path, 16, color=False)], drawn)
