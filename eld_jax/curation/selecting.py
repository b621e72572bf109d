"""Choose a training set from a pool: what `eld select` does."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Unpack, get_args

import jax
import numpy as np
import pyarrow as pa

from eld_jax.curation import quotas
from eld_jax.curation.fid_guide import FidGuide
from eld_jax.curation.pool import Mask, Pool
from eld_jax.errors import InputError
from eld_jax.options import SelectionMethod
from eld_jax.scoring.scores import ScorerLike
from eld_jax.scoring.sets import Reading, by_name
from eld_jax.stats.coverage import Shortfall, shortfalls
from eld_jax.stats.distances import area_to_diagonal, peld
from eld_jax.stats.limits import Limit, within_limits
from eld_jax.stats.selection import from_each, select
from eld_jax.stats.shares import apportion, fill, require_room
from eld_jax.stats.uncertainty import peld_after_fitting

_FIT_THE_REFERENCE = ("quantile", "histogram")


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
        ids = pa.chunked_array(
            [
                chunk.cast(pa.large_string())
                for catalogue, wanted, _ in pool.locate(rows)
                for chunk in catalogue.look_up(wanted, ["id"])["id"].chunks
            ]
        )
        order = np.argsort(np.concatenate([places for _, _, places in pool.locate(rows)]))
        return pa.table(
            {
                "source": pa.array(pool.names).take(pool.source_codes[rows]),
                "id": ids.take(order),
                "energy": pool.energies[rows],
                "percentile": 100 * pool.ranks[rows],
            }
        )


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
    seed: int = 0,
    **reading: Unpack[Reading],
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
    if method not in get_args(SelectionMethod):
        raise InputError(f"method must be one of {get_args(SelectionMethod)}, not {method!r}")
    guide = None
    if method == "fid":
        guide = FidGuide.open(len(by_name(pools)), features, reference_features, resnet, reading)
    elif len(features) or reference_features is not None:
        raise InputError("features are used only by the fid method")
    pool = Pool.open(pools, scorer, by, None if quota is None else quota_column, seed, reading, n)
    is_blank = np.zeros(len(pool.energies), bool) if keep_blanks else pool.blanks()
    is_repeat = pool.repeats(seed) & ~is_blank
    usable = np.flatnonzero(~is_blank & ~is_repeat).astype(np.int32)
    _require_usable(n, len(usable), int(is_repeat.sum()), int(is_blank.sum()))

    energies, reference, ranks = pool.energies[usable], pool.reference, pool.ranks[usable]
    limits = [quotas.source_limit(cap, pool.source_codes[usable], pool.names, n)]
    labels = None if quota is None else pool.labels(quota_column).take(usable)
    if quota is not None and labels is not None:
        limits.append(quotas.label_limit(quota, labels, n, seed))

    equal = np.ones(len(pool.sources))
    if guide:
        weights = guide.weights(pool, np.minimum(limits[0].high / n, 1), seed)
        first = _by_weight(weights, limits[0], n, seed)
    elif method == "uniform":
        first = _by_weight(equal, limits[0], n, seed)
    else:
        first = np.asarray(select(energies, n, reference=reference, method=method, seed=seed))  # type: ignore[arg-type]
    is_fitted = method in _FIT_THE_REFERENCE
    picked = within_limits(_mask(first, len(usable)), ranks, limits, even=is_fitted, seed=seed)

    def counts(names: list[str], codes: np.ndarray) -> dict[str, int]:
        return dict(
            zip(names, np.bincount(codes[picked], minlength=len(names)).tolist(), strict=True)
        )

    after = float(peld(energies[picked], reference=reference))
    fresh = (
        peld_after_fitting(energies[picked], reference=reference, seed=seed) if is_fitted else after
    )
    return Selection(
        n=n,
        method=method,
        peld_before=float(peld(pool.energies, reference=reference)),
        peld_uniform=_mixture_peld(
            ranks, limits[0].codes, fill(equal, n, limits[0].high), len(reference)
        ),
        peld_after=after,
        peld_after_fresh=float(fresh),
        per_source=counts(pool.names, limits[0].codes),
        per_label=None if labels is None else counts(labels.values, labels.codes),
        pool_size=len(pool.energies),
        duplicates=int(is_repeat.sum()),
        blanks=int(is_blank.sum()),
        shortfalls=shortfalls(ranks, n, reference),
        pool=pool,
        chosen=_mask(usable[picked], len(pool.energies)),
    )


def _require_usable(n: int, usable: int, repeats: int, blanks: int) -> None:
    require_room(n, usable + repeats + blanks)
    if n > usable:
        hint = "; --keep-blanks allows those" if blanks else ""
        raise InputError(
            f"cannot pick {n:,} images: the pool has {usable:,}, besides {repeats:,} exact copies "
            f"and {blanks:,} blank frames{hint}"
        )


def _by_weight(weights: np.ndarray, sources: Limit, n: int, seed: int) -> np.ndarray:
    counts = apportion(weights, n, sources.high, seed)
    return np.asarray(from_each(sources.codes, counts, jax.random.key(seed), n))


def _mixture_peld(ranks: np.ndarray, codes: np.ndarray, amounts: np.ndarray, m: int) -> float:
    """Of the sources mixed in these amounts, without the noise of one draw."""
    each = amounts / np.maximum(np.bincount(codes, minlength=len(amounts)), 1)
    masses = np.bincount(np.rint(ranks * (2 * m)).astype(np.int32), each[codes], 2 * m + 1)
    return float(area_to_diagonal(jax.numpy.asarray(masses.cumsum()[: 2 * m] / masses.sum())))


def _mask(rows: np.ndarray, size: int) -> Mask:
    mask = np.zeros(size, bool)
    mask[rows] = True
    return mask
