"""One verdict over all the views that a set and its reference support."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from eld_jax.analysis.sets import Scored
from eld_jax.analysis.sizes import NEARLY_ALL, Mask, Parts, Sizes, supported_views
from eld_jax.stats.mismatch import Interval, Term, mismatch
from eld_jax.stats.repeats import joined_groups
from eld_jax.stats.summary import ENOUGH, Regime, Shape, Summary, mismatch_regime, shape_of
from eld_jax.stats.uncertainty.joint import Sample, ordered, resample_together, thinned
from eld_jax.stats.uncertainty.resampling import ROUNDING
from eld_jax.table.scored_set import ScoredSet
from eld_jax.table.views import VIEWS, WHOLE, View
from eld_jax.threads import available_cores, in_order

# Views that are about as far over their floors tie, and the earlier one is named.
_TIE = 0.02
# Fewer real images than this do not show how much they vary.
_LEAST_REAL = 5
_ROWS_FOR_THREADS = 100_000


@dataclass(frozen=True)
class ViewResult:
    """One view of a set against the reference, on the images of each that are large enough.

    Attributes:
        peld_floor: Two samples of one distribution stay under the floors of all their views
            together, 19 times in 20.
        shift_sds: The shift in standard deviations of the reference.
    """

    n: int
    n_reference: int
    peld: float
    peld_floor: float
    shift: float
    unit: str
    shift_sds: float
    spread_ratio: float
    band_mass: tuple[float, ...]
    regime: str
    masks: tuple[Mask | None, Mask | None] = field(repr=False, compare=False)

    @property
    def differs(self) -> bool:
        return self.peld > self.peld_floor


class Side(NamedTuple):
    """A set, with the groups that its images are resampled in, if it has any."""

    scored: ScoredSet
    groups: np.ndarray | None
    independent: int

    @classmethod
    def of(cls, scored: ScoredSet, group: str | None) -> "Side":
        if group is None or group not in scored.columns:
            return cls(scored, None, scored.draws)
        groups = scored.columns[group].as_groups()
        if scored.copies and len(scored.copies.repeats):
            assert scored.identities is not None
            groups = joined_groups(groups, scored.identities)
        return cls(scored, groups, min(scored.draws, len(np.unique(groups))))


class Verdict(NamedTuple):
    regime: str
    views: dict[str, ViewResult]
    worst_view: str | None = None
    mismatch: float | None = None
    mismatch_interval: Interval | None = None
    terms: Mapping[str, Term] = {}


class _Seen(NamedTuple):
    """A view's values on the two sides: with NaN for images that take no part, and sorted."""

    values: tuple[np.ndarray, np.ndarray]
    ordered: tuple[np.ndarray, np.ndarray]
    counts: tuple[int, int]
    shape: Shape


def read_ahead(scored: Scored) -> None:
    """Counting the copies of a large set takes about as long as reading its other columns."""
    own = scored.candidate
    usual = [k for k in own.views if k in scored.reference.views and not VIEWS[k].replaces]
    if len(own) > _ROWS_FOR_THREADS:
        jobs = (
            lambda: own.copies,
            lambda: own.view_values(usual),
            lambda: (own.reach, own.blanks, own.bordered),
        )
        list(in_order(jobs, len(jobs)))


