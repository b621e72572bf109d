"""The labelled images that a pretrained network is judged on."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter

from experiments.common import Study, stored_pixels
from experiments.pretraining.recipes import Recipe

_IMAGENET = "tfds:imagenet2012"
_IMAGENET_C = (
    *("gaussian_noise", "shot_noise", "impulse_noise", "defocus_blur", "glass_blur", "motion_blur"),
    *("zoom_blur", "snow", "frost", "fog", "brightness", "contrast", "elastic_transform"),
    *("pixelate", "jpeg_compression"),
)
_PER_CORRUPTION = 5000


class Labelled(NamedTuple):
    images: np.ndarray
    labels: np.ndarray


class Benchmark(NamedTuple):
    train: Labelled
    test: Labelled
    corrupted: list[Labelled]


def open_benchmark(study: Study, recipe: Recipe, *, for_tuning: bool = False) -> Benchmark:
    """Of CIFAR-10's file, 60% trains and 30% tests. A recipe is tuned on the other 10% alone."""
    folder = study.root / "pixels"
    if study.scale == "full":
        return _imagenet(recipe, folder)
    images, names = stored_pixels(
        study.data / "small/cifar10-test-jpeg.parquet", recipe.side, folder
    )
    labels = np.unique(names, return_inverse=True)[1]
    order = np.random.default_rng(0).permutation(len(images))
    train, tuning, test = np.split(order, [len(order) * 6 // 10, len(order) * 7 // 10])
    test = tuning if for_tuning else test
    corrupted = [
        Labelled(
            np.stack([np.asarray(spoil(Image.fromarray(each))) for each in images[test]]),
            labels[test],
        )
        for spoil in _corruptions()
    ]
    return Benchmark(
        Labelled(images[train], labels[train]), Labelled(images[test], labels[test]), corrupted
    )


def _corruptions() -> list[Callable[[Image.Image], Image.Image]]:
    rng = np.random.default_rng(0)

    def compress(picture: Image.Image) -> Image.Image:
        picture.save(stream := io.BytesIO(), "JPEG", quality=20)
        return Image.open(stream)

    return [
        lambda p: Image.fromarray(rng.normal(np.asarray(p), 20).clip(0, 255).astype(np.uint8)),
        lambda p: p.filter(ImageFilter.GaussianBlur(1)),
        lambda p: ImageEnhance.Contrast(p).enhance(0.4),
        lambda p: p.reduce(2).resize(p.size, Image.Resampling.NEAREST),
        compress,
    ]


def _imagenet(recipe: Recipe, folder: Path) -> Benchmark:
    """With ImageNet-C at its middle severity. A smaller task is a seeded choice of the classes."""
    classes = np.sort(np.random.default_rng(0).permutation(1000)[: recipe.classes])

    def read(source: str, limit: int | None = None) -> Labelled:
        images, names = stored_pixels(
            source, recipe.side, folder, limit, frozenset(map(str, classes))
        )
        return Labelled(images, classes.searchsorted(names.astype(int)))

    corrupted = [
        read(f"{_IMAGENET}_corrupted/{kind}_3@validation", _PER_CORRUPTION) for kind in _IMAGENET_C
    ]
    return Benchmark(read(f"{_IMAGENET}@train"), read(f"{_IMAGENET}@validation"), corrupted)
