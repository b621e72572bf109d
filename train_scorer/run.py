"""One run: from images to a saved scorer."""

import logging
import os
from importlib.metadata import version
from typing import Any

import jax
from flax import nnx

from eld_jax import hosts
from eld_jax.errors import InputError
from eld_jax.files import write_atomically
from eld_jax.options import ValueRange
from eld_jax.scorers.scorer import Scorer
from eld_jax.scorers.storage import read_scorer, write_scorer
from eld_jax.sources.base import ReadOptions, Source
from eld_jax.sources.images import open_images
from eld_jax.sources.locate import as_path
from train_scorer import calibration, report
from train_scorer.config import TrainConfig
from train_scorer.diagnosis import diagnose
from train_scorer.evaluation import mean_loss
from train_scorer.folder import RunFolder
from train_scorer.loop import Loop
from train_scorer.pixel_cache import Contents, ImageSet, group_of
from train_scorer.split import split
from train_scorer.step import Trainer

log = logging.getLogger(__name__)

_MIN_LOSS_IMAGES, _MAX_LOSS_IMAGES = 256, 2048


def train(
    images: Any,
    output: str | os.PathLike[str],
    config: TrainConfig,
    *,
    reference: Any = None,
    group: str | None = None,
    column: str | None = None,
    value_range: ValueRange | None = None,
    micro_batch: int | None = None,
    checkpoint_seconds: float = 60,
) -> Scorer:
    """Train a scorer in the folder `output`, or carry on with the same run there.

    Args:
        images: Anything that `eld_jax.score` takes.
        output: A new or empty folder, or this run's own.
        config: From `make_config`.
        reference: Real images for the scorer's reference, in place of the held-out ones.
        group: The column whose equal values are held out together.
        column: The column or key of the images, where `images` has several.
        value_range: Black and white, for arrays that are not 8-bit or in [0, 1].
        micro_batch: The most crops per device in one pass. By default, as many as fit.
        checkpoint_seconds: The time between checkpoints.
    """
    if config.holdout == 0 and reference is None:
        raise InputError("with nothing held out, a scorer needs real images from --reference")
    sources = {
        "data": open_images(images, ReadOptions(column, value_range, (group,) if group else ()))
    }
    if reference is not None:
        sources["reference"] = open_images(reference, ReadOptions(value_range=value_range))

    folder = RunFolder(as_path(output))
    with folder.claimed():
        contents = folder.prepare(config, sources)
        if folder.is_finished:
            log.info("%s is finished already", folder.path)
            return read_scorer(folder.path, str(folder.path))
        return _train(folder, config, sources, contents, micro_batch, checkpoint_seconds)


def _train(
    folder: RunFolder,
    config: TrainConfig,
    sources: dict[str, Source],
    contents: dict[str, Contents],
    micro_batch: int | None,
    checkpoint_seconds: float,
) -> Scorer:
    sets = {k: ImageSet.open(folder.cache, v, config.preprocessing) for k, v in contents.items()}
    data = split(sets.pop("data"), sets.pop("reference", None), config)
    init_key, train_key, normalise_key = jax.random.split(jax.random.key(config.seed), 3)
    model = config.model.build(calibration.summarise(data.training), nnx.Rngs(init_key))
    trainer = Trainer(model, config, micro_batch)
    devices = f"{jax.device_count()} x {jax.local_devices()[0].device_kind}"
    log.info(
        "training on %d images, with %d held out; %s, %s",
        *(len(data.training), len(data.held_out), devices, trainer.precision),
    )
    loop = Loop(trainer, data, config, checkpoint_seconds)
    state, curves = loop.run(trainer.first_state(train_key), folder.checkpoints, folder.logs)

    # Every host finishes for itself, so that none waits long enough to be taken for dead.
    model = trainer.averaged_model(state)
    loss_images = min(max(len(data.held_out), _MIN_LOSS_IMAGES), _MAX_LOSS_IMAGES)
    provenance = {
        "eld_jax": version("eld-jax"),
        "jax": jax.__version__,
        "devices": devices,
        "training_precision": trainer.precision,
        "data": sources["data"].title,
        "data_digest": contents["data"].digest,
        "group": group_of(sources["data"]),
        "training_images": len(data.training),
        "held_out_images": len(data.held_out),
        "held_out_loss": mean_loss(model, data.held_out, loss_images),
        "reference": sources["reference"].title if "reference" in sources else "held-out images",
        "training": config.settings(),
    }
    scorer = calibration.calibrate(str(folder.path), model, data, config, normalise_key, provenance)
    diagnosis = diagnose(scorer, data)
    log.info("%s", report.verdict(diagnosis))
    hosts.wait_for_all("scored")
    if hosts.is_first():
        write_atomically(folder.report, report.render(scorer, diagnosis, curves).encode())
        write_scorer(scorer, folder.path)
    hosts.wait_for_all("saved")
    return scorer
