"""Compare candidates with a reference: what `eld compare` does."""

import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from eld_jax.analysis.ranking import (
    MOST_PAIRED,
    Contrast,
    Trend,
    contrast,
    have_shared_views,
    trend,
)
from eld_jax.analysis.reading import Reading
from eld_jax.analysis.reasons import reasons
from eld_jax.analysis.sets import Scored, Sets
from eld_jax.analysis.verdict import Side, ViewResult, judge, read_ahead
from eld_jax.arguments import checked
from eld_jax.errors import InputError
from eld_jax.measures.scorers.choice import ScorerLike
from eld_jax.notices import keeping_notices, notice
from eld_jax.stats.copies.search import Labels, count_clusters, first_of_each
from eld_jax.stats.distances.agreement import Agreement, rank_agreement
from eld_jax.stats.mismatch import Term
from eld_jax.stats.samples import on_host
from eld_jax.stats.summary import ENOUGH, in_unit, summary_of
from eld_jax.stats.uncertainty.noise import tally_groups
from eld_jax.table.columns import natural_order
from eld_jax.table.reference import GROUP

if TYPE_CHECKING:
    from eld_jax.analysis.audit import ContentAudit
    from eld_jax.analysis.content import Content


@dataclass(frozen=True)
class Comparison:
    """One candidate against the reference.

    `regime`, `mismatch` and `reasons` are about all the `views`. The figures from `peld` to
    `band_mass` are the paper's: of the whole image at the scorer's size, in `unit`.

    Attributes:
        worst_view: The furthest over its floor. This and `mismatch` are None if no view applies.
        duplicates: None for plain scores, as are `blanks` and `bordered`.
        near_duplicates: Copies that are not exact. None where there are no perceptual hashes.
        content: What it shows, if that was asked for.
        clusters: For each image, the position of the first of its copies.
        skipped: Of the whole candidate.
        notices: What was logged about the inputs of the comparison.
        failures: A message for each of the two sets of which over 1% could not be read.
        subset: The value that `by` chose this row for.
        scorer: Its name. None for plain scores.
        versus: Against each other set, by name. Among many sets, only against the closest.
        trend: Of the series that the set is part of.
        agreement: With each other scorer, by name, in ranking the sets by pELD.
        image_agreement: The same, in ranking this set's images by energy.
        scored: The energies, for a report.
    """

    name: str
    n: int
    n_reference: int
    regime: str
    worst_view: str | None
    mismatch: float | None
    mismatch_interval: tuple[float, float] | None
    reasons: tuple[str, ...]
    views: Mapping[str, ViewResult]
    peld: float
    peld_interval: tuple[float, float]
    peld_floor: float
    eld: float
    shift: float
    unit: str
    spread_ratio: float
    band_mass: tuple[float, ...]
    duplicates: int | None
    near_duplicates: int | None
    blanks: int | None
    bordered: int | None
    skipped: int
    failures: tuple[str, ...]
    scored: Scored = field(repr=False, compare=False)
    terms: Mapping[str, Term] = field(repr=False, compare=False)
    clusters: Labels | None = field(repr=False, compare=False)
    content: "Content | None" = None
    notices: tuple[str, ...] = field(default=(), compare=False)
    subset: str | None = None
    n_groups: int | None = None
    scorer: str | None = field(default=None, compare=False)
    versus: Mapping[str, Contrast] = field(default_factory=dict, compare=False)
    trend: Trend | None = field(default=None, compare=False)
    agreement: Mapping[str, Agreement] = field(default_factory=dict)
    image_agreement: Mapping[str, Agreement] = field(default_factory=dict)


