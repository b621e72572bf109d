"""Pretrain on some images, and probe the frozen network on two labelled sets."""

import tempfile
from functools import cache
from pathlib import Path

import numpy as np
from scipy import linalg

from experiments.common import Study, stored_pixels
from experiments.curation.pools import SIDE
from experiments.pretraining.benchmark import Labelled
from experiments.pretraining.evaluation import Frozen
from experiments.pretraining.objectives import pretrain
from experiments.pretraining.recipes import RECIPES, Recipe

PROBES = {"CIFAR-10": "CIFAR-10-images", "CIFAR-100": "CIFAR-100-dataset"}
_TRAINING_IMAGES = 10_000
# For each training image, on features of unit variance.
_RIDGE = 0.1


def recipe(study: Study) -> Recipe:
    return RECIPES["quick" if study.scale == "quick" else "small"]["align-uniform"]


@cache
def labelled(study: Study, clone: str, for_tuning: bool) -> tuple[Labelled, Labelled]:
    """Tuning is judged on other training images, and never sees a test image."""

    def read(part: str, limit: int | None = None) -> Labelled:
        images, names = stored_pixels(
            study.clones / clone / part, SIDE, study.root / "pixels", limit
        )
        return Labelled(images, np.unique(names, return_inverse=True)[1])

    both = read("train", 2 * _TRAINING_IMAGES)
    halves = np.split(np.random.default_rng(0).permutation(len(both.images)), 2)
    train, tuning = (Labelled(both.images[rows], both.labels[rows]) for rows in halves)
    return train, tuning if for_tuning else read("test")


def ridge_accuracy(train: Labelled, test: Labelled) -> float:
    """Of least squares on the standardised features, in percent. It adds no noise of its own."""
    mean, deviation = train.images.mean(axis=0), train.images.std(axis=0) + 1e-6
    x = (train.images - mean) / deviation
    gram = x.T @ x + _RIDGE * len(x) * np.eye(x.shape[1])
    targets = np.eye(train.labels.max() + 1, dtype=np.float32)[train.labels]
    weights = linalg.solve(gram, x.T @ targets, assume_a="pos").astype(np.float32)
    guesses = ((test.images - mean) / deviation @ weights).argmax(axis=1)
    return 100 * float(np.mean(guesses == test.labels))


def accuracies(
    study: Study, images: np.ndarray | None, seed: int, *, for_tuning: bool = False
) -> list[float]:
    """The seed sets the network's start, its batches and their views, whatever the images."""
    found = []
    with tempfile.TemporaryDirectory() as checkpoints:
        model = pretrain(images, recipe(study), seed, Path(checkpoints))
        for clone in PROBES.values():
            parts = labelled(study, clone, for_tuning)
            frozen = Frozen(model, parts[0], SIDE)
            found.append(ridge_accuracy(*(Labelled(frozen.features(x), y) for x, y in parts)))
    return found
