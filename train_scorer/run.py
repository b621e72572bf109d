"""One run: from images to a saved scorer."""

import dataclasses
import logging
import os
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
from flax import nnx

from eld_jax.analysis.reading import BothSides
from eld_jax.arguments import checked
from eld_jax.decode.media import TEXT
from eld_jax.errors import InputError
from eld_jax.files.writing import as_output, write_atomically
from eld_jax.measures.scorers.choice import ScorerLike, as_scorer
from eld_jax.measures.scorers.packaged import BUILTIN
from eld_jax.measures.scorers.scorer import Scorer
from eld_jax.measures.scorers.storage import read_scorer, write_scorer
from eld_jax.models.base import Fitted
from eld_jax.pipeline import hosts
from eld_jax.sources.base import Source
from eld_jax.sources.formats.text import cut_for
from eld_jax.sources.images import open_images
from train_scorer import calibration, report
from train_scorer.config import TrainConfig
from train_scorer.data.pixel_cache import Contents, ImageSet, group_of
from train_scorer.data.split import split
from train_scorer.data.teaching import with_lessons
from train_scorer.diagnosis import diagnose
from train_scorer.folder import RunFolder
from train_scorer.loop.evaluation import mean_loss
from train_scorer.loop.history import Curves
from train_scorer.loop.step import Trainer, training_precision
from train_scorer.loop.training import Loop

log = logging.getLogger(__name__)

_MIN_LOSS_IMAGES, _MAX_LOSS_IMAGES = 256, 2048


@checked
def train(
    images: Any,
    output: str | os.PathLike[str],
    config: TrainConfig,
    *,
    reference: Any = None,
    teacher: ScorerLike = None,
    group: str | None = None,
    column: str | None = None,
    micro_batch: int | None = None,
    checkpoint_seconds: float = 60,
    **reading: Any,
) -> Scorer:
    """Train a scorer in the folder `output`, or carry on with the same run there.

    Args:
        images: Anything that `eld_jax.score` takes.
        output: A new or empty folder, or this run's own, as a path or a URL.
        config: From `make_config`.
        reference: Real images for the scorer's reference, in place of the held-out ones.
        teacher: The scorer that a `distilled` model imitates. By default, `builtin`.
        group: The column whose equal values are held out together.
        column: The column or key of the images, where `images` has several.
        micro_batch: The most crops per device in one pass. By default, as many as fit.
        checkpoint_seconds: The time between checkpoints.
        reading: `value_range`, `bands` and the other fields of `BothSides`.
    """
    if config.holdout == 0 and reference is None:
        raise InputError("with nothing held out, a scorer needs real images from --reference")
    folder = RunFolder(as_output(output, is_folder=True))
    how = BothSides(candidate_column=column, **reading)
    options = dataclasses.replace(how.of_candidates(1), columns=(group,) if group else (), side="")
    sources = {"data": open_images(images, options)}
    if reference is not None:
        sources["reference"] = open_images(reference, how.of_reference())
    loaded = _load_teacher(teacher, config)
    if loaded:
        height, width, channels = loaded.image_shape
        config = dataclasses.replace(config, height=height, width=width, color=channels == 3)
    sources = {role: cut_for(source, config.preprocessing) for role, source in sources.items()}

    with folder.claimed():
        config = folder.as_begun(config)
        contents = folder.prepare(config, sources, loaded.fingerprint if loaded else None)
        if folder.is_finished:
            log.info("%s is finished already", folder.path)
            return read_scorer(folder.path, str(folder.path))
        return _train(folder, config, sources, contents, loaded, micro_batch, checkpoint_seconds)


def _load_teacher(teacher: ScorerLike, config: TrainConfig) -> Scorer | None:
    if not config.model.needs_teacher:
        if teacher is not None:
            raise InputError("only --model distilled has a teacher")
        return None
    loaded = as_scorer(BUILTIN if teacher is None else teacher)
    if loaded.preprocessing.medium is TEXT:
        raise InputError(f"{loaded.name} reads text, and a student learns from images")
    return loaded


def _train(
    folder: RunFolder,
    config: TrainConfig,
    sources: dict[str, Source],
    contents: dict[str, Contents],
    teacher: Scorer | None,
    micro_batch: int | None,
    checkpoint_seconds: float,
) -> Scorer:
    sets = {k: ImageSet.open(folder.cache, v, config.preprocessing) for k, v in contents.items()}
    data = split(sets.pop("data"), sets.pop("reference", None), config)
    init_key, train_key, normalise_key = jax.random.split(jax.random.key(config.seed), 3)
    taught = data
    if teacher:
        with folder.preparing():
            taught = with_lessons(data, teacher, config, folder.lessons)
    summary = calibration.summarise(taught.training, config)
    model = config.model.build(summary, nnx.Rngs(init_key))
    precision = training_precision(config, jax.default_backend())
    devices = f"{jax.device_count()} x {jax.local_devices()[0].device_kind}"
    log.info(
        "training on %d images, with %d held out; %s, %s",
        *(len(data.training), len(data.held_out), devices, precision),
    )
    curves: Curves = {}
    if isinstance(model, Fitted):
        calibration.fit(model, data.training, config.seed)
    else:
        trainer = Trainer(model, config, micro_batch)
        loop = Loop(trainer, taught, config, checkpoint_seconds)
        state, curves = loop.run(trainer.first_state(train_key), folder)
        model = trainer.averaged_model(state)
        del state, loop, trainer  # The calibration needs the devices' memory.

    # Every host finishes for itself, so that none waits long enough to be taken for dead.
    loss_images = min(max(len(data.held_out), _MIN_LOSS_IMAGES), _MAX_LOSS_IMAGES)
    provenance = {
        "eld_jax": version("eld-jax"),
        "jax": jax.__version__,
        "devices": devices,
        "training_precision": precision,
        "data": sources["data"].title,
        "data_digest": contents["data"].digest,
        "group": group_of(sources["data"]),
        "training_images": len(data.training),
        "held_out_images": len(data.held_out),
        "held_out_loss": mean_loss(model, taught.held_out, loss_images),
        "reference": sources["reference"].title if "reference" in sources else "held-out images",
        "training": config.settings(),
    }
    if teacher:
        provenance["teacher"] = f"{Path(teacher.name).name} ({teacher.fingerprint})"
    scorer = calibration.calibrate(folder.path, model, data, config, normalise_key, provenance)
    diagnosis = diagnose(scorer, data)
    log.info("%s", report.verdict(diagnosis))
    hosts.wait_for_all("scored")
    if hosts.is_first():
        write_atomically(folder.report, report.render(scorer, diagnosis, curves).encode())
        write_scorer(scorer, folder.path)
    hosts.wait_for_all("saved")
    return scorer
