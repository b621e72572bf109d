"""One training step of each paper-size Bayesian Flow Network, at batch 2.

python -m experiments.paper_presets
"""

import jax
import numpy as np
from flax import nnx

from eld_jax import DataSummary
from experiments.common import table
from train_scorer.data.batches import Batch
from train_scorer.loop.step import Trainer
from train_scorer.presets import make_config

PRESETS = [
    ("mnist", "bfn-discrete"),
    ("cifar10", "bfn-continuous"),
    ("cifar10", "bfn-discretised"),
    ("text8", "bfn-discrete"),
]


def one_step(preset: str, model: str) -> list[str]:
    config = make_config(preset, model, batch_size=2)
    data = DataSummary(config.preprocessing.image_shape, is_text=config.is_text)
    trainer = Trainer(config.model.build(data, nnx.Rngs(0)), config, micro_batch=2)
    pixels = np.random.default_rng(0).integers(
        27 if config.is_text else 256, size=(2, *data.image_shape), dtype="u1"
    )
    before = trainer.first_state(jax.random.key(0))
    after, terms = trainer.step(before, Batch(pixels, np.arange(2, dtype=np.int32), 2))
    weights = jax.device_get(after.weights)
    moved = max(
        np.abs(weights[name] - np.asarray(old)).max() for name, old in before.weights.items()
    )
    if not (moved > 0 and all(np.isfinite(each).all() for each in weights.values())):
        raise SystemExit(f"the step of {preset} left the weights as they were, or not finite")
    return [
        preset,
        model,
        f"{sum(w.size for w in weights.values()):,}",
        f"{sum(terms.values()):.2f}",
    ]


if __name__ == "__main__":
    print(
        table(
            ["Preset", "Model", "Parameters", "First loss, bits/dim"],
            [one_step(*each) for each in PRESETS],
        )
    )
