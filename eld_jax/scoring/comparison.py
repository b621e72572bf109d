"""Compare candidates with a reference: what `eld compare` does."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import jax
import numpy as np

from eld_jax.errors import InputError
from eld_jax.options import ScoreKind, ValueRange
from eld_jax.scorers.scorer import Scorer
from eld_jax.scoring.comparability import check_origins, in_one_unit, notice_upscaling
from eld_jax.scoring.inputs import open_input
from eld_jax.scoring.scores import Origin, ScorerLike, Scores, as_scorer, score_source
from eld_jax.sources import tfds
from eld_jax.sources.base import ReadOptions, Source
from eld_jax.sources.columns import MISSING, Column
from eld_jax.sources.locate import as_location
from eld_jax.sources.remote import without_secrets
from eld_jax.sources.sampling import sample_of
from eld_jax.stats.summary import Regime, count_duplicates, summarise
from eld_jax.units import NATS

_MAX_SUBSETS = 10_000


@dataclass(frozen=True)
class Comparison:
    """One candidate against the reference. `eld` and `shift` are in `unit`.

    `subset` is the value that `by` chose this row for. `duplicates` is None for plain scores.
    `skipped` and `failures` are of the whole candidate; the latter has a message for each of the
    two sets of which over 1% could not be read.
    """

    name: str
    n: int
    n_reference: int
    peld: float
    peld_interval: tuple[float, float]
    peld_floor: float
    eld: float
    shift: float
    unit: str
    spread_ratio: float
    regime: str
    duplicates: int | None
    band_mass: tuple[float, ...]
    skipped: int
    failures: tuple[str, ...]
    subset: str | None = None
    n_groups: int | None = None


def compare(
    candidates: Any,
    *,
    reference: Any = None,
    scorer: ScorerLike = None,
    by: str | None = None,
    group: str | None = None,
    limit: int | None = None,
    score_kind: ScoreKind | None = None,
    candidate_column: str | None = None,
    reference_column: str | None = None,
    value_range: ValueRange | None = None,
    seed: int = 0,
    progress: bool = True,
) -> list[Comparison]:
    """One result per candidate, or per value of `by` within each.

    Args:
        candidates: One candidate, a list of them, or a dict of them by name. Each is anything that
            `score` takes, a score table, a file of plain scores or a vector of them.
        reference: The same kinds. By default, the scorer's own.
        scorer: A scorer, what `load_scorer` takes, or a function that returns one if needed.
        by: `label`, `folder`, `shard` or a column, to split each candidate by.
        group: The same kinds. Images that share a value are resampled together.
        limit: Use a uniform sample of this many of each candidate, and of a reference of images.
        score_kind: `logp` negates plain scores whose column name does not say what they are.
        candidate_column: The column or `.npz` key to read from the candidates.
        reference_column: The same for the reference.
        value_range: Black and white, for float images outside [0, 1].
        seed: Seeds the sample, the interval and the floor.
        progress: Whether to show bars on a terminal.
    """
    options = ReadOptions(
        candidate_column, value_range, tuple(dict.fromkeys(filter(None, (by, group))))
    )
    opened = {
        name: open_input(value, name, options, score_kind, limit, seed)
        for name, value in _by_name(candidates).items()
    }
    real = None
    if reference is not None:
        options = ReadOptions(reference_column, value_range)
        real = open_input(reference, "the reference", options, score_kind)
    else:
        _refuse_plain_scores(opened)

    @cache
    def load() -> Scorer:
        return as_scorer(scorer)

    def origin(each: Source | Scores) -> Origin | None:
        return each.origin if isinstance(each, Scores) else Origin.of(load())

    def scores(each: Source | Scores) -> Scores:
        if isinstance(each, Scores):
            return each
        sample = sample_of(each, limit, seed, progress=progress)
        return score_source(sample, load(), progress=progress)

    real = real or _own_reference(load())
    check_origins([(each.name, origin(each)) for each in (real, *opened.values())])
    real_scores = scores(real)
    return [
        row
        for name, each in opened.items()
        for row in _compare(name, scores(each), real_scores, by, group, seed)
    ]


def _by_name(candidates: Any) -> dict[str, Any]:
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
        named[f"{name} ({number})" if name in named else name] = each
    return named


def _short_name(candidate: Any) -> str | None:
    if not isinstance(candidate, (str, os.PathLike)):
        return None
    name = os.fspath(candidate)
    return name if name.startswith(tfds.PREFIX) else as_location(name).name or name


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


def _compare(
    name: str, candidate: Scores, reference: Scores, by: str | None, group: str | None, seed: int
) -> Iterator[Comparison]:
    x, y, factor, unit = in_one_unit(candidate, reference)
    notice_upscaling(candidate, reference)
    groups = _column(candidate, group).as_groups() if group else None
    failures = tuple(each.failure for each in (reference, candidate) if each.failure)
    subsets: Iterable[tuple[str | None, Any]] = [(None, slice(None))]
    if by:
        if (count := len((column := _column(candidate, by)).values)) > _MAX_SUBSETS:
            raise InputError(
                f"{name} has {count:,} values of {by}, over the limit of {_MAX_SUBSETS:,} rows; "
                "--group allows for related images in one row"
            )
        subsets = column.subsets()

    for subset, rows in subsets:
        own_groups = None if groups is None else groups[rows]
        summary = jax.device_get(summarise(x[rows], reference=y, groups=own_groups, seed=seed))
        lower, upper = summary.peld_interval.tolist()
        hashes = None if candidate.hashes is None else candidate.hashes[rows]
        yield Comparison(
            name=f"{name}/{subset or '(none)'}" if by else name,
            n=len(x[rows]),
            n_reference=len(y),
            peld=float(summary.peld),
            peld_interval=(lower, upper),
            peld_floor=float(summary.peld_floor),
            eld=float(summary.eld) * factor,
            shift=float(summary.shift) * factor,
            unit=unit,
            spread_ratio=float(summary.spread_ratio),
            regime=Regime(int(summary.regime)).label,
            duplicates=None if hashes is None else int(count_duplicates(hashes)),
            band_mass=tuple(summary.band_mass.tolist()),
            skipped=candidate.skipped,
            failures=failures,
            subset=subset,
            n_groups=None if own_groups is None else len(np.unique(own_groups)),
        )


def _column(scores: Scores, name: str) -> Column:
    if name not in scores.columns or (scores.columns[name].codes == MISSING).all():
        raise InputError(f"no image of {scores.name} has a value of {name!r}")
    return scores.columns[name]
