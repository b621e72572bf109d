"""Compare candidates with a reference: what `eld compare` does."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from eld_jax.analysis.reading import Reading
from eld_jax.analysis.sets import Scored, Sets
from eld_jax.arguments import checked
from eld_jax.measures.scorers.choice import ScorerLike
from eld_jax.stats.distances.agreement import Agreement, rank_agreement
from eld_jax.stats.repeats import joined_groups
from eld_jax.stats.samples import on_host
from eld_jax.stats.summary import Regime, summary_of
from eld_jax.stats.uncertainty.noise import tally_groups


@dataclass(frozen=True)
class Comparison:
    """One candidate against the reference. `eld` and `shift` are in `unit`.

    Attributes:
        duplicates: None for plain scores.
        skipped: Of the whole candidate.
        failures: A message for each of the two sets of which over 1% could not be read.
        subset: The value that `by` chose this row for.
        scorer: Its name. None for plain scores.
        agreement: With each other scorer, by name, in ranking the sets by pELD.
        image_agreement: The same, in ranking this set's images by energy.
        scored: The energies, for a report.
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
    scored: Scored = field(repr=False, compare=False)
    subset: str | None = None
    n_groups: int | None = None
    scorer: str | None = field(default=None, compare=False)
    agreement: Mapping[str, Agreement] = field(default_factory=dict)
    image_agreement: Mapping[str, Agreement] = field(default_factory=dict)


@checked
def compare(
    candidates: Any,
    *,
    scorer: ScorerLike | list[ScorerLike] = None,
    by: str | None = None,
    group: str | None = None,
    **reading: Any,
) -> list[Comparison]:
    """One result per candidate, or per value of `by` within each, and per scorer.

    Args:
        candidates: One candidate, a list of them, or a dict of them by name. Each is anything that
            `score` takes, a score table, a file of plain scores or a vector of them.
        scorer: A scorer, what `load_scorer` takes, or a function that returns one if needed. With a
            list of them, each image is decoded once. By default, that of a table, or else `fast`.
        by: `label`, `folder`, `shard` or a column, to split each candidate by.
        group: The same kinds. Images that share a value are resampled together.
        reading: The `reference`, the `seed`, and the rest of `Reading`.
    """
    scorers = list(scorer or [None]) if isinstance(scorer, (list, tuple)) else [scorer]
    how, table = Reading(**reading), []
    for by_scorer in Sets.open(candidates, scorers, (by, group), how).scored():
        if group:
            by_scorer[0].column(group)
        for parts in zip(*(each.split(by) for each in by_scorer), strict=True):
            table.append([summarise_set(part, how.seed, group) for part in parts])
    return _with_agreement(table) if len(scorers) > 1 else [row for (row,) in table]


def summarise_set(scored: Scored, seed: int, group: str | None = None) -> Comparison:
    candidate, y = scored.candidate, scored.reference.energies
    groups = candidate.columns[group].as_groups() if group else None
    copies, units = candidate.copies, groups
    if groups is not None and copies and len(copies.repeats):
        assert candidate.hashes is not None
        units = joined_groups(groups, candidate.hashes)
    grouped, draws = (
        tally_groups(candidate.energies, units),
        (candidate.draws, scored.reference.draws),
    )
    summary = summary_of(*on_host(candidate.energies, y), grouped, seed, draws)
    lower, upper = summary.peld_interval.tolist()
    origin = candidate.origin or scored.reference.origin
    return Comparison(
        name=scored.name,
        n=len(candidate.energies),
        n_reference=len(y),
        peld=float(summary.peld),
        peld_interval=(lower, upper),
        peld_floor=float(summary.peld_floor),
        eld=float(summary.eld) * scored.factor,
        shift=float(summary.shift) * scored.factor,
        unit=scored.unit,
        spread_ratio=float(summary.spread_ratio),
        regime=Regime(int(summary.regime)).label,
        duplicates=None if copies is None else len(copies.repeats),
        band_mass=tuple(summary.band_mass.tolist()),
        skipped=candidate.skipped,
        failures=scored.failures,
        scored=scored,
        subset=scored.subset,
        n_groups=None if groups is None else len(np.unique(groups)),
        scorer=origin.scorer if origin else None,
    )


def _with_agreement(table: list[list[Comparison]]) -> list[Comparison]:
    """`table` has a row for each set and a column for each scorer."""
    given = [str(row.scorer) for row in table[0]]
    names = [f"{name} ({i + 1})" if given.count(name) > 1 else name for i, name in enumerate(given)]

    def matrix(columns: list[Any]) -> list[dict[str, Agreement]]:
        agreements: list[dict[str, Agreement]] = [{} for _ in names]
        for j, right in enumerate(columns):
            for i, left in enumerate(columns[:j]):
                agreements[i][names[j]] = agreements[j][names[i]] = rank_agreement(left, right)
        return agreements

    of_sets = matrix([[row.peld for row in column] for column in zip(*table, strict=True)])
    return [
        dataclasses.replace(row, scorer=name, agreement=sets, image_agreement=images)
        for rows in table
        for row, name, sets, images in zip(
            rows,
            names,
            of_sets,
            matrix([row.scored.candidate.energies for row in rows]),
            strict=True,
        )
    ]
