"""What a model is told before training, and what turns it into a scorer afterwards."""

import dataclasses
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from eld_jax.files.locations import Location
from eld_jax.measures.memory import halving
from eld_jax.measures.scorers.precision import measure_precision_errors, round_matrices
from eld_jax.measures.scorers.scorer import Scorer
from eld_jax.models.base import DataSummary, DensityModel, Fitted, Images
from eld_jax.models.bounds import StochasticConfig
from eld_jax.progress import track
from train_scorer.config import TrainConfig
from train_scorer.data.pixel_cache import ImageSet
from train_scorer.data.split import Split
from train_scorer.loop import evaluation

_SUMMARY_IMAGES = 4096
_NORMALISING_IMAGES = 256
_PRECISION_IMAGES = 256
_FITTING_BATCHES = 8
_QUARTILES_APART = 1.35


def summarise(images: ImageSet, config: TrainConfig) -> DataSummary:
    sample = images.sample(_SUMMARY_IMAGES)
    histogram = sum(np.bincount(image.ravel(), minlength=256) for image in sample.batches(1))
    levels = np.arange(256) / 255
    mean = np.average(levels, weights=histogram)
    variance = np.average((levels - mean) ** 2, weights=histogram)
    summary = DataSummary(images.image_shape, float(mean), float(variance), config.is_text)
    if images.targets is None:
        return summary
    # Quartiles, as some teachers give noise energies that are thousands of SDs out.
    low, middle, high = np.quantile(images.targets, [0.25, 0.5, 0.75]).tolist()
    deviation = (high - low) / _QUARTILES_APART or 1.0
    return dataclasses.replace(summary, target_mean=middle, target_deviation=deviation)


def fit(model: Fitted, images: ImageSet, seed: int) -> None:
    shuffled = images.sample(len(images))

    def batches(size: int) -> Iterator[Images]:
        with track("Fitting", len(images)) as advance:
            for batch in shuffled.batches(size):
                yield jnp.asarray(batch / np.float32(255))
                advance(len(batch))

    most = _FITTING_BATCHES * evaluation.batch_size(images)
    halving(lambda size: model.fit(partial(batches, size), seed), most)


def calibrate(
    folder: Location,
    model: DensityModel,
    data: Split,
    config: TrainConfig,
    key: PRNGKeyArray,
    provenance: Mapping[str, Any],
) -> Scorer:
    """Round and normalise `model` in place, score the reference, and check the half precisions."""
    round_matrices(model)

    def normalise(size: int) -> None:
        batches = data.training.sample(_NORMALISING_IMAGES).full_batches(size)
        model.normalise((jnp.asarray(batch / np.float32(255)) for batch in batches), key)

    halving(normalise, size := evaluation.batch_size(data.training))
    name, location = str(folder), str(folder.resolve())
    scorer = Scorer(
        name, config.model, model, config.preprocessing, provenance=provenance, location=location
    )
    # A bound passes each image through the network many times, and so tries as many inputs.
    passes = config.model.budget if isinstance(config.model, StochasticConfig) else 1
    checked = data.held_out.sample(max(_PRECISION_IMAGES // passes, 24)).read()
    energies = data.reference.energies(scorer)
    return dataclasses.replace(
        scorer,
        reference=energies,
        reference_columns=data.reference.reference_columns(scorer, energies),
        reference_side=int(np.median(data.reference.index["side"])),
        precision_errors=measure_precision_errors(model, checked, size),
    )
