import jax
import numpy as np
import pytest
from scipy.stats import spearmanr

from eld_jax import load_scorer, score
from eld_jax.nn.layers import FLOAT32
from experiments.builtin_agreement import agreement
from tests.helpers import random_scorer, textures
from train_scorer.presets import make_config
from train_scorer.run import train


def test_the_energy_of_a_mosaic_is_that_of_its_tiles():
    energy = jax.jit(load_scorer("fast").model.energy_function(FLOAT32))
    tile = np.float32(textures(3, size=32) / 255)
    np.testing.assert_allclose(energy(np.tile(tile, (1, 2, 3, 1))), 6 * energy(tile), rtol=1e-4)


@pytest.mark.usefixtures("quick_finish")
def test_it_learns_from_a_colour_teacher_whose_side_is_no_multiple_of_a_patch(tmp_path):
    teacher = random_scorer(channels=3, size=10)
    config = make_config(model="distilled", steps=400, lessons=400, batch_size=32)
    student = train(textures(400, 10, 3), tmp_path, config, teacher=teacher)
    unseen = textures(100, 10, 3, seed=1)
    assert spearmanr(student(unseen), teacher(unseen)).statistic > 0.9


def test_fast_agrees_with_builtin_and_with_the_published_model(shared):
    fast, builtin = load_scorer("fast"), load_scorer("builtin")
    energies = score(shared / "real/imagenet-val-rgb64.npz", fast)
    assert spearmanr(energies, builtin.reference).statistic >= 0.996
    published = agreement(fast, shared / "published/labelled-images.npz", None)
    assert published.spearman >= 0.99
    assert published.median_error < 0.5
