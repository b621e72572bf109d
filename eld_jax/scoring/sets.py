"""Open some candidates and their reference, check that they can be compared, and score them."""

import dataclasses
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

import numpy as np

from eld_jax.errors import InputError
from eld_jax.options import ScoreKind, ValueRange
from eld_jax.scorers.scorer import Scorer
from eld_jax.scoring.comparability import check_origins, in_one_unit, notice_upscaling
from eld_jax.scoring.inputs import open_input
from eld_jax.scoring.scores import Origin, ScorerLike, Scores, as_scorer, score_source
from eld_jax.scoring.table import is_table
from eld_jax.sources import text, tfds
from eld_jax.sources.base import ReadOptions, Source, printable
from eld_jax.sources.columns import MISSING, Column
from eld_jax.sources.locate import as_location
from eld_jax.sources.remote import without_secrets
from eld_jax.units import NATS

_MAX_SUBSETS = 10_000


class Reading(TypedDict, total=False):
    """How candidates and their reference are read. Each is optional.

    Attributes:
        reference: Real images or their scores. By default, the scorer's own.
        limit: Use a uniform sample of this many of each candidate, and of a reference of images.
        score_kind: `logp` negates plain scores whose column name does not say what they are.
        candidate_column: The column or `.npz` key to read from the candidates.
        reference_column: The same for the reference.
        value_range: Black and white, for float images outside [0, 1].
        source_root: Where the data of the score tables has moved to: one for all, or one each.
        progress: Whether to show bars on a terminal.
    """

    reference: Any
    limit: int | None
    score_kind: ScoreKind | None
    candidate_column: str | None
    reference_column: str | None
    value_range: ValueRange | None
    source_root: str | Sequence[str] | None
    progress: bool


class Scored(NamedTuple):
    """A candidate and the reference in one unit. Times `factor`, that is `unit`."""

    name: str
    candidate: Scores
    reference: Scores
    factor: float
    unit: str
    subset: str | None = None

    @property
    def failures(self) -> tuple[str, ...]:
        return tuple(each.failure for each in (self.reference, self.candidate) if each.failure)

    def column(self, name: str) -> Column:
        columns = self.candidate.columns
        if name not in columns or (columns[name].codes == MISSING).all():
            raise InputError(f"no image of {self.candidate.name} has a value of {name!r}")
        return columns[name]

    def split(self, by: str | None) -> Iterator["Scored"]:
        if by is None:
            yield self
            return
        if (count := len((column := self.column(by)).values)) > _MAX_SUBSETS:
            raise InputError(
                f"{self.name} has {count:,} values of {by}, over the limit of {_MAX_SUBSETS:,} "
                "rows; --group allows for related images in one row"
            )
        for subset, rows in column.subsets():
            name = f"{self.name}/{subset or '(none)'}"
            yield self._replace(name=name, candidate=self.candidate.take(rows), subset=subset)


