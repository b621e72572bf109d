"""What a set shows, beside what real images give: `eld compare --content`."""

from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from eld_jax.analysis import copies
from eld_jax.analysis.features import Extractor, StoredFeatures
from eld_jax.analysis.sets import MOST_EMBEDDED
from eld_jax.notices import notice
from eld_jax.sources.sampling import Sampling
from eld_jax.stats.copies.search import Labels
from eld_jax.stats.features.content import NEIGHBOURS, ContentMetrics, Pairing, RealFeatures
from eld_jax.table.embeddings import Embedded
from eld_jax.table.scored_set import ScoredSet
from eld_jax.table.store import Rows

FEWEST_IMAGES = NEIGHBOURS + 1
_SHOWN = 12
# The reference is split at a multiple of this share of it, so that many sets can share a split.
_SPLITS = 20
_OTHER_DRAW = 2**32


@dataclass(frozen=True)
class Figures:
    """Of `n` images against `n_reference`. All but `memorised` are NaN for under six images."""

    n: int
    n_reference: int
    fd: float
    kd: float
    precision: float
    recall: float
    density: float
    coverage: float
    vendi: float
    authenticity: float
    memorised: float


class Examples(NamedTuple):
    """Rows of the two sets' stores, for a report. Each suspect has a nearest real image."""

    uncovered: Rows
    suspects: Rows
    nearest: Rows
    are_copies: Bool[np.ndarray, " k"]


@dataclass(frozen=True)
class Content(Figures):
    """The whole set against the whole reference.

    Attributes:
        real: Real images against the rest of the reference: as many as the set has, or half.
        at_split: As many of the set, against the same rest. Both are None for a tiny reference.
    """

    encoder: str
    real: Figures | None
    at_split: Figures | None
    examples: Examples | None = field(repr=False, compare=False)


class _Side(NamedTuple):
    """A set in a seeded order, so that any run of it is a uniform sample.

    Attributes:
        scored: It may go on past the embedded images.
        order: Each image's position in the set as it was given.
    """

    scored: ScoredSet
    order: Rows
    embedded: Embedded

    @classmethod
    def of(cls, scored: ScoredSet, extractor: Extractor, seed: int) -> "_Side":
        if len(scored) > MOST_EMBEDDED:
            notice(
                f"the content of {scored.name} is that of a uniform sample of {MOST_EMBEDDED:,}, "
                "and crops within it are not counted"
            )
        keys = scored.store.sampling_keys(seed)
        order = np.argsort(keys if scored.rows is None else keys[scored.rows])
        return cls(scored.take(order), order, extractor.embedded(scored, order[:MOST_EMBEDDED]))


