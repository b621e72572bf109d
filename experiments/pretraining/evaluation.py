"""A linear probe, fine-tuning, and the fine-tuned network's accuracy under corruption."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PRNGKeyArray

from experiments.pretraining.benchmark import Benchmark, Labelled
from experiments.pretraining.loop import optimise
from experiments.pretraining.networks import Dense, Encoder, Statistics
from experiments.pretraining.objectives import pretrain
from experiments.pretraining.recipes import Recipe
from experiments.pretraining.views import View

_BATCH = 200
_CALIBRATION_IMAGES = 1000


class Accuracies(NamedTuple):
    """In percent."""

    linear: float
    fine_tuned: float
    corrupted: float


def _centre(pixels: Array, side: int) -> Array:
    """An image that is kept larger than `side` is shrunk, and loses a narrow border."""
    images = pixels.astype(jnp.float32) / 255
    if images.shape[1] == side:
        return images
    border = side // 16
    images = jax.image.resize(images, (len(images), *(side + 2 * border,) * 2, 3), "bilinear")
    return images[:, border : border + side, border : border + side]


@partial(jax.jit, static_argnums=3)
def _encode(
    model: Encoder, statistics: Statistics | None, pixels: Array, side: int
) -> tuple[Array, Statistics]:
    return model(_centre(pixels, side), statistics)[1:]


class Frozen:
    """Every network's batch normalisation is measured on the same labelled training images."""

    def __init__(self, model: Encoder, train: Labelled, side: int):
        rows = np.random.default_rng(0).permutation(len(train.images))[:_CALIBRATION_IMAGES]
        self._encode = partial(_encode, model, side=side)
        _, self._statistics = self._encode(None, train.images[np.sort(rows)])

    def features(self, images: np.ndarray) -> np.ndarray:
        batches = (images[start : start + _BATCH] for start in range(0, len(images), _BATCH))
        return np.concatenate([self._encode(self._statistics, batch)[0] for batch in batches])


def _cross_entropy(logits: Array, labels: Array) -> Array:
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()


def _probe_loss(
    head: Dense, memory: None, batch: Sequence[Array], key: PRNGKeyArray, progress: Array
) -> tuple[Array, None]:
    return _cross_entropy(head(batch[0]), batch[1]), None


@dataclass(frozen=True)
class _FineTuning:
    view: View

    def __call__(
        self,
        model: tuple[Encoder, Dense],
        memory: None,
        batch: Sequence[Array],
        key: PRNGKeyArray,
        progress: Array,
    ) -> tuple[Array, None]:
        encoder, head = model
        view_key, drop_key = jax.random.split(key)
        features = encoder(
            self.view(view_key, batch[0].astype(jnp.float32) / 255), key=drop_key
        ).features
        return _cross_entropy(head(features), batch[1]), None


def _accuracy(head: Dense, features: np.ndarray, labels: np.ndarray) -> float:
    logits = features @ np.asarray(head.kernel[...]) + np.asarray(head.bias[...])
    return 100 * float(np.mean(logits.argmax(axis=1) == labels))


def evaluate(
    model: Encoder, data: Benchmark, recipe: Recipe, seed: int, checkpoints: Path
) -> Accuracies:
    side, labels = recipe.tuning_view.side, data.train.labels
    frozen = Frozen(model, data.train, side)
    features = frozen.features(data.train.images)
    mean, deviation = features.mean(axis=0), features.std(axis=0) + 1e-6
    features -= mean
    features /= deviation
    head = Dense(len(mean), labels.max() + 1, np.random.default_rng(seed), 0)
    probe = optimise(
        _probe_loss, head, None, [features, labels], recipe.probe, seed, checkpoints / "probe"
    )
    linear = _accuracy(
        probe.model, (frozen.features(data.test.images) - mean) / deviation, data.test.labels
    )

    objective, folder = _FineTuning(recipe.tuning_view), checkpoints / "fine-tuning"
    model, head = optimise(
        objective, (model, head), None, data.train, recipe.fine_tuning, seed, folder
    ).model
    frozen = Frozen(model, data.train, side)
    clean, *corrupted = (
        _accuracy(head, frozen.features(x), y) for x, y in (data.test, *data.corrupted)
    )
    return Accuracies(linear, clean, float(np.mean(corrupted)))


def pretrain_and_evaluate(
    images: np.ndarray | None, data: Benchmark, recipe: Recipe, seed: int, checkpoints: Path
) -> Accuracies:
    """The checkpoints are removed once there is a result."""
    model = pretrain(images, recipe, seed, checkpoints / "pretraining")
    accuracies = evaluate(model, data, recipe, seed, checkpoints)
    shutil.rmtree(checkpoints)
    return accuracies
