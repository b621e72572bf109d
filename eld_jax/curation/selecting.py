"""Choose a training set from a pool: what `eld select` does."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from eld_jax.analysis.reading import Reading
from eld_jax.analysis.sets import by_name
from eld_jax.arguments import checked
from eld_jax.curation import quotas
from eld_jax.curation.pool import Mask, Pool
from eld_jax.errors import InputError
from eld_jax.measures.scorers.choice import ScorerLike
from eld_jax.options import SelectionMethod
from eld_jax.stats.distances.wasserstein import area_to_diagonal
from eld_jax.stats.samples import on_host
from eld_jax.stats.selection.coverage import Shortfall, shortfalls
from eld_jax.stats.selection.limits import within_limits
from eld_jax.stats.selection.methods import BY_RANK, lowest
from eld_jax.stats.selection.picking import pick
from eld_jax.stats.selection.shares import apportion, fill, require_room
from eld_jax.stats.uncertainty.resampling import peld_after_fitting


@dataclass(frozen=True)
class Selection:
    """
    Attributes:
        peld_before: Of the whole pool.
        peld_uniform: Of equal shares of the sources, as far as their sizes and caps allow.
        peld_after_fresh: What to expect against other real images, as many as the reference has.
        duplicates: Exact copies that were left out of the pool. `blanks` are counted apart.
        shortfalls: The percentile bands in which the pool has too few usable images.
        chosen: A mask over the pool's sources, end to end.
    """

    n: int
    method: str
    peld_before: float
    peld_uniform: float
    peld_after: float
    peld_after_fresh: float
    per_source: dict[str, int]
    per_label: dict[str, int] | None
    pool_size: int
    duplicates: int
    blanks: int
    shortfalls: list[Shortfall]
    pool: Pool = field(repr=False, compare=False)
    chosen: Mask = field(repr=False, compare=False)

    def manifest(self) -> pa.Table:
        """`source`, `id`, `energy` and `percentile` for each image, in the pool's order."""
        pool, rows = self.pool, np.flatnonzero(self.chosen)
        located = list(pool.locate(rows))
        parts = (scored.store.look_up(wanted, ["id"])["id"] for scored, wanted, _ in located)
        ids = pa.chunked_array([c for part in parts for c in part.cast(pa.large_string()).chunks])
        order = np.argsort(np.concatenate([places for _, _, places in located]), kind="stable")
        return pa.table(
            {
                "source": pa.array(pool.names).take(pool.source_codes[rows]),
                "id": ids.take(order),
                "energy": pool.energies[rows],
                "percentile": np.float32(pool.doubled_ranks[rows] * 50.0 / len(pool.reference)),
            }
        )


@checked
def select_images(
    pools: Any,
    n: int,
    *,
    method: SelectionMethod = "quantile",
    scorer: ScorerLike = None,
    by: str | None = None,
    cap: quotas.Cap | None = None,
    quota: quotas.Quota | None = None,
    quota_column: str = "label",
    keep_blanks: bool = False,
    features: Sequence[Any] = (),
    reference_features: Any = None,
    resnet: str | None = None,
    **reading: Any,
) -> Selection:
    """Choose `n` images. Exact copies count once, and blank frames not at all.

    Args:
        pools: As `compare`'s candidates. Each is a source, unless `by` splits it into several.
        cap: The most from a source: a count, a share of `n`, or a dict of them by name.
        quota: The same for labels, but exact; or `equal`.
        features: For the `fid` method, an `[n, d]` array or a file of one for each pool. By
            default `resnet` makes them.
        reference_features: The same, or real images. By default, the `reference`.
    """
    how = Reading(**reading)
    guide, seed = None, how.seed
    features = features if isinstance(features, (list, tuple)) else [features]
    if method == "fid":
        from eld_jax.curation.fid_guide import FidGuide  # The other methods need no JAX.

        guide = FidGuide.open(len(by_name(pools)), features, reference_features, resnet, how)
    elif len(features) or reference_features is not None:
        raise InputError("features are used only by the fid method")
    pool = Pool.open(pools, scorer, by, None if quota is None else quota_column, how, n)
    is_blank = np.zeros(len(pool.energies), bool) if keep_blanks else pool.blanks()
    is_repeat = pool.repeats(seed) & ~is_blank
    is_usable = ~is_blank & ~is_repeat
    usable: Any = slice(None) if is_usable.all() else np.flatnonzero(is_usable)
    _require_usable(n, int(is_usable.sum()), int(is_repeat.sum()), int(is_blank.sum()))

    doubled, ranks, m = pool.doubled_ranks[usable], pool.ranks(usable), len(pool.reference)
    cap = quotas.by_names(cap, pool.names, pool.source_numbers(by))
    limits = [sources := quotas.source_limit(cap, pool.source_codes[usable], pool.names, n)]
    labels = None if quota is None else pool.labels(quota_column).take(usable)
    if quota is not None and labels is not None:
        named = quotas.by_names(quota, labels.values, pool.label_numbers(quota_column))
        limits.append(quotas.label_limit(named, labels, n, seed))

    equal = np.ones(len(pool.sources))
    if method in BY_RANK:
        first = BY_RANK[method](doubled, m, n, seed)
    elif method == "top-likelihood":
        first = lowest(pool.energies[usable], n, seed)
    else:
        weights = guide.weights(pool, np.minimum(sources.high / n, 1)) if guide else equal
        first = pick(sources.codes, apportion(weights, n, sources.high, seed), seed)
    picked = within_limits(first, ranks, limits, even=method in BY_RANK, seed=seed)
    chosen = np.zeros(len(pool.energies), bool)
    chosen[usable] = picked

    def counts(names: list[str], codes: np.ndarray) -> dict[str, int]:
        return dict(
            zip(names, np.bincount(codes[picked], minlength=len(names)).tolist(), strict=True)
        )

    after = fresh = _peld(doubled[picked], m)
    if method in BY_RANK:
        fresh = peld_after_fitting(*on_host(pool.energies[chosen], pool.reference), seed)
    # Each image's weight in a mixture of equal shares, without the noise of one draw.
    sizes = np.maximum(np.bincount(sources.codes, minlength=len(equal)), 1)
    each = (fill(equal, n, sources.high) / sizes)[sources.codes] if len(equal) > 1 else None
    return Selection(
        n=n,
        method=method,
        peld_before=_peld(pool.doubled_ranks, m),
        peld_uniform=_peld(doubled, m, each),
        peld_after=after,
        peld_after_fresh=float(fresh),
        per_source=counts(pool.names, sources.codes),
        per_label=None if labels is None else counts(labels.values, labels.codes),
        pool_size=len(pool.energies),
        duplicates=int(is_repeat.sum()),
        blanks=int(is_blank.sum()),
        shortfalls=shortfalls(ranks, n, pool.reference),
        pool=pool,
        chosen=chosen,
    )


def _require_usable(n: int, usable: int, repeats: int, blanks: int) -> None:
    require_room(n, usable + repeats + blanks)
    if n > usable:
        hint = "; --keep-blanks allows those" if blanks else ""
        raise InputError(
            f"cannot pick {n:,} images: the pool has {usable:,}, besides {repeats:,} exact copies "
            f"and {blanks:,} blank frames{hint}"
        )


def _peld(doubled_ranks: np.ndarray, m: int, weights: np.ndarray | None = None) -> float:
    masses = np.bincount(doubled_ranks, weights, 2 * m + 1)
    return float(area_to_diagonal(masses.cumsum()[: 2 * m] / masses.sum()))
