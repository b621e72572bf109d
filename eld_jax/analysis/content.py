"""What a set shows, beside what real images give: `eld compare --content`."""

from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from eld_jax.analysis import copies
from eld_jax.analysis.features import Extractor, StoredFeatures
from eld_jax.analysis.inputs import require_images
from eld_jax.analysis.reading import Reading
from eld_jax.analysis.sets import MOST_EMBEDDED, Scored, Sets
from eld_jax.errors import InputError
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


@dataclass(frozen=True)
class _Side:
    """In a seeded order, so that any run of it is a uniform sample.

    Attributes:
        scored: It may go on past the embedded images. None for bare features.
    """

    scored: ScoredSet | None
    embedded: Embedded

    def __len__(self) -> int:
        return len(self.embedded.features)

    def part(self, start: int, stop: int | None = None) -> "_Side":
        scored = self.scored and self.scored.take(np.arange(len(self.scored))[start:stop])
        return _Side(scored, self.embedded.take(slice(start, stop)))


class _Judge:
    """Holds the reference, and what has been worked out of it."""

    def __init__(self, reference: ScoredSet | StoredFeatures, extractor: Extractor, seed: int):
        self._extractor, self._seed = extractor, seed
        if isinstance(reference, ScoredSet):
            self._real = self._side(reference)
        else:
            rows = np.random.default_rng(seed).permutation(
                reference.sampled(Sampling(MOST_EMBEDDED, seed))
            )
            features = reference.take(rows, "the reference")
            self._real = _Side(None, Embedded(features, *np.empty((2, len(features), 0), np.uint8)))
        _require_enough(len(self._real))
        self._whole = RealFeatures(self._real.embedded.features)
        self._split_at = 0
        self._rest: RealFeatures | None = None
        self._baseline = cache(self._baseline)  # type: ignore[method-assign]

    def look_at(self, scored: ScoredSet) -> tuple[Content, Labels | None]:
        own, count = self._side(scored), len(self._real)
        originals = _originals(own, self._real)
        pairing = _paired(own, self._whole)
        n, step = min(len(own), count // 2), max(count // _SPLITS, 1)
        held_out = min(-(-n // step) * step, count // 2)
        real = at_split = None
        if n >= FEWEST_IMAGES:
            real, rest = self._baseline(n, held_out), self._after(held_out)
            is_copy = None if originals is None else originals[:n] >= held_out
            at_split = _figures(n, rest, _paired(own.part(0, n), rest), is_copy)
        figures = _figures(
            len(own), self._whole, pairing, None if originals is None else originals >= 0
        )
        examples = _examples(own, self._real, pairing, originals)
        name = self._extractor.encoder.origin.name
        content = Content(
            **vars(figures), encoder=name, real=real, at_split=at_split, examples=examples
        )
        return content, self._clusters(scored, own)

    def _order(self, scored: ScoredSet) -> Rows:
        return np.argsort(
            scored.store.sampling_keys(self._seed)[scored.store_rows(np.arange(len(scored)))]
        )

    def _side(self, scored: ScoredSet) -> _Side:
        if len(scored) > MOST_EMBEDDED:
            notice(f"the content of {scored.name} is that of a uniform sample of {MOST_EMBEDDED:,}")
        order = self._order(scored)
        return _Side(scored.take(order), self._extractor.embedded(scored, order[:MOST_EMBEDDED]))

    def _clusters(self, scored: ScoredSet, own: _Side) -> Labels | None:
        if (labels := scored.clusters()) is None or len(own) < len(scored):
            return labels
        places = np.argsort(self._order(scored))[copies.first_rows(labels)]
        return copies.with_crops(labels, own.embedded.take(places))

    def _after(self, held_out: int) -> RealFeatures:
        """Only the last is kept, as each is as large as the reference."""
        if self._rest is None or self._split_at != held_out:
            self._split_at, self._rest = held_out, RealFeatures(self._whole.rows[held_out:])
        return self._rest

    def _baseline(self, n: int, held_out: int) -> Figures:
        some, rest = self._real.part(0, n), self._after(held_out)
        originals = _originals(some, self._real.part(held_out))
        return _figures(n, rest, _paired(some, rest), None if originals is None else originals >= 0)


class ContentAudit:
    """Whatever would stop it is raised on opening, before any image is read."""

    def __init__(self, reading: Reading, encoder: str | None):
        if reading.reference is None:
            raise InputError(
                "--content needs real images to compare with, and the scorer's reference has only "
                "their energies; give --reference with images, a table of them, or their embeddings"
            )
        self._stored, self._encoder = StoredFeatures.open(reading.reference), encoder
        # Embeddings have no energies, so those are the scorer's own.
        self.reading = replace(reading, reference=None) if self._stored else reading
        self._judge: _Judge | None = None

    def prepare(self, sets: Sets) -> None:
        every = [*sets.candidates.values(), *filter(None, [sets.reference])]
        for each in every:
            require_images(each, "content")
        if isinstance(real := sets.reference, ScoredSet | None):
            _require_enough(len(self._stored.vectors) if self._stored else len(real or ()))
        else:
            _require_enough(min(filter(None, (real.count, self.reading.limit)), default=None))
        extractor = Extractor.asked(True, self._encoder, every, self.reading.progress)
        assert extractor is not None
        self._extractor, sets.encoder, origin = (
            extractor,
            extractor.encoder,
            extractor.encoder.origin,
        )
        if self._stored and (width := self._stored.vectors.shape[1]) != origin.width:
            raise InputError(
                f"the reference has {width:,} features an image, and {origin.name} gives "
                f"{origin.width:,}; name the network that made them with --encoder"
            )

    def look_at(self, scored: Scored) -> tuple[Content, Labels | None]:
        """With the set's clusters, which have its crops too."""
        if self._judge is None:
            real = self._stored or scored.reference
            self._judge = _Judge(real, self._extractor, self.reading.seed)
        return self._judge.look_at(scored.candidate)


def _require_enough(count: int | None) -> None:
    if count is not None and count < FEWEST_IMAGES:
        raise InputError(f"--content needs a reference of at least {FEWEST_IMAGES} images")


def _paired(side: _Side, real: RealFeatures) -> Pairing | None:
    return Pairing(side.embedded.features, real) if len(side) >= FEWEST_IMAGES else None


def _figures(
    n: int, real: RealFeatures, pairing: Pairing | None, is_copy: np.ndarray | None
) -> Figures:
    metrics = (
        pairing.metrics if pairing else ContentMetrics(*[np.nan] * len(ContentMetrics._fields))
    )
    if is_copy is not None:
        metrics = metrics._replace(memorised=is_copy.mean())
    return Figures(n, len(real.rows), *map(float, metrics))


def _originals(own: _Side, real: _Side) -> Rows | None:
    """For each image, a real one that it is a copy of, or -1. None without the real pixels."""
    if own.scored is None or real.scored is None:
        return None
    sets = [real.scored, own.scored.take(np.arange(len(own)))]
    labels = copies.hash_clusters(sets, copies.exact_copies(sets))[len(real.scored) :]
    originals = np.where(labels < len(real.scored), labels, -1)
    others = np.flatnonzero(originals < 0)
    rows, of_real = copies.crop_pairs(own.embedded.take(others), real.embedded)
    originals[others[rows[::-1]]] = of_real[::-1]  # The most alike is written last.
    return originals


def _examples(
    own: _Side, real: _Side, pairing: Pairing | None, originals: Rows | None
) -> Examples | None:
    """Distances are judged against the real image's own neighbours."""
    if pairing is None or originals is None or own.scored is None or real.scored is None:
        return None
    found, radii = pairing.overlap, pairing.real.cloud.radii
    # A real image with five copies has a ball of no size.
    radii = np.maximum(radii, np.median(radii) / 4) + 1e-30
    reach, is_copy = found.real_distances / radii, originals >= 0
    uncovered = np.argsort(-reach)[: min(_SHOWN, np.count_nonzero(reach >= 1))]
    suspects = np.lexsort((found.distances / radii[found.nearest], ~is_copy))[:_SHOWN]
    nearest = np.where(is_copy, originals, found.nearest)[suspects]
    of_real, of_own = real.scored.store_rows, own.scored.store_rows
    return Examples(of_real(uncovered), of_own(suspects), of_real(nearest), is_copy[suspects])
