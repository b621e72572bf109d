"""The ways of picking that are compared. Each gives rows of a pool's sources, end to end."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from sklearn.cluster import KMeans

import eld_jax
from eld_jax.analysis.features import Extractor
from eld_jax.measures.encoders import Encoder
from eld_jax.stats.selection.picking import pick
from eld_jax.stats.selection.shares import apportion
from eld_jax.table.reader import read_table
from experiments.common import Study
from experiments.curation.pools import Sources, picked
from experiments.stand_ins import write_random_dinov2

_RESNET_SIDE = 64
_SEMDEDUP_CLUSTER, _LEAF, _BRANCH = 200, 36, 10
_RESAMPLINGS = 10


def digest(images: np.ndarray | None) -> str | None:
    return None if images is None else xxhash.xxh3_64_hexdigest(np.ascontiguousarray(images).data)


@dataclass(frozen=True)
class Prepared:
    """Some sources as score tables with embeddings, and as a ResNet's features."""

    study: Study
    sources: Sources

    @cached_property
    def images(self) -> np.ndarray:
        return np.concatenate([*self.sources.values()])

    @cached_property
    def encoder(self) -> str:
        if self.study.scale == "quick":
            return f"{write_random_dinov2(self.study.root / 'encoder')}@56"
        return "facebook/dinov2-small@70"

    @cached_property
    def folders(self) -> dict[str, Path]:
        return {name: self._prepared(name, images) for name, images in self.sources.items()}

    def _prepared(self, name: str, images: np.ndarray) -> Path:
        """From the start if it was stopped, so that the rows are in the images' order."""
        folder = self.study.root / "sources" / f"{name}-{digest(images)}"
        if not (folder / "resnet.npy").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            np.save(folder / "images.npy", images)
            eld_jax.score_to_table(folder / "images.npy", folder / "table", encoder=self.encoder)
            features = eld_jax.extract_features(images, self.study.resnet, size=_RESNET_SIDE)
            np.save(folder / "resnet.npy", features)
        return folder

    @property
    def tables(self) -> dict[str, Path]:
        return {name: folder / "table" for name, folder in self.folders.items()}

    @cached_property
    def resnet_features(self) -> list[np.ndarray]:
        return [np.load(folder / "resnet.npy") for folder in self.folders.values()]

    @cached_property
    def embeddings(self) -> np.ndarray:
        extractor, sets = Extractor(Encoder(self.encoder)), map(read_table, self.tables.values())
        return np.concatenate([extractor.embedded(s, np.arange(len(s))).features for s in sets])

    @property
    def directions(self) -> np.ndarray:
        return self.embeddings / np.linalg.norm(self.embeddings, axis=1, keepdims=True)


def uniform(pool: Prepared, real: Prepared, seed: int, times: int = 1) -> np.ndarray:
    """Of the pool as it is, with its copies and blanks."""
    return np.random.default_rng(seed).permutation(len(pool.images))[: times * picked(pool.study)]


def _selection(pool: Prepared, real: Prepared, seed: int, **options: Any) -> eld_jax.Selection:
    (reference,) = real.tables.values()
    n = picked(pool.study)
    return eld_jax.select_images(pool.tables, n, reference=reference, seed=seed, **options)


def _selected(pool: Prepared, real: Prepared, seed: int, **options: Any) -> np.ndarray:
    return np.flatnonzero(_selection(pool, real, seed, **options).chosen)


def _fid(pool: Prepared, real: Prepared, seed: int) -> np.ndarray:
    guide = {"features": pool.resnet_features, "reference_features": real.resnet_features[0]}
    return _selected(pool, real, seed, method="fid", **guide)


def _content_alone(pool: Prepared, real: Prepared, seed: int) -> np.ndarray:
    """A view that is the same for every image has no say."""
    usable = np.flatnonzero(_selection(pool, real, seed, method="uniform").screened.is_usable)
    places = eld_jax.cover(
        np.zeros((len(usable), 1)),
        picked(pool.study),
        reference=np.zeros((1, 1)),
        features=pool.embeddings[usable],
        reference_features=real.embeddings,
        seed=seed,
    )
    return usable[np.asarray(places)]


def _k_means(points: np.ndarray, count: int, seed: int) -> KMeans:
    return KMeans(max(count, 2), n_init=1, max_iter=30, random_state=seed).fit(points)


def semdedup(directions: np.ndarray, n: int, seed: int) -> np.ndarray:
    """Abbas et al. (2023). Of two likes in a cluster, that further from its centre stays."""
    means = _k_means(directions, len(directions) // _SEMDEDUP_CLUSTER, seed)
    likeness = np.zeros(len(directions))
    for label, centre in enumerate(means.cluster_centers_):
        rows = np.flatnonzero(means.labels_ == label)
        rows = rows[np.argsort(directions[rows] @ centre)]
        likeness[rows] = np.tril(directions[rows] @ directions[rows].T, -1).max(axis=1, initial=0)
    return np.argsort(likeness, kind="stable")[:n]


def cluster_balanced(directions: np.ndarray, n: int, seed: int) -> np.ndarray:
    """Vo et al. (2024), with two levels. Equal counts go to the branches, then to their leaves."""
    leaves = _k_means(directions, len(directions) // _LEAF, seed)
    centres = leaves.cluster_centers_
    branches = _k_means(centres, count := max(len(centres) // _BRANCH, 2), seed)
    for _ in range(_RESAMPLINGS):  # On each branch's nearest leaves, which evens the branches out.
        distances = branches.transform(centres)
        order, own = np.argsort(distances.min(axis=1)), distances.argmin(axis=1)
        nearest = [order[own[order] == branch][: _BRANCH // 2] for branch in range(count)]
        branches = _k_means(centres[np.concatenate(nearest)], count, seed)
    own, sizes = branches.predict(centres), np.bincount(leaves.labels_, minlength=len(centres))
    take = np.zeros(len(centres), int)
    for branch, share in enumerate(
        apportion(np.ones(count), n, np.bincount(own, sizes, count), seed)
    ):
        if share:
            members = own == branch
            take[members] = apportion(np.ones(members.sum()), share, sizes[members], seed)
    return np.flatnonzero(pick(leaves.labels_, take, seed))


def _of_directions(method: Callable, pool: Prepared, real: Prepared, seed: int) -> np.ndarray:
    return method(pool.directions, picked(pool.study), seed)


Method = Callable[[Prepared, Prepared, int], np.ndarray]

UNIFORM, VIEWS, BOTH = "Uniform", "Coverage: views", "Coverage: views and content"
OUTSIDE: dict[str, Method] = {
    "Top likelihood": partial(_selected, method="top-likelihood"),
    "`quantile`": partial(_selected, method="quantile"),
    "`fid`": _fid,
    "SemDeDup": partial(_of_directions, semdedup),
    "Cluster-balanced": partial(_of_directions, cluster_balanced),
}
METHODS: dict[str, Method] = {
    UNIFORM: uniform,
    **OUTSIDE,
    "Coverage: content": _content_alone,
    VIEWS: _selected,
    BOTH: partial(_selected, content=True),
}
