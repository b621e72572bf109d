"""A set's energies in memory, with what is known of where they came from."""

import dataclasses
import os
from array import array
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jaxtyping import Float, Float32, Int, UInt32

from eld_jax.errors import InputError
from eld_jax.options import ValueRange
from eld_jax.scorers.loading import load_scorer
from eld_jax.scorers.scorer import Scorer
from eld_jax.scoring import half_check
from eld_jax.scoring.pipeline import score_batches
from eld_jax.sources.base import ReadOptions, Source
from eld_jax.sources.columns import Column, ColumnBuilder
from eld_jax.sources.images import open_images
from eld_jax.sources.preprocess import Preprocessing
from eld_jax.sources.sampling import sample_of
from eld_jax.sources.skipped import Skipped, report_skipped
from eld_jax.units import NATS

ScorerLike = Scorer | str | os.PathLike[str] | Callable[[], Scorer] | None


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

    def take(self, rows: np.ndarray) -> "Scores":
        """`rows` is a mask or positions."""
        return dataclasses.replace(
            self,
            energies=self.energies[rows],
            hashes=None if self.hashes is None else self.hashes[rows],
            sides=None if self.sides is None else self.sides[rows],
            columns={name: column.take(rows) for name, column in self.columns.items()},
        )


def as_scorer(scorer: ScorerLike) -> Scorer:
    if isinstance(scorer, Scorer):
        return scorer
    return scorer() if callable(scorer) else load_scorer(scorer)


def score_source(source: Source, scorer: Scorer, *, progress: bool = True) -> Scores:
    energies, hashes, sides = bytearray(), bytearray(), array("i")
    columns = {name: ColumnBuilder() for name in source.options.columns}
    skipped: list[Skipped] = []
    source = half_check.checked(source, scorer)

    def on_skip(image: Skipped) -> None:
        if source.stored is None:  # The caller lines the energies up with its own images.
            raise InputError(f"{source.name}: image {image.id} {image.cause}")
        skipped.append(image)

    for batch in score_batches(source, scorer, on_skip, progress=progress):
        energies += batch.energies.tobytes()
        for _, decoded in batch.images:
            hashes += decoded.hash
            sides.append(min(decoded.width, decoded.height))
        for name, column in columns.items():
            column.extend(sample.column(name) for sample, _ in batch.images)
    failure = report_skipped(source.name, skipped, len(sides), len(source.shards))
    if not sides:
        raise InputError(failure or f"{source.name} holds no images")
    return Scores(
        source.name,
        np.frombuffer(energies, np.float32),
        NATS,
        Origin.of(scorer),
        np.frombuffer(hashes, np.uint32).reshape(-1, 4),
        np.asarray(sides),
        len(skipped),
        failure,
        {name: column.build() for name, column in columns.items()},
    )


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
    source = sample_of(source, limit, seed, progress=progress)
    return score_source(source, as_scorer(scorer), progress=progress).energies
