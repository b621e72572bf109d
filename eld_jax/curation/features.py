"""Feature vectors, from a user's file or from a ResNet."""

import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, Float32, UInt8

from eld_jax.errors import InputError
from eld_jax.nn.resnet import ResNet
from eld_jax.nn.timm_weights import PAPER_WEIGHTS, TimmResNet, load_resnet
from eld_jax.options import ValueRange
from eld_jax.progress import track
from eld_jax.scoring.catalogue import Rows
from eld_jax.scoring.scores import Scores
from eld_jax.sources import numpy_files
from eld_jax.sources.base import ReadOptions, Sample, Source
from eld_jax.sources.decode import decode
from eld_jax.sources.images import open_images
from eld_jax.sources.locate import as_location
from eld_jax.sources.preprocess import CentreCrop
from eld_jax.sources.reading import usable_images

Features = Float32[np.ndarray, "n d"]

_CPU_BATCH, _ACCELERATOR_BATCH = 4, 128
_USUAL_SIDE = 224
_MAX_WIDTH = 16_384


def stored_features(value: Any) -> np.ndarray | None:
    """An `[n, d]` array, or a `.npy` or `.npz` of one. None for anything else, such as images.

    A local `.npy` is mapped, not loaded.
    """
    array, name = value, "the features"
    if isinstance(value, (str, os.PathLike)):
        path, name = as_location(value), os.fspath(value)
        if path.suffix.lower() not in numpy_files.SUFFIXES or not path.is_file():
            return None
        stored = numpy_files.list_arrays(path)
        found = [a for a in stored.values() if len(a.shape) == 2 and a.dtype.kind == "f"]
        if not found or any(each.holds_images for each in stored.values()):
            return None
        chosen = stored.get("features") or found[0]
        if len(found) > 1 and chosen.key != "features":
            raise InputError(f"{name} has several arrays of vectors; call the right one 'features'")
        array = chosen.mapped()
    if getattr(array, "ndim", None) != 2:
        return None
    if not 1 <= array.shape[1] <= _MAX_WIDTH:
        raise InputError(
            f"{name}: a vector has {array.shape[1]:,} values; the limit is {_MAX_WIDTH:,}"
        )
    return array


def sample_rows(count: int, limit: int, seed: int) -> Rows:
    return np.sort(np.random.default_rng(seed).choice(count, min(count, limit), replace=False))


def take_features(array: np.ndarray, rows: Rows, name: str) -> Features:
    features = np.asarray(array[rows], np.float32)
    if not (finite := np.isfinite(features).all(axis=1)).all():
        raise InputError(f"{name}, row {rows[finite.argmin()] + 1}: a feature is not finite")
    return features


class Extractor:
    """Pooled features of a timm ResNet, after its own preprocessing. It loads on first use."""

    def __init__(self, name: str | None = None, size: int | None = None, *, progress: bool = True):
        self.name, self._size, self._progress = name or PAPER_WEIGHTS, size, progress

    @cached_property
    def _loaded(self) -> TimmResNet:
        return load_resnet(self.name)

    @property
    def _crop(self) -> CentreCrop:
        _, side, share, interpolation = self._loaded
        return CentreCrop(self._size or side, share, interpolation)

    def of_source(self, source: Source) -> tuple[Features, list[str | None]]:
        """With each image's label."""
        labels: list[str | None] = []

        def pixels() -> Iterator[np.ndarray]:
            for image, label in usable_images(source, self._crop, progress=False):
                labels.append(label)
                yield image

        return self._of_pixels(pixels(), source.name, source.count), labels

    def of_scored(self, scores: Scores, positions: Rows) -> Features:
        """Of these images of a scored set, in their order."""
        if scores.catalogue is None or scores.catalogue.open is None:
            raise InputError(f"{scores.name} has no images to take features of; give --features")
        catalogue, places = scores.catalogue, []

        def pixels(found: Iterable[tuple[int, Sample]]) -> Iterator[np.ndarray]:
            for place, sample in found:
                places.append(place)
                yield decode(sample.content, self._crop, catalogue.value_range).pixels

        found = catalogue.read(scores.catalogue_rows(positions))
        return self._of_pixels(pixels(found), scores.name, len(positions))[np.argsort(places)]

    def classes(self, features: Features) -> np.ndarray:
        return np.asarray(self._loaded.network.classes(jax.numpy.asarray(features)))

    def _of_pixels(self, images: Iterator[np.ndarray], name: str, count: int | None) -> Features:
        network = self._loaded.network
        size = _CPU_BATCH if jax.default_backend() == "cpu" else _ACCELERATOR_BATCH
        size *= min(max(1, (_USUAL_SIDE // self._crop.side) ** 2), 4)
        parts: list[Any] = [np.empty((0, network.width), np.float32)]
        total = 0
        with track(f"Features of {name}", count, show=self._progress) as advance:
            while batch := list(islice(images, size)):
                started = _pooled(network, np.resize(batch, (size, *batch[0].shape)))
                parts[-1] = np.asarray(parts[-1])  # The device is kept one batch ahead.
                parts.append(started)
                total += len(batch)
                advance(len(batch))
        return np.concatenate(parts)[:total]


def extract_features(
    images: Any,
    resnet: str | None = None,
    *,
    size: int | None = None,
    value_range: ValueRange | None = None,
    progress: bool = True,
) -> Features:
    """A row for each image, in the source's order. `size` replaces the ResNet's own side."""
    source = open_images(images, ReadOptions(value_range=value_range))
    return Extractor(resnet, size, progress=progress).of_source(source)[0]


def classify_features(features: Features, resnet: str | None = None) -> np.ndarray:
    """The ImageNet class that the ResNet gives each of its own feature vectors: model-labelled."""
    return Extractor(resnet).classes(features)


@jax.jit
def _pooled(network: ResNet, pixels: UInt8[Array, "n h w 3"]) -> Float[Array, "n d"]:
    return network(pixels.astype(np.float32) / 255)
