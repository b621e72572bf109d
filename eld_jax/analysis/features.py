"""Feature vectors, from a user's file or from an encoder."""

import os
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from jaxtyping import Float32

from eld_jax.arguments import as_array, as_numbers, checked
from eld_jax.decode.media import TEXT
from eld_jax.errors import InputError
from eld_jax.measures.encoders import FEATURES, ResNetEncoder
from eld_jax.measures.pixels import hash_and_contrast
from eld_jax.pipeline.loop import measure_all, run_measures
from eld_jax.sources.base import Source
from eld_jax.sources.formats import numpy_files
from eld_jax.sources.formats.array_files import image_shape
from eld_jax.sources.images import open_images
from eld_jax.sources.locate import as_location
from eld_jax.sources.options import ReadOptions
from eld_jax.sources.sampling import Sampling
from eld_jax.table.originals import Originals
from eld_jax.table.scored_set import ScoredSet
from eld_jax.table.store import Rows, hash_words

Features = Float32[np.ndarray, "n d"]

_MAX_WIDTH = 16_384


class StoredFeatures(NamedTuple):
    """A local `.npy` is mapped, not loaded. A `.npz` may name each row's image in `id`."""

    vectors: np.ndarray
    ids: pa.StringArray | None = None

    @classmethod
    def open(cls, value: Any) -> "StoredFeatures | None":
        """An `[n, d]` array, or a `.npy` or `.npz` of one. None for anything else."""
        array, ids, name = value, None, "the features"
        if isinstance(value, (str, os.PathLike)):
            path, name = as_location(value), os.fspath(value)
            if path.suffix.lower() not in numpy_files.SUFFIXES or not path.is_file():
                return None
            stored = numpy_files.list_arrays(path)
            found = [a for a in stored.values() if len(a.shape) == 2 and a.dtype.kind == "f"]
            if not found or any(
                image_shape(each, ReadOptions()) for each in stored.values() if each not in found
            ):
                return None
            chosen = stored.get("features") or found[0]
            if len(found) > 1 and chosen.key != "features":
                raise InputError(
                    f"{name} has several arrays of vectors; call the right one 'features'"
                )
            array = chosen.mapped()
            if (named := stored.get("id")) and named.dtype.kind in "US":
                if named.shape != array.shape[:1]:
                    raise InputError(f"{name} does not have one id for each row of features")
                ids = pa.array(named.load().astype(str))
        if getattr(array, "ndim", None) != 2:
            return None
        array = as_array(array) if hasattr(array, "detach") else array
        if not 1 <= array.shape[1] <= _MAX_WIDTH:
            raise InputError(
                f"{name}: a vector has {array.shape[1]:,} values; the limit is {_MAX_WIDTH:,}"
            )
        return cls(array, ids)

    def sampled(self, sampling: Sampling) -> Rows:
        return sampling.of_rows(len(self.vectors), self.ids)

    def take(self, rows: Rows, name: str) -> Features:
        features = np.asarray(self.vectors[rows], np.float32)
        if not (finite := np.isfinite(features).all(axis=1)).all():
            raise InputError(f"{name}, row {rows[finite.argmin()] + 1}: a feature is not finite")
        return features


@dataclass(frozen=True)
class Extractor:
    encoder: ResNetEncoder
    progress: bool = True

    def of_source(self, source: Source) -> tuple[Features, list[str | None]]:
        """With each image's label."""
        title = f"Features of {source.name}"
        steps = list(measure_all(source, [self.encoder.measure], title, progress=self.progress))
        labels = [label for step in steps for label in step.rows["label"].to_pylist()]
        return np.concatenate([step.columns[0][FEATURES] for step in steps]), labels

    def of_scored(self, scored: ScoredSet, positions: Rows) -> Features:
        """Of these images of a scored set, in their order."""
        if not scored.has_images:
            raise InputError(f"{scored.name} has no images to take features of; give --features")
        originals = Originals(scored, scored.store_rows(positions))
        before = hash_words(originals.rows["hash"].chunk(0))
        measures = self.encoder.measure, hash_and_contrast(originals.preprocessing)
        title, places, parts = f"Features of {scored.name}", [], []
        for rows, (encoded, now), _ in run_measures(
            originals.source,
            measures,
            lambda _: None,
            title=title,
            progress=self.progress,
            is_known=True,
        ):
            places.append(own := originals.places(rows["id"]))
            if (differs := (now["hash"] != before[own]).any(axis=1)).any():
                raise originals.changed(own[differs.argmax()])
            parts.append(encoded[FEATURES])
        found = np.concatenate([np.empty(0, int), *places])
        originals.require_all(np.isin(np.arange(len(positions)), found))
        return np.concatenate(parts)[np.argsort(found)]


@checked
def extract_features(
    images: Any,
    resnet: str | None = None,
    *,
    size: int | None = None,
    progress: bool = True,
    **reading: Any,
) -> Features:
    """A row for each image, in the source's order. `size` replaces the ResNet's own side."""
    if size is not None and size < 1:
        raise InputError(f"the size must be at least 1, not {size}")
    source = open_images(images, ReadOptions.of(**reading))
    if source.medium is TEXT:
        raise InputError(f"{source.name} is text, and a ResNet reads images")
    return Extractor(ResNetEncoder(resnet, size), progress).of_source(source)[0]


@checked
def classify_features(features: Features, resnet: str | None = None) -> np.ndarray:
    """The ImageNet class that the ResNet gives each of its own feature vectors: model-labelled."""
    if (vectors := as_numbers(features, "features")).ndim != 2:
        raise InputError(f"features must be [n, d], not {list(vectors.shape)}")
    return ResNetEncoder(resnet).classes(vectors)
