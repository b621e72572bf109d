"""What a student learns from: real, spoilt and procedural images, with a teacher's energies."""

import dataclasses
from pathlib import Path

import numpy as np

from eld_jax.measures.scorers.scorer import Scorer
from eld_jax.sources.formats.memory import from_memory
from eld_jax.sources.options import ReadOptions
from train_scorer.config import TrainConfig
from train_scorer.data.lessons import lessons
from train_scorer.data.pixel_cache import Contents, ImageSet, write_cache
from train_scorer.data.split import Split

_ENERGY = np.dtype("<f4")


def with_lessons(data: Split, teacher: Scorer, config: TrainConfig, folder: Path) -> Split:
    """Spoilt copies are made of training images alone. The held-out images stay as they are."""
    contents = Contents.found_in(folder, config.preprocessing)
    if contents is None:
        source = from_memory(lessons(data.training, config), ReadOptions(), "the lessons")
        contents = write_cache(source, config.preprocessing, folder)
    training = ImageSet.open(folder, contents, config.preprocessing)
    held_out = data.held_out.sample(max(256, config.lessons // 10))
    return data._replace(
        training=_labelled(training, teacher, training.path.with_suffix(".training")),
        held_out=_labelled(held_out, teacher, training.path.with_suffix(".held-out")),
    )


def _labelled(images: ImageSet, teacher: Scorer, path: Path) -> ImageSet:
    """Energies are appended as they come, so that a stopped run asks only for the rest."""
    done = path.stat().st_size // _ENERGY.itemsize if path.exists() else 0
    rest = images.subset(np.arange(done, len(images)))
    with path.open("ab") as stream:
        stream.truncate(done * _ENERGY.itemsize)
        for energies in rest.stream_energies(teacher, "Asking the teacher"):
            stream.write(energies.astype(_ENERGY).tobytes())
            stream.flush()
    return dataclasses.replace(images, targets=np.fromfile(path, _ENERGY))
