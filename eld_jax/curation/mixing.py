"""How to weigh some sources: what `eld mix` does."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from eld_jax.analysis.reading import Reading
from eld_jax.arguments import checked
from eld_jax.curation.assessment import ViewChange
from eld_jax.curation.opening import COVERAGE, Opening
from eld_jax.curation.pool import Pool
from eld_jax.curation.pool_views import mismatch_of, ranked_views
from eld_jax.curation.source_gaps import SourceGaps
from eld_jax.measures.scorers.choice import ScorerLike
from eld_jax.notices import keeping_notices
from eld_jax.options import MixingMethod
from eld_jax.stats.distances.wasserstein import peld_of_masses
from eld_jax.stats.selection import mixing
from eld_jax.stats.selection.shares import apportion, fill
from eld_jax.stats.selection.shortfalls import Shortfall, shortfalls, uncovered_bands


@dataclass(frozen=True)
class Mixture:
    """
    Attributes:
        weight_intervals: 95%, from drawing the sources and the reference again.
        peld_uniform: Of equal weights, as far as the sources' sizes allow.
        mismatch: Over all the views. It, and the two after it, are for coverage alone.
        views: The pELD of equal weights, and of these.
        uncovered: The ranges of the reference's percentiles that no source covers.
        counts: The weights as whole images. This and `shortfalls` are None without `n`.
    """

    method: str
    weights: dict[str, float]
    weight_intervals: dict[str, tuple[float, float]]
    peld: float
    peld_uniform: float
    mismatch: float | None
    mismatch_uniform: float | None
    views: dict[str, ViewChange] | None
    encoder: str | None
    uncovered: list[tuple[int, int]]
    n: int | None
    counts: dict[str, int] | None
    shortfalls: list[Shortfall] | None
    pool: Pool = field(repr=False, compare=False)


@checked
def mix_sources(
    pools: Any,
    n: int | None = None,
    *,
    method: MixingMethod | None = None,
    scorer: ScorerLike = None,
    content: bool = False,
    encoder: str | None = None,
    by: str | None = None,
    **reading: Any,
) -> Mixture:
    """The weights that match the reference best. With `n`, no source gives more than it has.

    Args:
        method: `coverage`, the default if there are views, gives the least mismatch over them.
            `quantile` gives the least pELD of the whole image.
        content: Match what the images show too, as `encoder` sees it.
    """
    how = Reading(**reading)
    with keeping_notices() as notices:
        opening = Opening(pools, scorer, [by], how, method, content, encoder)
        pool, seed = Pool.of(opening.sets, by, n, notices), how.seed
        (used, held), embedded = opening.method_and_views(pool), opening.content(pool)
    mixing.require_few(len(pool.sources))
    most, views = mixing.largest_weights(pool.sizes, n), ranked_views(pool, held)
    sources = SourceGaps(pool, views, embedded, seed)
    weights = np.asarray(mixing.best_weights(sources.gaps(), most))
    redrawn = mixing.best_weights_of_each(sources.redrawn(), most)
    low, high = np.quantile(redrawn, [0.025, 0.975], axis=0)
    intervals = zip(
        np.minimum(low, weights).tolist(), np.maximum(high, weights).tolist(), strict=True
    )
    equal = np.ones(len(weights))
    uniform = equal / len(equal) if n is None else fill(equal, n, pool.sizes) / n
    each_image = [np.repeat(shares / pool.sizes, pool.sizes) for shares in (uniform, weights)]
    peld_uniform, peld = (peld_of_masses(pool.counts(weights=each)) for each in each_image)
    before, after = ([view.masses(weights=each) for view in views.values()] for each in each_image)
    changes = dict(zip(views, map(ViewChange.of, before, after), strict=True))
    counts = [pool.counts(part) for part in pool.parts]

    def named(values: Any) -> dict[str, Any]:
        return dict(zip(pool.names, values, strict=True))

    return Mixture(
        method=used,
        weights=named(weights.tolist()),
        weight_intervals=named(intervals),
        peld=peld,
        peld_uniform=peld_uniform,
        mismatch=mismatch_of(after) if used == COVERAGE else None,
        mismatch_uniform=mismatch_of(before) if used == COVERAGE else None,
        views=changes if used == COVERAGE else None,
        encoder=embedded.encoder if embedded else None,
        uncovered=uncovered_bands(counts, pool.real_counts),
        n=n,
        counts=None if n is None else named(apportion(weights, n, pool.sizes, seed).tolist()),
        shortfalls=None if n is None else shortfalls(np.sum(counts, axis=0), n, pool.real_counts),
        pool=pool.without_embeddings(),
    )
