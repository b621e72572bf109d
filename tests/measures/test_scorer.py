import dataclasses
import json
import shutil

import jax
import numpy as np
import pytest

from eld_jax import InputError, load_scorer, score
from eld_jax.decode.preprocess import Preprocessing
from eld_jax.measures.scorers.precision import default_precision, measure_precision_errors
from tests.helpers import picture, random_scorer, textures


def test_one_compilation_serves_every_count(scorer, caplog):
    fresh = dataclasses.replace(scorer, batch_size=4)
    with jax.log_compiles():
        lengths = [len(fresh(textures(n))) for n in (0, 1, 4, 11)]
        lengths.append(len(score(textures(6, size=20), fresh)))
    assert lengths == [0, 1, 4, 11, 6]
    assert sum("Compiling" in m and "measure_batch" in m for m in caplog.messages) == 1


def test_first_use_inside_a_trace_leaks_nothing(scorer):
    fresh, images = dataclasses.replace(scorer), textures(3)
    traced = jax.jit(fresh.energy_fn)(images / 255)
    np.testing.assert_allclose(fresh(images), traced, rtol=1e-4)


def test_the_pure_core_runs_inside_a_sampling_loop(scorer):
    @jax.jit
    def sample(x):
        def step(x, _):
            return 0.9 * x, scorer.energy_fn(scorer.preprocess(x))

        return jax.lax.scan(step, x, length=3)[1]

    start = jax.device_put(np.float32(textures(2, size=32, channels=3) / 255))
    expected = [scorer.energy_fn(scorer.preprocess(0.9**i * start)) for i in range(3)]
    np.testing.assert_allclose(sample(start), expected, rtol=1e-3)


def test_an_export_replaces_only_an_export(eld, scorer_folder, tmp_path):
    command = ("export", "--scorer", scorer_folder, "-o", tmp_path / "energy.jax")
    assert [eld(*command).status for _ in range(2)] == [0, 0]
    (tmp_path / "energy.jax").write_text("my notes")
    assert eld(*command).refused("not an export")
    assert (tmp_path / "energy.jax").read_text() == "my notes"


@pytest.mark.parametrize("images", [np.zeros((2, 16, 16, 1)), textures(2, size=8), textures(1)[0]])
def test_call_refuses_other_inputs(scorer, images):
    with pytest.raises(InputError, match="uint8"):
        scorer(images)


def test_pure_core_refuses_integers(scorer):
    with pytest.raises(InputError, match="255"):
        scorer.energy_fn(textures(1))


@pytest.mark.parametrize("resize", ["box", "bicubic"])
@pytest.mark.parametrize("size", [9, 16, 50])
def test_device_preprocessing_matches_pillow_but_for_rounding(scorer, resize, size):
    changed = dataclasses.replace(scorer, preprocessing=Preprocessing(16, 16, 1, resize))
    images = textures(2, size=size + 7, channels=3)[:, :size]
    expected = [changed.preprocessing(picture(image)) for image in images]
    np.testing.assert_allclose(255 * jax.jit(changed.preprocess)(images / 255), expected, atol=1.7)


def test_fingerprint_follows_the_weights_alone(scorer):
    assert random_scorer(seed=0).fingerprint == scorer.fingerprint
    assert random_scorer(seed=1).fingerprint != scorer.fingerprint


@pytest.mark.parametrize(
    ("errors", "platform", "expected"),
    [
        ({"float16": 0.001, "bfloat16": 0.01}, "cpu", "float32"),
        ({"float16": 0.001, "bfloat16": 0.01}, "gpu", "float16"),
        ({"float16": 0.001, "bfloat16": 0.01}, "tpu", "bfloat16"),
        ({"float16": 0.001, "bfloat16": 0.015}, "tpu", "float32"),
        ({"bfloat16": 0.01}, "gpu", "bfloat16"),
        ({}, "gpu", "float32"),
    ],
)
def test_default_precision_is_the_fastest_that_passed(errors, platform, expected):
    assert default_precision(errors, platform) == expected


def test_precision_check_sees_the_lost_bits(scorer):
    errors = measure_precision_errors(scorer.model, textures(5))
    assert 0 < 2 * errors["float16"] < errors["bfloat16"]


def test_an_unchecked_precision_gets_a_notice(scorer_folder, caplog):
    assert load_scorer(scorer_folder, precision="bfloat16").precision == "bfloat16"
    assert "bfloat16 has passed no check" in caplog.text


def test_another_filter_has_no_reference(scorer_folder):
    assert load_scorer(scorer_folder, resize="bicubic").reference is None
    assert load_scorer(scorer_folder, resize="box").reference is not None


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 3}, "upgrade"),
        ({"model": "os.system"}, "no model"),
        ({"config": {"widths": [8, 8], "depth": 1}}, "does not fit"),
        ({"config": {"unknown": 1}}, "cannot be read"),
    ],
)
def test_a_scorer_that_cannot_be_trusted_is_refused(scorer_folder, tmp_path, change, message):
    path = shutil.copytree(scorer_folder, tmp_path / "copy") / "scorer.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(InputError, match=message):
        load_scorer(path.parent)
