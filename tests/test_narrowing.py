"""No program has a number that a TPU lacks, even where the user has switched 64 bits on."""

import re
from functools import partial

import jax
import numpy as np
import pytest

import eld_jax as ej
from tests.helpers import photos, run_python, textures, write_folder

WIDE = re.compile(r"\b(\d+x)*(f64|complex<f64>)\b|bitcast_convert.*i64")
RNG = np.random.default_rng(0)
VECTORS, FEATURES = (RNG.normal(size=40), RNG.normal(size=50)), tuple(RNG.normal(size=(2, 30, 4)))
OF_VECTORS = [ej.peld, ej.eld, ej.percentile_ranks, ej.shift, ej.spread_ratio, ej.band_mass]
OF_FEATURES = [ej.content_metrics, ej.fid, ej.kd, ej.prdc, ej.authenticity, ej.memorised]


def against(function):
    return lambda own, real: function(own, reference=real)


PURE = {
    **{f.__name__: (against(f), VECTORS) for f in (*OF_VECTORS, ej.peld_interval, ej.summarise)},
    **{f.__name__: (against(f), FEATURES) for f in OF_FEATURES},
    "vendi": (ej.vendi, FEATURES[:1]),
    "peld_floor": (lambda real: ej.peld_floor(9, reference=real), VECTORS[:1]),
    "select": (against(partial(ej.select, n=9)), VECTORS),
    "cover": (lambda x, y: ej.cover(x, 9, reference=y, features=x, reference_features=y), FEATURES),
    "mix": (lambda x, y: ej.mix([x, x + 1], reference=y), VECTORS),
    "count_duplicates": (ej.count_duplicates, (RNG.integers(3, size=(9, 4), dtype="u4"),)),
    "eld's gradient": (jax.grad(against(ej.eld)), VECTORS),
    "fid's gradient": (jax.grad(against(ej.fid)), FEATURES),
    **{k: (partial(f, size=16), (jax.random.PRNGKey(0),)) for k, f in ej.GENERATORS.items()},
}


def assert_suits_a_tpu(function, arguments):
    """Lowering fails by itself on an operation that a TPU lacks."""
    narrow = [np.float32(each) if each.dtype == float else each for each in arguments]
    with jax.enable_x64():
        traced = jax.jit(function).trace(*narrow)
    # With 64 bits on, JAX's own SVD for a TPU would add some wide constants at this stage.
    text = traced.lower(lowering_platforms=("tpu",)).as_text()
    assert "stablehlo" in text
    assert [line for line in text.splitlines() if WIDE.search(line)][:3] == []


@pytest.mark.parametrize("name", PURE)
def test_a_pure_function_lowers_for_a_tpu(name):
    assert_suits_a_tpu(*PURE[name])


def test_a_scorers_functions_and_their_gradients_lower_for_a_tpu(scorer):
    def total(images):
        small = scorer.energy_fn(scorer.preprocess(images))
        return small.sum() + sum(scorer.views_fn(images).values()).sum()

    assert_suits_a_tpu(jax.value_and_grad(total), [photos(2, size=64) / 255])


def test_the_users_own_float64_is_narrowed_at_once():
    with jax.enable_x64():
        text = jax.jit(against(ej.peld)).lower(*VECTORS).as_text()
    wide = [line for line in text.splitlines() if WIDE.search(line)]
    assert len(wide) == 3
    assert all("@main" in line or "convert" in line for line in wide)


def test_no_public_call_compiles_a_wide_program(tmp_path, resnet_folder):
    program = """
import pathlib, sys, numpy as np, jax
from experiments.benchmarks.calls import calls
from train_scorer.presets import make_config
from train_scorer.run import train
images, resnet, root = sys.argv[1], sys.argv[2], pathlib.Path(sys.argv[3])
tiny = {"model.widths": "4", "model.bins": 4, "model.budget": 2, "height": 8, "width": 8}
train(images, root / "flow", make_config("small", "bfn-discrete", steps=2, batch_size=2, **tiny))
for name, call in calls(images, 20, 200, resnet, str(root / "flow"), root).items():
    if "gradient" not in name:
        call()
"""
    images, dump = write_folder(tmp_path / "images", textures(20)), tmp_path / "programs"
    wide = {"JAX_ENABLE_X64": "1", "JAX_DUMP_IR_TO": str(dump)}
    run_python("-c", program, images, resnet_folder, tmp_path, **wide)
    programs = list(dump.glob("*.mlir"))
    assert any("measure_batch" in path.name for path in programs)
    assert [path.name for path in programs if WIDE.search(path.read_text())] == []
