"""How a selection fares in each view: what the pool had too much of, and what it lacked."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from eld_jax.curation.junk import Junk
from eld_jax.curation.pool import Mask
from eld_jax.curation.pool_views import (
    Masses,
    RankedView,
    Views,
    mismatch_of,
    peld_of,
    share_judged,
)
from eld_jax.stats.selection.shortfalls import shortfalls
from eld_jax.table.store import Rows

# The share of real images at each end of a view that count as extreme.
EXTREME = 0.01
# A surplus or a gap is named if it is this share of its set, and this many standard errors.
_NOTABLE, _ERRORS = 0.04, 3


class ViewChange(NamedTuple):
    """The pELD before and after, and the share of the result that is large enough for the view."""

    before: float
    after: float
    judged: float

    @classmethod
    def of(cls, before: Masses, after: Masses) -> "ViewChange":
        return cls(peld_of(before), peld_of(after), share_judged(after))


class Tally(NamedTuple):
    """Of the usable pool."""

    images: int
    picked: int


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
    noise: Tally | None = None
    thumbnails: Tally | None = None
    surpluses: list[Surplus] | None = None
    gaps: list[Gap] | None = None


def assess(
    views: Views, junk: Junk, is_usable: Mask, chosen: Rows
) -> tuple[Assessment, list[Mask]]:
    """With the images of each surplus."""
    before = [each.masses() for each in views.values()]
    after = [each.masses(chosen) for each in views.values()]

    def tally(mask: Mask) -> Tally:
        return Tally(int(np.count_nonzero(mask & is_usable)), int(np.count_nonzero(mask[chosen])))

    found = [*_surpluses(views, before, is_usable & ~junk.mask, chosen)]
    gaps = (gap for each in zip(views, views.values(), after, strict=True) for gap in _gaps(*each))
    assessment = Assessment(
        mismatch_of(before),
        mismatch_of(after),
        dict(zip(views, map(ViewChange.of, before, after), strict=True)),
        tally(junk.noise),
        tally(junk.thumbnails),
        [Surplus(name, is_high, *tally(mask)) for name, is_high, mask in found],
        sorted(gaps, key=lambda each: -each.missing),
    )
    return assessment, [mask for _, _, mask in found]


def _is_notable(count: float, expected: float, total: float) -> bool:
    return count > max(_NOTABLE * total, _ERRORS * np.sqrt(expected))


def _surpluses(
    views: Views, masses: list[Masses], is_open: Mask, chosen: Rows
) -> Iterator[tuple[str, bool, Mask]]:
    """One kind of junk is extreme in several views, so an image counts in the largest alone."""
    total, candidates = int(np.count_nonzero(is_open)), []
    for (name, view), own in zip(views.items(), masses, strict=True):
        width = int(2 * view.m * EXTREME) + 1
        for is_high, first in ((False, 0), (True, 2 * view.m + 1 - width)):
            if own[first : first + width].sum() > _NOTABLE * total:
                candidates.append((name, is_high, (view.own >= first) & (view.own < first + width)))
    while candidates:
        counts = [np.count_nonzero(mask & is_open) for _, _, mask in candidates]
        name, is_high, mask = candidates.pop(np.argmax(counts))
        expected = total * max(EXTREME, 1 / views[name].m)
        if not _is_notable(max(counts) - expected, expected, total):
            return
        if max(counts) > np.count_nonzero((mask := mask & is_open)[chosen]):
            yield name, is_high, mask
        is_open = is_open & ~mask


def _gaps(name: str, view: RankedView, picked: Masses) -> list[Gap]:
    """A view's largest."""
    count = int(picked[:-1].sum())
    found = [
        Gap(name, *each)
        for each in shortfalls(picked[:-1], count, view.real_masses[:-1])
        if _is_notable(each.missing, count * (each.high - each.low) / 100, picked.sum())
    ]
    return [max(found, key=lambda each: each.missing)] if found else []
