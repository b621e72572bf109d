import jax
import numpy as np
import pytest
from flax import nnx

from eld_jax.models.base import DataSummary
from eld_jax.nn.layers import FLOAT32
from experiments import bfn_baselines, bfn_table
from experiments.common import Study
from train_scorer.loop.step import draw
from train_scorer.presets import make_config


@pytest.mark.usefixtures("quick_finish")
def test_it_writes_its_table_and_figure(tmp_path):
    bfn_table.main(study := Study("quick", 0, tmp_path, None))
    assert "| Characters shuffled |" in (study.root / "bfn_table.md").read_text()
    assert (study.root / "bfn.png").exists()


def test_the_baselines_of_known_sources(rng):
    alternating = np.uint8(np.tile([1, 2], (500, 1, 32))[..., None])
    assert bfn_baselines.bigram_bits(alternating, alternating) == pytest.approx(1 / 64, abs=0.003)
    noise = rng.integers(256, size=(300, 32, 32, 1), dtype=np.uint8)
    assert bfn_baselines.histogram_bits(noise, noise, 16) == pytest.approx(4, abs=0.01)
    assert bfn_baselines.independent_pixel_bits(noise, noise) == pytest.approx(1, abs=0.01)
    assert 8 < bfn_baselines.png_bits(noise) < 9


@pytest.mark.parametrize(
    ("preset", "in_blocks"),
    [
        ("mnist", 18 * (4 * 128**2 + 10 * 256**2)),
        ("cifar10", 18 * 66 * 128**2),
        ("text8", 24 * 12 * 768**2),
    ],
)
def test_the_papers_presets_build(preset, in_blocks):
    config = make_config(preset)
    data = DataSummary(config.preprocessing.image_shape, is_text=config.is_text)
    model = nnx.eval_shape(lambda: config.model.build(data, nnx.Rngs(0)))
    assert 1 < sum(leaf.size for leaf in jax.tree.leaves(model)) / in_blocks < 1.3

    def loss(model, images):
        return model.loss(images, draw(jax.random.key(0), np.arange(2), 1), FLOAT32)

    images = jax.ShapeDtypeStruct((2, *data.image_shape), "f4")
    assert jax.eval_shape(loss, model, images)["transmission"].shape == (2,)
