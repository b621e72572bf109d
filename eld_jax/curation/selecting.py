"""Choose a training set from a pool: what `eld select` does."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from eld_jax.analysis.reading import Reading
from eld_jax.analysis.sets import by_name
from eld_jax.arguments import checked
from eld_jax.curation import quotas
from eld_jax.curation.assessment import Assessment, Gap, Surplus, Tally, ViewChange, assess
from eld_jax.curation.junk import Junk
from eld_jax.curation.opening import COVERAGE, Opening
from eld_jax.curation.pool import Mask, Pool
from eld_jax.curation.pool_views import ranked_views, view_space
from eld_jax.curation.screening import SHOWN, Image, Reason, Screened, screen
from eld_jax.errors import InputError
from eld_jax.measures.scorers.choice import ScorerLike
from eld_jax.notices import keeping_notices
from eld_jax.options import SelectionMethod
from eld_jax.stats.distances.wasserstein import peld_of_masses
from eld_jax.stats.samples import on_host
from eld_jax.stats.selection.covering import covering_within
from eld_jax.stats.selection.limits import Limit, within_limits
from eld_jax.stats.selection.methods import BY_RANK, lowest
from eld_jax.stats.selection.picking import pick
from eld_jax.stats.selection.shares import apportion, fill
from eld_jax.stats.selection.shortfalls import Shortfall, shortfalls
from eld_jax.stats.selection.spaces import Avoided, Space
from eld_jax.stats.uncertainty.resampling import peld_after_fitting
from eld_jax.table.store import Rows

if TYPE_CHECKING:
    from eld_jax.curation.fid_guide import FidGuide
    from eld_jax.curation.pool_content import PoolContent


@dataclass(frozen=True)
class Selection:
    """
    Attributes:
        peld_before: Of the whole pool.
        peld_uniform: Of equal shares of the sources, as far as their sizes and caps allow.
        peld_after_fresh: What to expect against other real images, as many as the reference has.
        mismatch_before: Over all the views. It, and those up to `gaps`, are for coverage alone.
        duplicates: Exact copies that were left out of the pool. No image counts under two of
            these, `near_duplicates`, `blanks` and `excluded`.
        shortfalls: The percentile bands in which the pool has too few usable images.
        chosen: A mask over the pool's sources, end to end.
        uncovered: With content, the real images that the selection covers least.
    """

    n: int
    method: str
    peld_before: float
    peld_uniform: float
    peld_after: float
    peld_after_fresh: float
    mismatch_before: float | None
    mismatch_after: float | None
    views: dict[str, ViewChange] | None
    noise: Tally | None
    thumbnails: Tally | None
    surpluses: list[Surplus] | None
    gaps: list[Gap] | None
    encoder: str | None
    per_source: dict[str, int]
    per_label: dict[str, int] | None
    pool_size: int
    duplicates: int
    near_duplicates: int
    blanks: int
    excluded: int
    shortfalls: list[Shortfall]
    pool: Pool = field(repr=False, compare=False)
    chosen: Mask = field(repr=False, compare=False)
    screened: Screened = field(repr=False, compare=False)
    uncovered: list[Image] = field(repr=False, compare=False)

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
    method: SelectionMethod | None = None,
    scorer: ScorerLike = None,
    content: bool = False,
    encoder: str | None = None,
    by: str | None = None,
    cap: quotas.Cap | None = None,
    quota: quotas.Quota | None = None,
    quota_column: str = "label",
    exclude: Any = None,
    keep_copies: bool = False,
    keep_blanks: bool = False,
    features: Sequence[Any] = (),
    reference_features: Any = None,
    resnet: str | None = None,
    **reading: Any,
) -> Selection:
    """Choose `n` images. Only the best of some copies may be chosen, and no blank frame.

    Args:
        pools: As `compare`'s candidates. Each is a source, unless `by` splits it into several.
        method: By default `coverage` if there are views, and otherwise `quantile`.
        content: Match what the images show too, as `encoder` sees it.
        cap: The most from a source: a count, a share of `n`, or a dict of them by name.
        quota: The same for labels, but exact; or `equal`.
        exclude: Test sets, given as the pools are. Their copies are left out.
        keep_copies: Allow near copies, such as a video's frames. Exact ones still count once.
        features: For the `fid` method, an `[n, d]` array or a file of one for each pool. By
            default `resnet` makes them.
        reference_features: The same, or real images. By default, the `reference`.
    """
    how, n = Reading(**reading), int(n)
    guide, exclusion, seed = None, None, how.seed
    features = features if isinstance(features, (list, tuple)) else [features]
    if method == "fid":
        from eld_jax.curation.fid_guide import FidGuide  # The other methods need no JAX.

        guide = FidGuide.open(len(by_name(pools)), features, reference_features, resnet, how)
    elif len(features) or reference_features is not None:
        raise InputError("features are used only by the fid method")
    with keeping_notices() as notices:
        columns = by, None if quota is None else quota_column
        opening = Opening(pools, scorer, columns, how, method, content, encoder)
        if exclude is not None and by_name(exclude):
            from eld_jax.curation.exclusion import Exclusion

            exclusion = Exclusion(exclude, opening.sets, how)
        pool = Pool.of(opening.sets, by, n, notices)
        (used, held), embedded = opening.method_and_views(pool), opening.content(pool)
        excluded = exclusion.of(pool, embedded) if exclusion else None
        screened = screen(pool, excluded, seed, keep_blanks=keep_blanks, keep_copies=keep_copies)
    screened.require(n)
    usable = np.flatnonzero(screened.is_usable).astype(np.int32)

    cap = quotas.by_names(cap, pool.names, pool.source_numbers(by))
    limits = [sources := quotas.source_limit(cap, pool.source_codes[usable], pool.names, n)]
    labels = None if quota is None else pool.labels(quota_column).take(usable)
    if quota is not None and labels is not None:
        named = quotas.by_names(quota, labels.values, pool.label_numbers(quota_column))
        limits.append(quotas.label_limit(named, labels, n, seed))
    if used == COVERAGE:
        picked, assessment, uncovered = _by_coverage(
            pool, held, embedded, screened, usable, limits, n, seed
        )
    else:
        picked = _by_energy(used, pool, guide, usable, limits, n, seed)
        assessment, uncovered = Assessment(), []
    chosen = np.zeros(len(pool), bool)
    chosen[rows := usable[picked]] = True

    def counts(names: list[str], codes: np.ndarray) -> dict[str, int]:
        return dict(
            zip(names, np.bincount(codes[picked], minlength=len(names)).tolist(), strict=True)
        )

    after = fresh = peld_of_masses(pool.counts(rows))
    if used == COVERAGE or used in BY_RANK:
        fresh = peld_after_fitting(*on_host(pool.energies[rows], pool.reference), seed)
    available = pool.counts(usable)
    return Selection(
        n=n,
        method=used,
        peld_before=peld_of_masses(pool.counts()),
        peld_uniform=peld_of_masses(
            _of_equal_shares(pool, usable, sources, n) if len(pool.sources) > 1 else available
        ),
        peld_after=after,
        peld_after_fresh=float(fresh),
        **assessment._asdict(),
        encoder=embedded.encoder if embedded else None,
        per_source=counts(pool.names, sources.codes),
        per_label=None if labels is None else counts(labels.values, labels.codes),
        pool_size=len(pool),
        duplicates=screened.count(Reason.EXACT),
        near_duplicates=screened.count(Reason.NEAR),
        blanks=screened.count(Reason.BLANK),
        excluded=screened.count(Reason.EXCLUDED),
        shortfalls=shortfalls(available, n, pool.real_counts),
        pool=pool.without_embeddings(),
        chosen=chosen,
        screened=screened,
        uncovered=uncovered,
    )


def _by_coverage(
    pool: Pool,
    held: list[str],
    content: "PoolContent | None",
    screened: Screened,
    usable: np.ndarray,
    limits: list[Limit],
    n: int,
    seed: int,
) -> tuple[Mask, Assessment, list[Image]]:
    views = ranked_views(pool, held)
    of_content = [content.space(usable)] if content else []
    spaces: list[Space] = [view_space(views), Avoided((junk := Junk.of(views)).mask), *of_content]
    picked = covering_within(limits, spaces, usable, n, seed)
    uncovered = content.least_covered(of_content[0], usable[picked], SHOWN) if content else []
    return picked, assess(views, junk, screened.is_usable, usable[picked])[0], uncovered


def _by_energy(
    method: str,
    pool: Pool,
    guide: "FidGuide | None",
    usable: Rows,
    limits: list[Limit],
    n: int,
    seed: int,
) -> Mask:
    sources = limits[0]
    if method in BY_RANK:
        first = BY_RANK[method](pool.doubled_ranks[usable], len(pool.reference), n, seed)
    elif method == "top-likelihood":
        first = lowest(pool.energies[usable], n, seed)
    else:
        most = np.minimum(sources.high / n, 1)
        weights = guide.weights(pool, most) if guide else np.ones(len(most))
        first = pick(sources.codes, apportion(weights, n, sources.high, seed), seed)
    return within_limits(first, pool.ranks(usable), limits, even=method in BY_RANK, seed=seed)


def _of_equal_shares(pool: Pool, usable: Rows, sources: Limit, n: int) -> np.ndarray:
    """Each rank's mass in a mixture of equal shares, without the noise of one draw."""
    sizes = np.maximum(np.bincount(sources.codes, minlength=len(sources.high)), 1)
    return pool.counts(usable, (fill(np.ones(len(sizes)), n, sources.high) / sizes)[sources.codes])
