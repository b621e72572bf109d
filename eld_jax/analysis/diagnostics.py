"""Feature metrics of sets against real images: what `eld features` does."""

import os
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from eld_jax.analysis.features import Extractor, Features, StoredFeatures, named_encoder
from eld_jax.analysis.inputs import open_input
from eld_jax.analysis.reading import BothSides
from eld_jax.analysis.sets import by_name
from eld_jax.arguments import as_array, checked
from eld_jax.decode.media import TEXT
from eld_jax.errors import InputError
from eld_jax.files.locations import as_location
from eld_jax.sources.base import Source
from eld_jax.sources.formats import numpy_files
from eld_jax.sources.options import ReadOptions
from eld_jax.sources.sampling import Sampling
from eld_jax.stats.features import metrics
from eld_jax.stats.features.content import fid
from eld_jax.table.scored_set import ScoredSet

LIMIT = 10_000

Classes = Literal["labels", "model-labelled"]


@dataclass(frozen=True)
class FeatureDiagnostics:
    """`classes` says where the real images' classes came from. Without any, two fields are None."""

    name: str
    n: int
    n_reference: int
    fid: float
    precision: float
    recall: float
    paper_recall: float
    nn_mean: float
    effective_classes: float | None
    effective_rank: float
    classes: Classes | None


class FeatureInput(NamedTuple):
    """Stored features, images, or a score table that leads to images."""

    name: str
    content: StoredFeatures | Source | ScoredSet

    @classmethod
    def open(cls, name: str, value: Any, options: ReadOptions) -> "FeatureInput":
        if (stored := StoredFeatures.open(value)) is not None:
            return cls(name, stored)
        opened = open_input(value, name, options, has_reference=False)
        if opened.medium is TEXT if isinstance(opened, Source) else not opened.has_images:
            raise InputError(f"{name} holds neither images nor features of shape [n, d]")
        return cls(name, opened)

    def read(self, extractor: Extractor, sampling: Sampling) -> tuple[Features, list[str | None]]:
        """A sample's features, and its labels. Stored features have none."""
        content = self.content
        if isinstance(content, Source):
            return extractor.of_source(sampling.of_source(content, progress=extractor.progress))
        if isinstance(content, ScoredSet):
            rows = content.sampled(sampling)
            labels = content.store.look_up(rows, ["label"])["label"].to_pylist()
            return extractor.embedded(content, rows).features, labels
        return content.take(content.sampled(sampling), self.name), []


@checked
def feature_diagnostics(
    candidates: Any,
    *,
    reference: Any,
    resnet: str | None = None,
    encoder: str | None = None,
    size: int | None = None,
    reference_labels: Any = None,
    limit: int = LIMIT,
    seed: int = 0,
    progress: bool = True,
    **reading: Any,
) -> list[FeatureDiagnostics]:
    """One result per candidate.

    Args:
        candidates: One, a list or a dict by name. Each is images, a score table, or features: an
            `[n, d]` array or a file of one.
        reference: Real images, of the same kinds.
        resnet: timm's ResNet-18 or 50, by hub name or folder.
        encoder: The same, or DINOv2, in its place.
        size: The side that the network sees, in place of its own.
        reference_labels: A class for each row of stored reference features: a vector or a `.npy`.
        limit: The size of the uniform sample that is taken of each set.
        reading: The fields of `BothSides`.
    """
    how, named = BothSides(**reading), by_name(candidates)
    real = FeatureInput.open("the reference", reference, how.of_reference())
    sets = [FeatureInput.open(*each, how.of_candidates(len(named))) for each in named.items()]
    extractor, sampling = (
        Extractor(named_encoder(resnet, encoder, size), progress),
        Sampling(limit, seed),
    )
    given = None if reference_labels is None else _given_labels(reference_labels, real, sampling)
    real_features, labels = real.read(extractor, sampling)
    classes, kind = given, "labels"
    if given is None and None not in labels and len(set(labels)) > 1:
        classes = np.array(labels)
    elif given is None and labels:
        classes, kind = extractor.encoder.classes(real_features), "model-labelled"
    return [
        diagnose(each.name, each.read(extractor, sampling)[0], real_features, classes, kind)  # type: ignore[arg-type]
        for each in sets
    ]


def _given_labels(labels: Any, real: FeatureInput, sampling: Sampling) -> np.ndarray:
    if not isinstance(real.content, StoredFeatures):
        raise InputError("reference labels go with stored features; images bring their own")
    if isinstance(labels, (str, os.PathLike)):
        if not os.fspath(labels).lower().endswith(".npy"):
            raise InputError(f"{labels} is not a .npy file of labels")
        labels = numpy_files.list_arrays(as_location(labels))[""].load()
    if (labels := as_array(labels)).size != len(real.content.vectors):
        raise InputError(
            f"the reference has {len(real.content.vectors):,} rows and {np.size(labels):,} labels"
        )
    return np.ravel(labels)[real.content.sampled(sampling)]


def diagnose(
    name: str, features: Features, real: Features, classes: np.ndarray | None, kind: Classes
) -> FeatureDiagnostics:
    if features.shape[1] != real.shape[1]:
        raise InputError(
            f"{name} has {features.shape[1]:,} features an image, and the reference "
            f"{real.shape[1]:,}; take both from one network"
        )
    x, y = metrics.common_space([features, real])
    coverage = metrics.precision_recall(x, reference=y)
    distances, nearest = metrics.nearest_real(features, reference=real)
    return FeatureDiagnostics(
        name,
        len(features),
        len(real),
        fid=float(fid(x, reference=y)),
        precision=float(coverage.precision),
        recall=float(coverage.recall),
        paper_recall=float(coverage.paper_recall),
        nn_mean=float(distances.mean()),
        effective_classes=None
        if classes is None
        else metrics.effective_classes(classes[np.asarray(nearest)]),
        effective_rank=float(metrics.effective_rank(features)),
        classes=None if classes is None else kind,
    )
