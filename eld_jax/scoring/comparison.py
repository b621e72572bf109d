"""Compare candidates with a reference: what `eld compare` does."""

import os
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from eld_jax.errors import InputError
from eld_jax.options import ScoreKind, ValueRange
from eld_jax.scorers.scorer import Scorer
from eld_jax.scoring.comparability import check_origins, in_one_unit, notice_upscaling
from eld_jax.scoring.inputs import open_input
from eld_jax.scoring.scores import Origin, ScorerLike, Scores, as_scorer, score_source
from eld_jax.sources import tfds
from eld_jax.sources.base import ReadOptions, Source
from eld_jax.stats.summary import Regime, count_duplicates, summarise
from eld_jax.units import NATS


@dataclass(frozen=True)
class Comparison:
    """One candidate against the reference. `eld` and `shift` are in `unit`.

    `duplicates` is None for plain scores. `failures` has a message for each of the two sets of
    which over 1% could not be read.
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


def compare(
    candidates: Any,
    *,
    reference: Any = None,
    scorer: ScorerLike | Callable[[], Scorer] = None,
    score_kind: ScoreKind | None = None,
    candidate_column: str | None = None,
    reference_column: str | None = None,
    value_range: ValueRange | None = None,
    seed: int = 0,
    progress: bool = True,
) -> list[Comparison]:
    """One result per candidate.

    Args:
        candidates: One candidate, a list of them, or a dict of them by name. Each is anything that
            `score` takes, a score table, a file of plain scores or a vector of them.
        reference: The same kinds. By default, the scorer's own.
        scorer: A scorer, what `load_scorer` takes, or a function that returns one if needed.
        score_kind: `logp` negates plain scores whose column name does not say what they are.
        candidate_column: The column or `.npz` key to read from the candidates.
        reference_column: The same for the reference.
        value_range: Black and white, for float images outside [0, 1].
        seed: Seeds the interval and the floor.
        progress: Whether to show bars on a terminal.
    """
    options = ReadOptions(candidate_column, value_range)
    opened = {
        name: open_input(value, name, options, score_kind)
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
        return as_scorer(scorer) if isinstance(scorer, Scorer) or not callable(scorer) else scorer()

    def origin(each: Source | Scores) -> Origin | None:
        return each.origin if isinstance(each, Scores) else Origin.of(load())

    def scores(each: Source | Scores) -> Scores:
        return each if isinstance(each, Scores) else score_source(each, load(), progress=progress)

    real = real or _own_reference(load())
    check_origins([(each.name, origin(each)) for each in (real, *opened.values())])
    real_scores = scores(real)
    return [_compare_one(name, scores(each), real_scores, seed) for name, each in opened.items()]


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
            name = os.fspath(each)
        named[f"{name} ({number})" if name in named else name] = each
    return named


def _short_name(candidate: Any) -> str | None:
    if not isinstance(candidate, (str, os.PathLike)):
        return None
    name = os.fspath(candidate)
    return name if name.startswith(tfds.PREFIX) else Path(name).name or name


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


def _compare_one(name: str, candidate: Scores, reference: Scores, seed: int) -> Comparison:
    x, y, factor, unit = in_one_unit(candidate, reference)
    notice_upscaling(candidate, reference)
    summary = summarise(x, reference=y, seed=seed)
    lower, upper = summary.peld_interval.tolist()
    return Comparison(
        name=name,
        n=len(x),
        n_reference=len(y),
        peld=float(summary.peld),
        peld_interval=(lower, upper),
        peld_floor=float(summary.peld_floor),
        eld=float(summary.eld) * factor,
        shift=float(summary.shift) * factor,
        unit=unit,
        spread_ratio=float(summary.spread_ratio),
        regime=Regime(int(summary.regime)).label,
        duplicates=None if candidate.hashes is None else int(count_duplicates(candidate.hashes)),
        band_mass=tuple(summary.band_mass.tolist()),
        skipped=candidate.skipped,
        failures=tuple(each.failure for each in (reference, candidate) if each.failure),
    )
