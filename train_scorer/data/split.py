"""Which images are trained on."""

import logging
from typing import NamedTuple

import numpy as np

from eld_jax.errors import InputError
from train_scorer.config import TrainConfig
from train_scorer.data.pixel_cache import ImageSet

log = logging.getLogger(__name__)


class Split(NamedTuple):
    """The reference is the held-out set unless one is given, and stands in for an empty one."""

    training: ImageSet
    held_out: ImageSet
    reference: ImageSet


def split(images: ImageSet, reference: ImageSet | None, config: TrainConfig) -> Split:
    """No image of the held-out set or of the reference is trained on, nor a copy of one."""
    is_held_out = _hold_out(images, config)
    held_out = images.subset(is_held_out)
    reference = reference or held_out
    hashes = images.index["image"]
    is_unseen = np.isin(hashes, hashes[is_held_out])
    in_reference = np.isin(hashes, reference.index["image"]) & ~is_unseen
    training = images.subset(~is_unseen & ~in_reference)
    if len(training) == 0:
        raise InputError("every image is held out or in the reference, so none is left to train on")
    if in_reference.any():
        log.warning("%d images are in the reference too, so are not trained on", in_reference.sum())
    return Split(training, held_out or reference, reference)


def _hold_out(images: ImageSet, config: TrainConfig) -> np.ndarray:
    if config.holdout == 0:
        return np.zeros(len(images), bool)
    groups = np.unique(images.index["group"])
    if len(groups) < 2:
        raise InputError("training needs two or more different images or groups, to hold one out")
    share = min(config.holdout, config.max_held_out / len(images))
    count = np.clip(round(share * len(groups)), 1, len(groups) - 1)
    chosen = np.random.default_rng(config.seed).choice(groups, count, replace=False)
    return np.isin(images.index["group"], chosen)