@checked
def compare(
    candidates: Any,
    *,
    scorer: ScorerLike | list[ScorerLike] = None,
    by: str | None = None,
    group: str | None = None,
    series: bool = False,
    content: bool = False,
    encoder: str | None = None,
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
        series: The sets are checkpoints, whose `trend` is wanted. Names that differ only in
            a number are put in its order.
        content: Judge what the images show too, by `encoder`. The `reference` is then images,
            a table of them, or their embeddings.
        reading: The `reference`, the `seed`, and the rest of `Reading`.
    """
    scorers = list(scorer or [None]) if isinstance(scorer, (list, tuple)) else [scorer]
    how, audit = Reading(**reading), None
    table: list[list[Comparison]] = []
    if content or encoder is not None:
        from eld_jax.analysis.audit import ContentAudit  # Tables alone need no JAX.

        how = (audit := ContentAudit(how, encoder)).reading
    with keeping_notices() as notices:
        sets = Sets.open(candidates, scorers, (by, group), how, group=group)
        if series and by is None and len(sets.candidates) < 2:
            raise InputError("a series needs two or more candidates, or --by to split one")
        if audit:
            audit.prepare(sets)
        for by_scorer in sets.scored():
            if group:
                by_scorer[0].column(group)
            table += _rows_of(by_scorer, by, group, how.seed, audit)
        if series and len({re.sub(r"\d+", "", rows[0].name) for rows in table}) == 1:
            table.sort(key=lambda rows: natural_order(rows[0].name))
        trends = [_trend_of(column) if series else None for column in zip(*table, strict=True)]
    pairs = zip(zip(*table, strict=True), trends, strict=True)
    columns = [_ranked(column, along, tuple(notices)) for column, along in pairs]
    return _with_agreement([*zip(*columns, strict=True)]) if len(scorers) > 1 else columns[0]


def _rows_of(
    by_scorer: list[Scored],
    by: str | None,
    group: str | None,
    seed: int,
    audit: "ContentAudit | None",
) -> Iterator[list[Comparison]]:
    """For each subset of one candidate. Copies and content are the same for every scorer."""
    look, whole = audit.look_at(by_scorer[0]) if audit else None, by_scorer[0].candidate
    labels = look.clusters if look else whole.clusters()
    if look:  # A result keeps no pixels.
        by_scorer = [each.without_embeddings() for each in by_scorer]
    for parts in zip(*(each.split(by) for each in by_scorer), strict=True):
        positions = whole.positions_of(parts[0].candidate) if by else slice(None)
        own = first_of_each(labels[positions]) if by and labels is not None else labels
        content = look.content(positions) if look else None
        yield [_summarised(part, seed, group, own, content) for part in parts]


def summarise_set(scored: Scored, seed: int, group: str | None = None) -> Comparison:
    return _summarised(scored, seed, group, scored.candidate.clusters(), None)


def _summarised(
    scored: Scored, seed: int, group: str | None, clusters: Labels | None, content: "Content | None"
) -> Comparison:
    candidate, y = scored.candidate, scored.reference.energies
    read_ahead(scored)
    own = Side.of(candidate, group)
    real = Side.of(scored.reference, GROUP if GROUP in scored.reference.columns else group)
    # A reference with only a few values of the column is made of classes, not of related images.
    real = (
        real if ENOUGH <= real.independent < scored.reference.draws else Side.of(real.scored, None)
    )
    grouped, draws = (
        tally_groups(candidate.energies, own.groups),
        (candidate.draws, real.scored.draws),
    )
    summary = summary_of(*on_host(candidate.energies, y), grouped, seed, draws)
    verdict = judge(scored, own, real, summary, seed)
    origin = candidate.origin or scored.reference.origin
    exact = None if candidate.copies is None else len(candidate.copies.repeats)
    near = None if clusters is None else len(candidate) - count_clusters(clusters) - (exact or 0)
    return Comparison(
        name=scored.name,
        n=len(candidate),
        n_reference=len(y),
        **(in_unit(summary, scored.factor).as_dict() | verdict._asdict()),
        reasons=reasons(verdict, own, real, near, content),
        unit=scored.unit,
        duplicates=exact,
        near_duplicates=near,
        clusters=clusters,
        content=content,
        blanks=candidate.blanks,
        bordered=candidate.bordered,
        skipped=candidate.skipped,
        failures=scored.failures,
        scored=scored,
        subset=scored.subset,
        n_groups=len(np.unique(candidate.columns[group].as_groups())) if group else None,
        scorer=origin.scorer if origin else None,
    )


def _trend_of(rows: Sequence[Comparison]) -> Trend | None:
    if len(rows) > 1 and have_shared_views(rows):
        return trend(rows)
    unjudged = ", ".join(row.name for row in rows if not row.views)
    cause = f"no view applies to {unjudged}" if unjudged else "it needs two sets that share a view"
    notice(f"the series has no trend, as {cause}")
    return None


def _ranked(
    rows: Sequence[Comparison], along: Trend | None, notices: tuple[str, ...]
) -> list[Comparison]:
    others = [row for row in rows if row.mismatch is not None]
    if len(others) > MOST_PAIRED:
        others = [min(others, key=lambda row: row.mismatch or 0)]

    def versus(row: Comparison) -> dict[str, Contrast]:
        rivals = (each for each in others if each is not row and have_shared_views([row, each]))
        return {each.name: contrast(row, each) for each in rivals}

    return [
        dataclasses.replace(row, versus=versus(row), trend=along, notices=notices) for row in rows
    ]


def _with_agreement(table: Sequence[Sequence[Comparison]]) -> list[Comparison]:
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
