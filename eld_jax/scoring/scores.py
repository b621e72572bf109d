"""A set's energies in memory, with what is known of where they came from."""

import dataclasses
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from jaxtyping import Bool, Float, Float32, Int, UInt32

from eld_jax.errors import InputError
from eld_jax.options import ValueRange
from eld_jax.scorers.loading import load_scorer
from eld_jax.scorers.scorer import Scorer
from eld_jax.scoring import half_check
from eld_jax.scoring.catalogue import Catalogue, Rows
from eld_jax.scoring.pipeline import ScoredBatch, score_with_each
from eld_jax.scoring.rows import SCHEMA, Vectors, as_rows, read_vectors
from eld_jax.sources.base import ReadOptions, Source
from eld_jax.sources.columns import Column, ColumnBuilder
from eld_jax.sources.images import open_images, open_paths
from eld_jax.sources.preprocess import Preprocessing
from eld_jax.sources.sampling import sample_of
from eld_jax.sources.skipped import Skipped, report_skipped
from eld_jax.sources.text import cut_for
from eld_jax.units import NATS

ScorerLike = Scorer | str | os.PathLike[str] | Callable[[], Scorer] | None

_BATCHES_PER_PART = 256


@dataclass(frozen=True)
class Origin:
    """Energies can be compared when their origins are equal."""

    scorer: str = field(compare=False)
    fingerprint: str
    preprocessing: Preprocessing

    @classmethod
    def of(cls, scorer: Scorer) -> "Origin":
        return cls(scorer.name, scorer.fingerprint, scorer.preprocessing)

    def __str__(self) -> str:
        return f"the scorer {self.scorer} ({self.fingerprint[:8]}; {self.preprocessing})"


@dataclass(frozen=True)
class Scores:
    """Plain scores have only a name, energies and perhaps a unit.

    Attributes:
        sides: Each image's shorter side before resizing.
        failure: A message, if too many images were skipped to trust the rest.
        rows: Each image's row of the catalogue. None if they are all of it, in order.
    """

    name: str
    energies: Float[np.ndarray, " n"]
    unit: str | None = None
    origin: Origin | None = None
    hashes: UInt32[np.ndarray, "n 4"] | None = None
    sides: Int[np.ndarray, " n"] | None = None
    skipped: int = 0
    failure: str | None = None
    columns: Mapping[str, Column] = field(default_factory=dict)
    is_blank: Bool[np.ndarray, " n"] | None = None
    catalogue: Catalogue | None = None
    rows: Rows | None = None

    @classmethod
    def of_images(
        cls,
        name: str,
        vectors: Vectors,
        origin: Origin,
        skipped: int,
        failure: str | None,
        columns: Mapping[str, Column],
        catalogue: Catalogue,
    ) -> "Scores":
        about = {"skipped": skipped, "failure": failure, "columns": columns, "catalogue": catalogue}
        return cls(name, unit=NATS, origin=origin, **vectors._asdict(), **about)  # type: ignore[arg-type]

    @property
    def has_images(self) -> bool:
        """Whether they can be read again."""
        return self.catalogue is not None and self.catalogue.open is not None

    def catalogue_rows(self, positions: Rows) -> Rows:
        return positions if self.rows is None else self.rows[positions]

    def take(self, rows: np.ndarray) -> "Scores":
        """`rows` is a mask or positions."""
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        return dataclasses.replace(
            self,
            energies=self.energies[rows],
            hashes=None if self.hashes is None else self.hashes[rows],
            sides=None if self.sides is None else self.sides[rows],
            is_blank=None if self.is_blank is None else self.is_blank[rows],
            rows=self.catalogue_rows(rows),
            columns={name: column.take(rows) for name, column in self.columns.items()},
        )


def as_scorer(scorer: ScorerLike) -> Scorer:
    if isinstance(scorer, Scorer):
        return scorer
    return scorer() if callable(scorer) else load_scorer(scorer)


