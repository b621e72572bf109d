"""The options for reading candidates and their reference."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from eld_jax.arguments import check_fields
from eld_jax.options import ScoreKind
from eld_jax.sources.options import ReadOptions
from eld_jax.sources.sampling import Sampling


@dataclass(frozen=True, kw_only=True)
class BothSides:
    """How the images of candidates and of their reference are read.

    The reference shares the candidates' range and bands where they suit it, unless it has its own.

    Attributes:
        candidate_column: The column or key to read from the candidates.
        value_range: Black and white, where a type's own range is not the right one.
        normalised: `imagenet`, `clip`, or the mean and SD that floats were normalised by.
        bands: Which one or three to read, counted from 1.
        ignore: Patterns of files that are not to be read.
        trim: Whether to score only what lies inside flat borders, on both sides.
    """

    candidate_column: str | None = None
    value_range: Any = None
    normalised: Any = None
    bands: Any = None
    ignore: Any = None
    trim: bool = False
    reference_column: str | None = None
    reference_value_range: Any = None
    reference_normalised: Any = None
    reference_bands: Any = None

    def __post_init__(self) -> None:
        check_fields(self)

    def of_candidates(self, count: int) -> ReadOptions:
        return ReadOptions.of(
            column=self.candidate_column,
            value_range=self.value_range,
            normalised=self.normalised,
            bands=self.bands,
            ignore=self.ignore,
            trim=self.trim,
        ).for_candidates(count)

    def of_reference(self) -> ReadOptions:
        own = ReadOptions.of(
            column=self.reference_column,
            value_range=self.reference_value_range,
            normalised=self.reference_normalised,
            bands=self.reference_bands,
        )
        return self.of_candidates(1).for_reference(own)


@dataclass(frozen=True, kw_only=True)
class Reading(BothSides):
    """How candidates and their reference are read.

    Attributes:
        reference: Real images or their scores. By default, the scorer's own.
        limit: Use a uniform sample of this many of each candidate, and of a reference of images.
        seed: Seeds that sample, and every other draw.
        score_kind: `logp` negates plain scores whose name does not say what they are.
        reference_score_kind: The same for the reference, if it differs.
        source_root: Where the data of the score tables has moved to: one for all, or one each.
        reference_source_root: The same for a table that is the reference.
        progress: Whether to show bars on a terminal.
    """

    reference: Any = None
    limit: int | None = None
    seed: int = 0
    score_kind: ScoreKind | None = None
    reference_score_kind: ScoreKind | None = None
    source_root: str | Sequence[str] | None = None
    reference_source_root: str | None = None
    progress: bool = True

    @property
    def sampling(self) -> Sampling:
        return Sampling(self.limit, self.seed)