def judge(scored: Scored, own: Side, real: Side, alone: Summary, seed: int) -> Verdict:
    """`alone` is the summary of the whole image, which is the verdict if that is the only view."""
    sizes = (Sizes.of(each.scored.reach, each.independent) for each in (own, real))
    parts = supported_views(own.scored.views, real.scored, *sizes)
    x, y = (each.scored.view_values([*parts]) for each in (own, real))
    jobs = (partial(_see, x[name], y[name], parts[name]) for name in parts)
    threads = available_cores() if len(own.scored) > _ROWS_FOR_THREADS else 1
    seen = {name: each for name, each in zip(parts, in_order(jobs, threads), strict=True) if each}
    if not seen:
        return Verdict(Regime.TOO_SMALL.label, {})

    samples = [
        Sample(
            [each.values[index] for each in seen.values()],
            [each.ordered[index] for each in seen.values()],
            [each.counts[index] for each in seen.values()],
            side.scored.draws,
            side.scored.energies,
            side.groups,
        )
        for index, side in enumerate((own, real))
    ]
    floors, changes = resample_together(samples[0], samples[1], seed)
    is_alone = [*seen] == [WHOLE] and real.groups is None
    is_alone = is_alone and parts[WHOLE].candidate is None and parts[WHOLE].reference is None
    views, terms = {}, {}
    for (name, each), floor, change in zip(seen.items(), floors.tolist(), changes, strict=True):
        shares = each.counts[0] / len(own.scored), each.counts[1] / len(real.scored)
        is_enough = min(shares[0] * own.independent, shares[1] * real.independent) >= ENOUGH - 1e-9
        floor = parts[name].raised(floor)
        if is_alone:
            floor = float(alone.peld_floor)
        elif real.independent < _LEAST_REAL:
            floor = max(floor, 0.5 + ROUNDING)
        views[name] = _result(VIEWS[name], each, parts[name], floor, scored, is_enough)
        terms[name] = Term(views[name].peld, shares[0], change, own.independent)

    worst = _worst(views)
    regime = views[worst].regime if views[worst].differs else _if_none_differs(views, own, real)
    estimate = mismatch([*terms.values()])._replace(
        margin=0.5 / min(own.independent, real.independent)
    )
    low, high = alone.peld_interval.tolist() if is_alone else estimate.interval
    interval = max(0.0, low) if views[worst].differs else 0.0, min(0.5, high)
    return Verdict(regime, views, worst, estimate.value, interval, terms)


def _see(x: np.ndarray, y: np.ndarray, parts: Parts) -> _Seen | None:
    dtype = np.result_type(x, y, np.float32)
    x, y = (
        (values if mask is None else np.where(mask, values, np.nan)).astype(dtype, copy=False)
        for values, mask in ((x, parts.candidate), (y, parts.reference))
    )
    own, real = ordered(x), ordered(y)
    if not (len(own) and len(real)):
        return None
    return _Seen((x, y), (thinned(own), thinned(real)), (len(own), len(real)), shape_of(own, real))


def _result(
    view: View, seen: _Seen, parts: Parts, floor: float, scored: Scored, is_enough: bool
) -> ViewResult:
    shape = seen.shape
    regime = Regime(int(mismatch_regime(shape.shift_sds, shape.spread_ratio)))
    if shape.peld <= floor:
        regime = Regime.MATCHED if is_enough else Regime.TOO_FEW
    elif regime in (Regime.TOO_SMOOTH, Regime.TOO_NOISY) and not view.is_roughness:
        regime = Regime.BROAD_SHIFTED
    factor, unit = (scored.factor, scored.unit) if view.name == WHOLE else (1, view.unit)
    return ViewResult(
        n=seen.counts[0],
        n_reference=seen.counts[1],
        peld=float(shape.peld),
        peld_floor=floor,
        shift=float(shape.shift) * factor,
        unit=unit,
        shift_sds=float(shape.shift_sds),
        spread_ratio=float(shape.spread_ratio),
        band_mass=tuple(shape.band_mass.tolist()),
        regime=regime.label,
        masks=parts[:2],
    )


def _worst(views: dict[str, ViewResult]) -> str:
    """The furthest over its floor."""
    excess = {name: each.peld - each.peld_floor for name, each in views.items()}
    most = max(excess.values())
    least = max(most - _TIE, most / 2) if most > 0 else most
    return next(name for name, each in excess.items() if each >= least)


def unjudged(views: Mapping[str, ViewResult], own: Side, real: Side) -> tuple[float, float]:
    """The share of each side that is too small for every view."""
    most = np.max([(each.n, each.n_reference) for each in views.values()], axis=0).tolist()
    return 1 - most[0] / len(own.scored), 1 - most[1] / len(real.scored)


def _if_none_differs(views: dict[str, ViewResult], own: Side, real: Side) -> str:
    unseen, unseen_real = unjudged(views, own, real)
    if unseen > min(0.5, unseen_real + 1 - NEARLY_ALL):
        return Regime.TOO_SMALL.label
    is_matched = any(each.regime == Regime.MATCHED.label for each in views.values())
    return (Regime.MATCHED if is_matched else Regime.TOO_FEW).label