class _Collector:
    """One scorer's rows, as they come."""

    def __init__(self, scorer: Scorer):
        self._scorer = scorer
        self._parts: list[pa.RecordBatch] = []
        self._recent: list[pa.RecordBatch] = []

    def add(self, batch: ScoredBatch) -> None:
        self._recent.append(as_rows(batch))
        if len(self._recent) == _BATCHES_PER_PART:
            self._join()

    def _join(self) -> None:
        self._parts += pa.Table.from_batches(self._recent, SCHEMA).combine_chunks().to_batches()
        self._recent = []

    def _batches(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        return (part.select(columns) for part in self._parts if len(part))

    def finish(
        self,
        source: Source,
        count: int,
        skipped: int,
        failure: str | None,
        columns: dict[str, Column],
    ) -> Scores:
        self._join()
        catalogue = Catalogue(
            self._batches,
            _reopener(source, self._scorer),
            self._scorer.preprocessing,
            source.options.value_range,
        )
        vectors, origin = read_vectors(self._batches, count), Origin.of(self._scorer)
        return Scores.of_images(source.name, vectors, origin, skipped, failure, columns, catalogue)


def _reopener(source: Source, scorer: Scorer) -> Callable[[bool], Source] | None:
    if source.stored is None:
        return None if source.count is None else lambda _: source

    def reopen(with_sidecars: bool) -> Source:
        if not with_sidecars:
            return source
        assert source.stored is not None
        options = dataclasses.replace(source.options, with_sidecars=True)
        return cut_for(open_paths(source.stored.given, options), scorer.preprocessing)

    return reopen


def score_source(
    source: Source, scorers: Sequence[Scorer], limit: int | None, seed: int, *, progress: bool
) -> list[Scores]:
    """By each scorer, from one decoding of each image."""
    preprocessings = {scorer.preprocessing for scorer in scorers}
    if len(preprocessings) > 1 and any(each.is_text for each in preprocessings):
        raise InputError("scorers of text can be compared only if their passages are of one length")
    source = sample_of(cut_for(source, scorers[0].preprocessing), limit, seed, progress=progress)
    for scorer in scorers:
        source = half_check.checked(source, scorer)
    collectors, count = [_Collector(scorer) for scorer in scorers], 0
    builders = {name: ColumnBuilder() for name in source.options.columns}
    skipped: list[Skipped] = []

    def on_skip(image: Skipped) -> None:
        if source.stored is None:  # The caller lines the energies up with its own images.
            raise InputError(f"{source.name}: image {image.id} {image.cause}")
        skipped.append(image)

    for batches in score_with_each(source, scorers, on_skip, progress=progress):
        for collector, batch in zip(collectors, batches, strict=True):
            collector.add(batch)
        count += len(batch.images)
        for name, builder in builders.items():
            builder.extend(sample.column(name) for sample, _ in batch.images)
    failure = report_skipped(source.name, skipped, count, len(source.shards))
    if count == 0:
        raise InputError(failure or f"{source.name} holds no images")
    columns = {name: builder.build() for name, builder in builders.items()}
    return [each.finish(source, count, len(skipped), failure, columns) for each in collectors]


def score(
    images: Any,
    scorer: ScorerLike = None,
    *,
    limit: int | None = None,
    seed: int = 0,
    value_range: ValueRange | None = None,
    column: str | None = None,
    progress: bool = True,
) -> Float32[np.ndarray, " n"]:
    """Each image's energy in nats, in the order of the source.

    Args:
        images: A path, URL or pattern, an array, or an iterable of batches. At a path, an
            unreadable image is logged and left out; `score_to_table` keeps ids. In memory it is
            an error.
        scorer: A scorer, or what `load_scorer` takes.
        limit: Score only a uniform sample of this many.
        seed: Seeds that sample.
        value_range: Black and white, for arrays that are not 8-bit or in [0, 1].
        column: The Parquet column or `.npz` key, where several hold images.
        progress: Whether to show a bar on a terminal.
    """
    source = open_images(images, ReadOptions(column, value_range))
    return score_source(source, [as_scorer(scorer)], limit, seed, progress=progress)[0].energies
