"""How a selection fares in each view: what the pool had too much of, and what it lacked."""

from typing import NamedTuple

import numpy as np

from eld_jax.curation.pool_views import Masses, RankedView, Views, mismatch_of, peld_of
from eld_jax.stats.selection.shortfalls import shortfalls
from eld_jax.table.store import Rows

# The share of real images at each end of a view that count as extreme.
EXTREME = 0.01
# A surplus or a gap is named if it is this share of its set, and this many standard errors.
_NOTABLE, _ERRORS = 0.04, 3


class ViewChange(NamedTuple):
    """The pELD of the whole pool, and of the selection."""

    before: float
    after: float


class Surplus(NamedTuple):
    """`images` of the usable pool are lower, or higher, than 99% of real ones in a view."""

    view: str
    is_high: bool
    images: int
    picked: int


class Gap(NamedTuple):
    """Between two percentiles of a view, the selection is `missing` images short of even."""

    view: str
    low: int
    high: int
    missing: int


class Assessment(NamedTuple):
    """Surpluses and gaps are listed from the largest."""

    mismatch_before: float | None = None
    mismatch_after: float | None = None
    views: dict[str, ViewChange] | None = None
    surpluses: list[Surplus] | None = None
    gaps: list[Gap] | None = None


def assess(views: Views, left_out: Rows, chosen: Rows) -> Assessment:
    before = [each.masses() for each in views.values()]
    after = [each.masses(chosen) for each in views.values()]
    changes, surpluses, gaps = {}, [], []
    for (name, view), whole, picked in zip(views.items(), before, after, strict=True):
        changes[name] = ViewChange(peld_of(whole), peld_of(picked))
        surpluses += _surpluses(name, view, whole - view.masses(left_out), picked)
        gaps += _gaps(name, view, picked)
    return Assessment(
        mismatch_of(before),
        mismatch_of(after),
        changes,
        sorted(surpluses, key=lambda each: each.picked - each.images),
        sorted(gaps, key=lambda each: -each.missing),
    )


def extremes(view: RankedView, *, is_high: bool) -> range:
    """Their doubled ranks."""
    count = int(2 * view.m * EXTREME) + 1
    return range(2 * view.m + 1 - count, 2 * view.m + 1) if is_high else range(count)


def _is_notable(count: float, expected: float, total: float) -> bool:
    return count > max(_NOTABLE * total, _ERRORS * np.sqrt(expected))


def _surpluses(name: str, view: RankedView, usable: Masses, picked: Masses) -> list[Surplus]:
    found, total = [], usable.sum()
    for is_high in (False, True):
        images, taken = (int(m[extremes(view, is_high=is_high)].sum()) for m in (usable, picked))
        expected = total * max(EXTREME, 1 / view.m)
        if _is_notable(images - expected, expected, total) and images > taken:
            found.append(Surplus(name, is_high, images, taken))
    return found


def _gaps(name: str, view: RankedView, picked: Masses) -> list[Gap]:
    """A view's largest."""
    count = int(picked[:-1].sum())
    found = [
        Gap(name, *each)
        for each in shortfalls(picked[:-1], count, view.real_masses[:-1])
        if _is_notable(each.missing, count * (each.high - each.low) / 100, picked.sum())
    ]
    return [max(found, key=lambda each: each.missing)] if found else []
