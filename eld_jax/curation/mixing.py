"""How to weigh some sources: what `eld mix` does."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from eld_jax.analysis.reading import Reading
from eld_jax.arguments import checked
from eld_jax.curation.pool import Pool
from eld_jax.measures.scorers.choice import ScorerLike
from eld_jax.stats.selection import mixing
from eld_jax.stats.selection.coverage import Shortfall, shortfalls, uncovered_bands
from eld_jax.stats.selection.shares import apportion, fill


@dataclass(frozen=True)
class Mixture:
    """
    Attributes:
        weight_intervals: 95%, from drawing the sources and the reference again.
        peld_uniform: Of equal weights, as far as the sources' sizes allow.
        uncovered: The ranges of the reference's percentiles that no source covers.
        counts: The weights as whole images. This and `shortfalls` are None without `n`.
    """

    weights: dict[str, float]
    weight_intervals: dict[str, tuple[float, float]]
    peld: float
    peld_uniform: float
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
    scorer: ScorerLike = None,
    by: str | None = None,
    **reading: Any,
) -> Mixture:
    """The weights with the least pELD. With `n`, no source is asked for more than it has."""
    how = Reading(**reading)
    pool, seed = Pool.open(pools, scorer, by, None, how, n), how.seed
    most = mixing.largest_weights(pool.sizes, n)
    shares = mixing.source_shares(pool.by_source(pool.energies), pool.reference)
    weights = np.asarray(mixing.best_weights(shares, most))
    draws = np.array([each.candidate.draws for each in pool.sources])
    low, high = mixing.weight_intervals(shares, draws, most, seed).T
    intervals = zip(
        np.minimum(low, weights).tolist(), np.maximum(high, weights).tolist(), strict=True
    )
    equal = np.ones(len(weights))
    uniform = equal / len(equal) if n is None else fill(equal, n, pool.sizes) / n
    ranks = pool.ranks()

    def named(values: Any) -> dict[str, Any]:
        return dict(zip(pool.names, values, strict=True))

    return Mixture(
        weights=named(weights.tolist()),
        weight_intervals=named(intervals),
        peld=float(mixing.mixture_peld(shares, weights)),
        peld_uniform=float(mixing.mixture_peld(shares, uniform)),
        uncovered=uncovered_bands(pool.by_source(ranks), pool.reference),
        n=n,
        counts=None if n is None else named(apportion(weights, n, pool.sizes, seed).tolist()),
        shortfalls=None if n is None else shortfalls(ranks, n, pool.reference),
        pool=pool,
    )
