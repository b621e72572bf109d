"""What a student learns from: real, spoilt and procedural images, with a teacher's energies."""

import dataclasses
import io
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter

from eld_jax.progress import track
from eld_jax.scorers.scorer import Scorer
from eld_jax.sources.base import ReadOptions
from eld_jax.sources.memory import from_memory
from eld_jax.synthetic import BASIC, generate
from train_scorer.config import TrainConfig
from train_scorer.pixel_cache import ImageSet, write_cache
from train_scorer.split import Split

_REAL_SHARE, _PROCEDURAL_SHARE = 0.5, 0.15
_PER_GENERATION = 1024
_ENERGY = np.dtype("<f4")


def with_lessons(data: Split, teacher: Scorer, config: TrainConfig, folder: Path) -> Split:
    """Spoilt copies are made of training images alone. The held-out images stay as they are."""
    lessons = from_memory(_lessons(data.training, config), ReadOptions(), "the lessons")
    contents = write_cache(lessons, config.preprocessing, folder)
    training = ImageSet.open(folder, contents, config.preprocessing)
    held_out = data.held_out.sample(max(256, config.lessons // 10))
    return data._replace(
        training=_labelled(training, teacher, training.path.with_suffix(".training")),
        held_out=_labelled(held_out, teacher, training.path.with_suffix(".held-out")),
    )


def _lessons(real: ImageSet, config: TrainConfig) -> Iterator[Image.Image]:
    rng = np.random.default_rng(config.seed)
    plain = min(len(real), round(_REAL_SHARE * config.lessons))
    per_generator = int(_PROCEDURAL_SHARE * config.lessons / len(BASIC))
    order = cycle(rng.permutation(len(real)).tolist())
    for index, position in enumerate(islice(order, config.lessons - per_generator * len(BASIC))):
        (pixels,) = real.read(np.array([position]))
        picture = Image.fromarray(pixels if config.color else pixels[..., 0])
        yield picture if index < plain else _spoil(picture, rng)
    for name in BASIC:
        for start in range(0, per_generator, _PER_GENERATION):
            count, seed = min(_PER_GENERATION, per_generator - start), int(rng.integers(2**31))
            images = generate(name, count, seed=seed, size=max(config.height, config.width))
            yield from (Image.fromarray(each[: config.height, : config.width]) for each in images)


def _spoil(picture: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Mostly blurred or noised. Some are faded, as far as flat, or sharpened, or compressed."""

    def log_uniform(low: float, high: float) -> float:
        return float(np.exp(rng.uniform(np.log(low), np.log(high))))

    match rng.choice(
        ["blur", "noise", "fade", "sharpen", "jpeg"], p=[0.35, 0.35, 0.14, 0.08, 0.08]
    ):
        case "blur":
            return picture.filter(ImageFilter.GaussianBlur(log_uniform(0.3, 4)))
        case "noise":
            pixels = np.asarray(picture)
            noisy = rng.normal(pixels, log_uniform(1, 150))
            return Image.fromarray(noisy.round().clip(0, 255).astype(np.uint8))
        case "fade":
            fade = ImageEnhance.Contrast if rng.random() < 0.5 else ImageEnhance.Brightness
            return fade(picture).enhance(log_uniform(0.002, 1))
        case "sharpen":
            return ImageEnhance.Sharpness(picture).enhance(log_uniform(1.5, 6))
        case _:
            picture.save(stream := io.BytesIO(), "JPEG", quality=int(rng.integers(20, 95)))
            return Image.open(stream).copy()


def _labelled(images: ImageSet, teacher: Scorer, path: Path) -> ImageSet:
    """Energies are appended as they come, so that a stopped run asks only for the rest."""
    done = path.stat().st_size // _ENERGY.itemsize if path.exists() else 0
    rest = images.subset(np.arange(done, len(images)))
    with path.open("ab") as stream, track("Asking the teacher", len(rest)) as advance:
        stream.truncate(done * _ENERGY.itemsize)
        for energies in teacher.compiled.stream(rest.batches(teacher.compiled.batch_size)):
            stream.write(energies.astype(_ENERGY).tobytes())
            stream.flush()
            advance(len(energies))
    return dataclasses.replace(images, targets=np.fromfile(path, _ENERGY))