class RealImages:
    """The reference, and what has been worked out of it. Its first rows are those held out."""

    def __init__(self, reference: ScoredSet | StoredFeatures, extractor: Extractor, seed: int):
        if isinstance(reference, ScoredSet):
            self.side: _Side | None = _Side.of(reference, extractor, seed)
            features = self.side.embedded.features
        else:
            rows = reference.sampled(Sampling(MOST_EMBEDDED, seed))
            order = np.random.default_rng(seed).permutation(rows)
            self.side, features = None, reference.take(order, "the reference")
        self.whole = RealFeatures(features)
        # Only the last rest is kept, as each is as large as the reference.
        self.rest = lru_cache(1)(lambda held_out: RealFeatures(features[held_out:]))
        self.baseline, self._are_copies = cache(self._baseline), cache(self._copies_of_the_rest)

    def split_for(self, count: int) -> tuple[int, int]:
        """How many images a side has at the split, and how many real ones are held out."""
        half, step = len(self.whole.rows) // 2, max(len(self.whole.rows) // _SPLITS, 1)
        return min(count, half), min(-(-count // step) * step, half)

    def originals(self, own: _Side) -> Rows | None:
        """For each embedded image, the last real one that it is a copy of, or -1."""
        if self.side is None:
            return None
        sets = [self.side.scored, own.scored.take(np.arange(len(own.embedded.features)))]
        labels, count = copies.all_copies(sets), len(sets[0])
        lasts = _last_of_each(labels, count)
        found = lasts[count:]
        others = np.flatnonzero(found < 0)
        rows, of_real = copies.crop_pairs(own.embedded.take(others), self.side.embedded)
        np.maximum.at(found, others[rows], lasts[of_real])
        return found

    @cached_property
    def _own_lasts(self) -> Rows:
        assert self.side is not None
        sets = [self.side.scored]
        return _last_of_each(copies.all_copies(sets), len(sets[0]))

    def _copies_of_the_rest(self, held_out: int) -> np.ndarray | None:
        if self.side is None:
            return None
        is_copy, embedded = self._own_lasts[:held_out] >= held_out, self.side.embedded
        parts = embedded.take(slice(held_out)), embedded.take(slice(held_out, None))
        is_copy[copies.crop_pairs(*parts)[0]] = True
        return is_copy

    def _baseline(self, n: int, held_out: int) -> Figures:
        is_copy = self._are_copies(held_out)
        return _measured(self.whole.rows[:n], self.rest(held_out), is_copy)[0]


class Look:
    """A candidate against the reference. Its copies are found once, however it is split."""

    def __init__(self, scored: ScoredSet, real: RealImages, extractor: Extractor, seed: int):
        # A set may have the reference's ids, and must not be drawn in step with it.
        self._own = own = _Side.of(scored, extractor, seed + _OTHER_DRAW)
        self._real, self._name = real, extractor.encoder.origin.name
        self._originals, self._places = real.originals(own), np.argsort(own.order)
        self.clusters = labels = scored.clusters()
        if labels is not None and len(scored) <= MOST_EMBEDDED:
            firsts = own.embedded.take(self._places[copies.first_rows(labels)])
            self.clusters = copies.with_crops(labels, firsts)

    def content(self, positions: Rows | slice) -> Content:
        """Of these images of the candidate."""
        rows, real = np.sort(self._places[positions]), self._real
        features = self._own.embedded.features[rows := rows[rows < MOST_EMBEDDED]]
        originals = None if self._originals is None else self._originals[rows]

        def copies_from(first: int) -> np.ndarray | None:
            return None if originals is None else originals >= first

        figures, pairing = _measured(features, real.whole, copies_from(0))
        (n, held_out), baseline, at_split = real.split_for(len(rows)), None, None
        if n >= FEWEST_IMAGES:
            baseline = real.baseline(n, held_out)
            at_split = _measured(features[:n], real.rest(held_out), copies_from(held_out))[0]
        examples = None
        if pairing and real.side and originals is not None:
            examples = _examples(self._own.scored.take(rows), real.side.scored, pairing, originals)
        return Content(
            **vars(figures), encoder=self._name, real=baseline, at_split=at_split, examples=examples
        )


def _last_of_each(labels: Labels, count: int) -> Rows:
    """For each image, the last of the first `count` that is in its cluster, or -1."""
    lasts = np.full(len(labels), -1)
    np.maximum.at(lasts, labels[:count], np.arange(count))
    return lasts[labels]


def _measured(
    features: np.ndarray, real: RealFeatures, is_copy: np.ndarray | None
) -> tuple[Figures, Pairing | None]:
    """`is_copy` may go on past the features. Without it, they alone say what is memorised."""
    pairing = Pairing(features, real) if (n := len(features)) >= FEWEST_IMAGES else None
    metrics = (
        pairing.metrics if pairing else ContentMetrics._make(np.nan for _ in ContentMetrics._fields)
    )
    if is_copy is not None and n:
        metrics = metrics._replace(memorised=is_copy[:n].mean())
    return Figures(n, len(real.rows), *map(float, metrics)), pairing


def _examples(own: ScoredSet, real: ScoredSet, pairing: Pairing, originals: Rows) -> Examples:
    """Distances are judged against the real image's own neighbours."""
    found, radii = pairing.overlap, pairing.real.cloud.radii
    # A real image with five copies has a ball of no size.
    radii = np.maximum(radii, np.median(radii) / 4) + 1e-30
    reach, is_copy = found.real_distances / radii, originals >= 0
    uncovered = np.argsort(-reach)[: min(_SHOWN, np.count_nonzero(reach >= 1))]
    suspects = np.lexsort((found.distances / radii[found.nearest], ~is_copy))[:_SHOWN]
    nearest = np.where(is_copy, originals, found.nearest)[suspects]
    of_real, of_own = real.store_rows, own.store_rows
    return Examples(of_real(uncovered), of_own(suspects), of_real(nearest), is_copy[suspects])
