"""A pool's ranks in each view that it and its reference support."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from jaxtyping import Float, Integer, UInt8

from eld_jax.analysis.sizes import Parts, Sizes, supported_views
from eld_jax.curation.pool import Pool, end_to_end
from eld_jax.stats.distances.wasserstein import doubled_ranks, peld_of_masses
from eld_jax.stats.selection.spaces import ViewSpace, level_of_rank
from eld_jax.table.store import Rows
from eld_jax.table.views import STORED, WHOLE
from eld_jax.threads import available_cores, in_order

# How much of a set has each doubled rank, and last how much of it lacks the view.
Masses = Float[np.ndarray, "*sets 2*m+2"]


@dataclass(frozen=True)
class RankedView:
    """Doubled ranks among the `m` real images that have the view, or `2m + 1` without it."""

    own: Integer[np.ndarray, " p"]
    real: Integer[np.ndarray, " all"]
    m: int

    def masses(self, rows: Rows | slice = slice(None), weights: np.ndarray | None = None) -> Masses:
        return np.bincount(self.own[rows], weights, 2 * self.m + 2)

    @property
    def real_masses(self) -> Masses:
        return np.bincount(self.real, minlength=2 * self.m + 2)

    @cached_property
    def levels(self) -> tuple[UInt8[np.ndarray, " p"], UInt8[np.ndarray, " all"]]:
        """Of the pool, and of the reference."""
        table = level_of_rank(self.m)
        return table[self.own], table[self.real]


Views = dict[str, RankedView]


def shared_views(pool: Pool) -> list[str]:
    """Besides the whole image."""
    sets = [pool.sources[0].reference, *(each.candidate for each in pool.sources)]
    return [name for name in STORED if all(name in each.views for each in sets)]


def ranked_views(pool: Pool, held: list[str]) -> Views:
    """If the sizes allow no view, the whole image is taken as it is."""
    sets, real = [each.candidate for each in pool.sources], pool.sources[0].reference
    reaches = [each.reach for each in sets if each.reach is not None]
    sizes = Sizes.of(end_to_end(reaches) if len(reaches) == len(sets) else None, len(pool))
    supported = held and supported_views(held, real, sizes, Sizes.of(real.reach, len(real)))
    parts = supported or {WHOLE: Parts()}
    stored = [name for name in parts if name != WHOLE]
    values, real_values = [each.view_values(stored) for each in sets], real.view_values([*parts])

    def rank(name: str) -> RankedView | None:
        own = pool.energies if name == WHOLE else end_to_end([each[name] for each in values])
        return _ranked(own, real_values[name], parts[name])

    ranked = in_order((partial(rank, name) for name in parts), available_cores())
    return {name: each for name, each in zip(parts, ranked, strict=True) if each}


def _ranked(own: np.ndarray, real: np.ndarray, parts: Parts) -> RankedView | None:
    dtype = np.result_type(own, real, np.float32)
    sides = [each.astype(dtype, copy=False) for each in (own, real)]
    are_absent = [
        np.isnan(values) if mask is None else np.isnan(values) | ~mask
        for values, mask in zip(sides, parts[:2], strict=True)
    ]
    if any(each.all() for each in are_absent):
        return None
    m = len(ordered := np.sort(sides[1][~are_absent[1]]))

    def ranks(values: np.ndarray, is_absent: np.ndarray) -> np.ndarray:
        known = np.where(is_absent, 0, values) if is_absent.any() else values
        doubled = doubled_ranks(known, ordered).astype(np.min_scalar_type(2 * m + 1))
        doubled[is_absent] = 2 * m + 1
        return doubled

    return RankedView(ranks(sides[0], are_absent[0]), ranks(sides[1], are_absent[1]), m)


def view_space(views: Views) -> ViewSpace:
    return ViewSpace.of(*zip(*(each.levels for each in views.values()), strict=True))


def share_judged(masses: Masses) -> float:
    return float(1 - masses[-1] / masses.sum())


def peld_of(masses: Masses) -> float:
    """NaN if no image has the view."""
    return peld_of_masses(masses[:-1]) if masses[:-1].any() else np.nan


def mismatch_of(by_view: list[Masses]) -> float:
    """As `compare` gives it: each view weighs as much as the share of the set that has it."""
    shares = np.array([*map(share_judged, by_view)])
    squares = np.nan_to_num([peld_of(each) ** 2 for each in by_view])
    return float(np.sqrt(shares @ squares / shares.sum())) if shares.any() else np.nan
