"""The measurements that tell whether a trained scorer is any good."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from eld_jax.measures.scorers.scorer import Scorer
from eld_jax.models.base import Denoiser
from eld_jax.units import db_per_nat
from train_scorer.data.pixel_cache import ImageSet, Pixels
from train_scorer.data.split import Split
from train_scorer.loop.evaluation import loss_terms

QUANTILES = (0, 0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99, 1)

_ENERGY_IMAGES, _ENERGY_IMAGES_OF_A_BOUND = 1024, 256
_NOISE_LEVELS = 13
_IMAGES_PER_LEVEL = 32
_IMAGES_PER_QUANTILE = 4


class Denoising(NamedTuple):
    """Squared errors per pixel, on held-out images."""

    variance: Float[np.ndarray, " levels"]
    error: Float[np.ndarray, " levels"]


class Diagnosis(NamedTuple):
    """Energies are in dB/dim. `examples` are the held-out images nearest each of `QUANTILES`."""

    training: Float[np.ndarray, " n"]
    held_out: Float[np.ndarray, " m"]
    gap: float
    gap_error: float
    denoising: Denoising | None
    examples: list[Pixels]


def diagnose(scorer: Scorer, data: Split) -> Diagnosis:
    count = _ENERGY_IMAGES_OF_A_BOUND if getattr(scorer.config, "budget", 1) > 1 else _ENERGY_IMAGES
    seen, unseen = data.training.sample(count), data.held_out.sample(count)
    to_db = db_per_nat(scorer.preprocessing.dimensions)
    training, held_out = (part.energies(scorer) * to_db for part in (seen, unseen))
    # Images of one group are alike, so the groups are what counts as the sample's size.
    groups = [len(np.unique(part.index["group"])) for part in (seen, unseen)]
    gap_error = training.std() * np.sqrt(1 / groups[0] + 1 / groups[1])
    gap = held_out.mean() - training.mean()

    by_rank, ranks = np.argsort(held_out), np.linspace(0, 1, len(held_out))
    nearest = (np.argsort(np.abs(ranks - q))[:_IMAGES_PER_QUANTILE] for q in QUANTILES)
    examples = [unseen.read(by_rank[each]) for each in nearest]
    denoising = _denoising(scorer, unseen)
    return Diagnosis(training, held_out, float(gap), float(gap_error), denoising, examples)


def _denoising(scorer: Scorer, images: ImageSet) -> Denoising | None:
    model = scorer.model
    if not isinstance(model, Denoiser):
        return None
    quantiles = np.repeat(np.linspace(0, 1, _NOISE_LEVELS), _IMAGES_PER_LEVEL)
    terms = loss_terms(model, images.sample(_IMAGES_PER_LEVEL), quantiles)
    measured = model.denoising_errors(terms, quantiles)  # type: ignore[arg-type]
    return Denoising(
        *(np.reshape(each, (_NOISE_LEVELS, -1)).mean(axis=1) for each in map(np.asarray, measured))
    )
