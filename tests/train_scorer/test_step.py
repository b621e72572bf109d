import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from scipy.stats import kstest

from train_scorer.data.batches import Batch
from train_scorer.loop.step import Trainer, draw
from train_scorer.presets import make_config

ADAM = {"optimiser": "adam", "halve_every": 1000, "warmup_steps": 0, "weight_decay": 0}
CONFIG = make_config(learning_rate=0.1, max_gradient_norm=None, average_decay=0.25, **ADAM)
CROPS = np.arange(0, 250, 36, dtype=np.uint8).reshape(7, 1, 1, 1)


class Level(nnx.Module):
    """Learns the mean pixel."""

    def __init__(self):
        self.level = nnx.Param(jnp.float32(2))

    def loss(self, images, draws, arithmetic):
        return {"error": (images.mean(axis=(1, 2, 3)) - self.level[...]) ** 2}


@pytest.mark.parametrize("micro_batch", [None, 1, 3])
def test_steps_follow_adam_on_the_whole_batch(micro_batch):
    trainer = Trainer(Level(), CONFIG, micro_batch)
    state = trainer.first_state(jax.random.key(0))
    x = CROPS.ravel() / 255
    level, average, first, second = 2.0, 0.0, 0.0, 0.0
    for step in range(1, 9):
        state, terms = trainer.step(state, Batch(CROPS, np.arange(7, dtype=np.int32), 7))
        assert terms["error"] == pytest.approx(np.mean((x - level) ** 2), rel=1e-4)
        gradient = 2 * np.mean(level - x)
        first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2
        level -= 0.1 * first / (1 - 0.9**step) / np.sqrt(second / (1 - 0.999**step))
        decay = min(0.25, (step - 1) / (step + 8))
        average = decay * average + (1 - decay) * level
    assert state.weights["level"] == pytest.approx(level, rel=1e-4)
    assert trainer.averaged_model(state).level[...] == pytest.approx(average, rel=1e-4)


def test_quantiles_are_uniform_and_may_be_stratified():
    places = jnp.arange(500)
    stratified, free = (draw(jax.random.key(0), places, n).quantiles for n in (500, 1))
    np.testing.assert_allclose(stratified, (places + 0.5) / 500, atol=0.501 / 500)
    assert kstest(500 * stratified - places, "uniform").pvalue > 0.01
    assert kstest(free, "uniform").pvalue > 0.01
