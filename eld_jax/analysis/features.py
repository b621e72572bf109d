"""Feature vectors, from a user's file or from an encoder."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from jaxtyping import Float32

from eld_jax.analysis.inputs import require_images
from eld_jax.arguments import as_array, as_numbers, checked
from eld_jax.errors import InputError
from eld_jax.files.locations import as_location
from eld_jax.measures.encoders import DEFAULT_RESNET, Encoder
from eld_jax.measures.pixels import hash_and_contrast
from eld_jax.pipeline.loop import measure_all, run_measures
from eld_jax.pipeline.rows import embedding_measures, embedding_rows
from eld_jax.sources.base import Source
from eld_jax.sources.formats import numpy_files
from eld_jax.sources.formats.array_files import image_shape
from eld_jax.sources.images import open_images
from eld_jax.sources.options import ReadOptions
from eld_jax.sources.sampling import Sampling
from eld_jax.stats.copies.signatures import SIDE
from eld_jax.table.embeddings import EMBEDDING, THUMBNAIL, Embedded, Embeddings, thumbnails, vectors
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
    encoder: Encoder
    progress: bool = True

    @classmethod
    def for_sets(
        cls, name: str | None, sets: Iterable[Source | ScoredSet], progress: bool
    ) -> "Extractor":
        """By the named encoder, or the tables' own. It fails now if it could not embed a set."""
        tables = [each for each in sets if isinstance(each, ScoredSet)]
        encoder = Encoder.chosen(name, [e.origin for each in tables for e in each.embeddings])
        origin = encoder.origin
        for each in tables:
            if each.store.open and origin not in (e.origin for e in each.embeddings):
                try:
                    each.store.open(False)
                except InputError as error:
                    raise InputError(
                        f"{each.name} has no embeddings by {origin.name}, and {error}"
                    ) from None
        return cls(encoder, progress)

    def of_source(self, source: Source) -> tuple[Features, list[str | None]]:
        """With each image's label."""
        title = f"Features of {source.name}"
        steps = list(measure_all(source, [self.encoder.measure], title, progress=self.progress))
        labels = [label for step in steps for label in step.rows["label"].to_pylist()]
        return np.concatenate([step.columns[0][EMBEDDING] for step in steps]), labels

    def embedded(self, scored: ScoredSet, positions: Rows) -> Embedded:
        """Of these images of a set, in their order."""
        rows = scored.store_rows(positions)
        features = np.zeros((len(rows), self.encoder.origin.width), np.float32)
        pixels = np.zeros((len(rows), SIDE, SIDE), np.uint8)
        for places, batch in self.blocks(scored, rows, [EMBEDDING, THUMBNAIL]):
            features[places], pixels[places] = vectors(batch), thumbnails(batch)
        return Embedded(features, pixels, scored.store.colours[rows])

    def blocks(
        self,
        scored: ScoredSet,
        rows: Rows,
        columns: list[str],
        keep: Callable[[pa.RecordBatch], None] = lambda _: None,
    ) -> Iterator[tuple[Rows, pa.RecordBatch]]:
        """Of these rows of a set's store, a few at a time, with their places among them.

        Images that it has no embedding of are read again, and `keep` is given what is made of them.
        """
        if not (scored.has_images or scored.embeddings):
            raise InputError(f"{scored.name} has no images to take features of; give --features")
        origin, ids = self.encoder.origin, scored.store.sampling_keys(0)[rows]
        is_missing = np.ones(len(rows), bool)

        def made(*_: object) -> Iterator[pa.RecordBatch]:
            for batch in self._read_again(scored, rows[is_missing]):
                keep(batch)
                yield batch

        for each in (*scored.embeddings, Embeddings(origin, made)):
            if each.origin == origin and len(missing := np.flatnonzero(is_missing)):
                for places, batch in each.blocks(ids[missing], columns):
                    if not np.isfinite(vectors(batch).sum()):
                        raise InputError(f"{scored.name} has an embedding that is not finite")
                    is_missing[missing[places]] = False
                    yield missing[places], batch

    def _read_again(self, scored: ScoredSet, rows: Rows) -> Iterator[pa.RecordBatch]:
        originals, is_found = Originals(scored, rows), np.zeros(len(rows), bool)
        before = hash_words(originals.rows["hash"].chunk(0))
        measures = hash_and_contrast(originals.preprocessing), *embedding_measures(self.encoder)
        for about, (now, *columns), _ in run_measures(
            originals.source,
            measures,
            lambda _: None,
            title=f"Features of {scored.name}",
            progress=self.progress,
            is_known=True,
        ):
            is_found[places := originals.places(about["id"])] = True
            if (differs := (now["hash"] != before[places]).any(axis=1)).any():
                raise originals.changed(places[differs.argmax()])
            yield embedding_rows(about, *columns)
        originals.require_all(is_found)


def named_encoder(
    resnet: str | None, encoder: str | None = None, size: int | None = None
) -> Encoder:
    """For the paper's metrics, which take a ResNet unless they are given another."""
    if resnet is not None and encoder is not None:
        raise InputError("give --resnet or --encoder, not both")
    if size is not None and size < 1:
        raise InputError(f"the size must be at least 1, not {size}")
    return Encoder(resnet or encoder or DEFAULT_RESNET, size)


@checked
def extract_features(
    images: Any,
    resnet: str | None = None,
    *,
    encoder: str | None = None,
    size: int | None = None,
    progress: bool = True,
    **reading: Any,
) -> Features:
    """A row for each image, in the source's order, by a ResNet or by any `encoder`.

    `size` replaces the network's own side.
    """
    network = named_encoder(resnet, encoder, size)
    source = open_images(images, ReadOptions.of(**reading))
    require_images(source, "features")
    return Extractor(network, progress).of_source(source)[0]


@checked
def classify_features(features: Features, resnet: str | None = None) -> np.ndarray:
    """The ImageNet class that the ResNet gives each of its own feature vectors: model-labelled."""
    if (rows := as_numbers(features, "features")).ndim != 2:
        raise InputError(f"features must be [n, d], not {list(rows.shape)}")
    if (classes := named_encoder(resnet).classes(rows)) is None:
        raise InputError(f"{resnet} has no classifier")
    return classes
