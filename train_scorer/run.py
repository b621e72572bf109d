"""One run: from images to a saved scorer."""

import dataclasses
import logging
from importlib.metadata import version
from pathlib import Path

import jax
import numpy as np
from flax import nnx

from eld_jax.errors import InputError
from eld_jax.scorers.precision import measure_precision_errors
from eld_jax.scorers.scorer import Scorer
from eld_jax.scorers.storage import write_scorer
from eld_jax.sources.base import ReadOptions, Source
from eld_jax.sources.images import open_images
from train_scorer import data, loop
from train_scorer.config import TrainConfig

log = logging.getLogger(__name__)

_EVALUATION_IMAGES = 2048
_NORMALISING_IMAGES = 256
_PRECISION_IMAGES = 256


def train(
    images: Path,
    output: Path,
    config: TrainConfig,
    *,
    reference: Path | None = None,
    options: ReadOptions | None = None,
) -> Scorer:
    """Train on `images` and write a scorer to the new or empty folder `output`.

    The scorer's reference is the held-out images, unless `reference` names others.
    """
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise InputError(f"{output} exists and is not an empty folder; choose another output")
    source = open_images(images, options)
    reference_options = ReadOptions(value_range=source.options.value_range)
    reference_source = open_images(reference, reference_options) if reference else None

    # All that can be refused comes before the first step.
    everything = data.load_images(source, config.preprocessing)
    training, held_out = data.split(everything, config.holdout, config.seed)
    del everything
    real = (
        data.load_images(reference_source, config.preprocessing) if reference_source else held_out
    )
    output.mkdir(parents=True, exist_ok=True)
    log.info("training on %d images, with %d held out", len(training), len(held_out))

    init_key, train_key, normalise_key = jax.random.split(jax.random.key(config.seed), 3)
    model = config.model.build(data.summarise(training.pixels), nnx.Rngs(init_key))
    loop.fit(model, training.pixels, config, train_key)
    model.normalise(data.float_batches(training.pixels, 8, _NORMALISING_IMAGES), normalise_key)
    held_out_loss = loop.evaluate(model, held_out.pixels, _EVALUATION_IMAGES)
    log.info("held out: %s", loop.describe(held_out_loss))

    settings = dataclasses.asdict(config)
    del settings["model"]
    provenance = {
        "eld_jax": version("eld-jax"),
        "jax": jax.__version__,
        "data": _name(source),
        "group": source.options.group,
        "training_images": len(training),
        "held_out_images": len(held_out),
        "held_out_loss": held_out_loss,
        "reference": _name(reference_source) if reference_source else "held-out images",
        "training": settings,
    }
    scorer = Scorer(str(output), config.model, model, config.preprocessing, provenance=provenance)
    scorer = dataclasses.replace(
        scorer,
        reference=scorer(real.pixels),
        reference_side=int(np.median(real.sides)),
        precision_errors=measure_precision_errors(model, held_out.pixels[:_PRECISION_IMAGES]),
    )
    write_scorer(scorer, output)
    return scorer


def _name(source: Source) -> str:
    """Scorers get shared, so they record no more of a path than its last part."""
    return Path(source.name).resolve().name
