import dataclasses

import numpy as np
import pytest

from eld_jax import InputError
from train_scorer.loop.optimiser import learning_rate
from train_scorer.loop.step import training_precision
from train_scorer.presets import PRESETS, make_config


def test_the_paper_preset_is_the_published_recipe():
    config = make_config("paper")
    published = {"model": "dsm-unet", "model.width": 64, "steps": 10**6, "batch_size": 128}
    published |= {"optimiser": "adam", "weight_decay": 0, "max_gradient_norm": None}
    published |= {"flip": True, "stratify": False, "average_decay": 0}
    assert published.items() <= config.settings().items()
    assert config.batch_at(0) == config.batch_at(999_999) == (128, 64, 64)
    steps = np.array([0, 99_999, 100_000, 999_999])
    np.testing.assert_allclose(learning_rate(config)(steps), 5e-4 / 2 ** (steps // 100_000), 1e-6)


def test_the_rate_warms_up_and_decays():
    rates = learning_rate(make_config(steps=130, learning_rate=1))(np.array([0, 15, 30, 80, 130]))
    np.testing.assert_allclose(rates, [0, 0.5, 1, 0.505, 0.01], atol=1e-6)


@pytest.mark.parametrize("config", [c for recipes in PRESETS.values() for c in recipes])
def test_presets_are_frozen_and_every_setting_can_be_typed(config):
    with pytest.raises(dataclasses.FrozenInstanceError):
        config.steps = 1
    typed = {name: str(value) for name, value in config.settings().items() if name != "model"}
    assert config.override(typed) == config


def test_overrides_take_their_fields_types():
    config = make_config(**{"model.widths": "8, 16,32"}, crop="None", flip="FALSE", steps="1e3")
    assert (config.model.widths, config.crop, config.flip) == ((8, 16, 32), None, False)
    assert config.steps == 1000
    assert isinstance(config.steps, int)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("stpes", "1", "no setting 'stpes'"),
        ("model.width", "8", "model.widths"),
        ("steps", "1.5", "steps cannot be"),
        ("optimiser", "sgd", "optimiser cannot be"),
        ("learning_rate", "nan", "learning_rate must lie"),
        ("batch_size", "1000000", "65,536"),
        ("crop", "5", "multiples of 2"),
        ("model.widths", "8,0", "positive"),
    ],
)
def test_a_bad_setting_is_named(name, value, message):
    with pytest.raises(InputError, match=message):
        make_config(**{name: value})


def test_only_accelerators_lower_the_precision_unasked():
    assert training_precision(make_config(), "cpu") == "float32"
    assert training_precision(make_config(), "tpu") == "bfloat16"
    assert training_precision(make_config("paper"), "gpu") == "tensorfloat32"
    assert training_precision(make_config(precision="float32"), "gpu") == "float32"