@dataclass
class Sets:
    """Every path is checked on opening. Nothing is scored, and no scorer loaded, until needed."""

    candidates: dict[str, Source | Scores]
    reference: Source | Scores | None
    given_scorers: Sequence[ScorerLike]
    limit: int | None
    seed: int
    progress: bool

    @classmethod
    def open(
        cls,
        candidates: Any,
        scorers: Sequence[ScorerLike],
        columns: Sequence[str | None],
        seed: int,
        reading: Reading,
    ) -> "Sets":
        if unknown := set(reading) - set(Reading.__annotations__):
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        kind, limit = reading.get("score_kind"), reading.get("limit")
        value_range = reading.get("value_range")
        asked = tuple(dict.fromkeys(filter(None, columns)))
        options = ReadOptions(reading.get("candidate_column"), value_range, asked)
        named = by_name(candidates)
        if not named:
            raise InputError("there are no candidates")
        roots = _roots(named, reading.get("source_root"))
        opened = {
            name: open_input(value, name, options, kind, limit, seed, roots.get(name))
            for name, value in named.items()
        }
        real = None
        if (reference := reading.get("reference")) is not None:
            options = ReadOptions(reading.get("reference_column"), value_range)
            real = open_input(reference, "the reference", options, kind)
        else:
            _refuse_plain_scores(opened)
        return cls(opened, real, scorers, limit, seed, reading.get("progress", True))

    @cached_property
    def scorers(self) -> list[Scorer]:
        return [as_scorer(each) for each in self.given_scorers]

    def scored(self) -> Iterator[list[Scored]]:
        """Each candidate in turn, by each scorer."""
        if len(self.given_scorers) > 1:
            for each in (self.reference, *self.candidates.values()):
                if isinstance(each, Scores):
                    raise InputError(
                        f"{each.name} holds one scorer's scores; several scorers need images"
                    )
        own = [] if self.reference else [_own_reference(scorer) for scorer in self.scorers]
        inputs = self.reference or own[0], *self.candidates.values()
        check_origins([(each.name, self._origin(each)) for each in inputs])
        references = self._score(self.reference) if self.reference else own
        for name, each in self.candidates.items():
            yield [_paired(name, *pair) for pair in zip(self._score(each), references, strict=True)]

    def _origin(self, each: Source | Scores) -> Origin | None:
        return each.origin if isinstance(each, Scores) else Origin.of(self.scorers[0])

    def _score(self, each: Source | Scores) -> list[Scores]:
        if isinstance(each, Scores):
            return [each]
        return score_source(each, self.scorers, self.limit, self.seed, progress=self.progress)


def _paired(name: str, candidate: Scores, reference: Scores) -> Scored:
    x, y, factor, unit = in_one_unit(candidate, reference)
    notice_upscaling(candidate, reference)
    pair = dataclasses.replace(candidate, energies=x), dataclasses.replace(reference, energies=y)
    return Scored(name, *pair, factor, unit)


def by_name(candidates: Any) -> dict[str, Any]:
    if isinstance(candidates, Mapping):
        return dict(candidates)
    if not isinstance(candidates, (list, tuple)):
        candidates = [candidates]
    names = [_short_name(each) for each in candidates]
    uses = Counter(names)
    named: dict[str, Any] = {}
    for number, (name, each) in enumerate(zip(names, candidates, strict=True), start=1):
        if name is None:
            name = f"candidate {number}"
        elif uses[name] > 1:
            name = without_secrets(os.fspath(each))
        name = printable(name)
        named[f"{name} ({number})" if name in named else name] = each
    return named


def _short_name(candidate: Any) -> str | None:
    if not isinstance(candidate, (str, os.PathLike)):
        return None
    name = os.fspath(candidate).removeprefix(text.PREFIX)
    return name if name.startswith(tfds.PREFIX) else as_location(name).name or name


def _roots(named: dict[str, Any], given: str | Sequence[str] | None) -> dict[str, str]:
    if not given:
        return {}
    roots = [os.fspath(given)] if isinstance(given, (str, os.PathLike)) else list(given)
    tables = [
        k for k, v in named.items() if isinstance(v, (str, os.PathLike)) and is_table(Path(v))
    ]
    if not tables or len(roots) not in (1, len(tables)):
        raise InputError(
            f"--source-root is for score tables, of which there are {len(tables)}; "
            "give it once for all of them, or once for each"
        )
    return dict(zip(tables, roots * len(tables), strict=False))


def _refuse_plain_scores(opened: dict[str, Source | Scores]) -> None:
    for each in opened.values():
        if isinstance(each, Scores) and each.origin is None:
            raise InputError(
                f"{each.name} holds plain scores, which do not say which scorer made them; give "
                "real images' scores from the same scorer with --reference"
            )


def _own_reference(scorer: Scorer) -> Scores:
    if scorer.reference is None:
        raise InputError(
            f"the scorer {scorer.name} has no reference for {scorer.preprocessing}; "
            "give real images with --reference"
        )
    sides = None if scorer.reference_side is None else np.array([scorer.reference_side])
    return Scores("the scorer's reference", scorer.reference, NATS, Origin.of(scorer), sides=sides)
