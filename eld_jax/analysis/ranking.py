"""Is one candidate closer than another, and is a series of them getting closer?"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from eld_jax.errors import InputError
from eld_jax.stats.mismatch import Estimate, Interval, combined, on_shared_views, slope

if TYPE_CHECKING:
    from eld_jax.analysis.comparison import Comparison

# Among more sets than this, each is compared only with the closest.
MOST_PAIRED = 12


@dataclass(frozen=True)
class Contrast:
    """The first set's mismatch less the second's, over the `views` that both have.

    Attributes:
        interval: 95%.
        closer: The name of the set that is closer to the reference. None if the interval holds 0.
    """

    difference: float
    interval: Interval
    closer: str | None
    views: tuple[str, ...]


@dataclass(frozen=True)
class Trend:
    """How the mismatch changes at each step of a series, over the `views` that all have.

    Attributes:
        interval: 95%, for the `slope`.
        direction: `closer` or `further`. None if the interval holds 0.
        best: The name of the set with the least mismatch, and `best_index` its place from 0.
    """

    slope: float
    interval: Interval
    direction: str | None
    best: str
    best_index: int
    views: tuple[str, ...]


def contrast(first: "Comparison", second: "Comparison") -> Contrast:
    """For two results of `compare` or of a `PeldMetric`, against one reference."""
    views, estimates = _estimates([first, second])
    difference = combined(estimates, [1, -1])
    names = (first.name, second.name) if first.name != second.name else ("the first", "the second")
    closer = _by_sign(difference.interval, *names)
    return Contrast(difference.value, difference.interval, closer, views)


def trend(series: Sequence["Comparison"]) -> Trend:
    """For two or more such results, in order."""
    if not isinstance(series, Sequence) or len(series) < 2:
        raise InputError("a trend needs a series of two or more sets")
    views, estimates = _estimates(series)
    fitted, best = slope(estimates), int(np.argmin([each.value for each in estimates]))
    direction = _by_sign(fitted.interval, "closer", "further")
    return Trend(fitted.value, fitted.interval, direction, series[best].name, best, views)


def have_shared_views(rows: Sequence["Comparison"]) -> bool:
    return bool(set.intersection(*(set(row.views) for row in rows)))


def _estimates(rows: Sequence[Any]) -> tuple[tuple[str, ...], list[Estimate]]:
    if not all(hasattr(row, "terms") for row in rows):
        raise InputError("give the results of compare, or of PeldMetric.compute")
    if len({(row.scored.reference.origin, row.n_reference) for row in rows}) > 1:
        raise InputError("these sets were compared with different references or scorers")
    if not have_shared_views(rows):
        raise InputError(
            "these sets have no view in common, as some have images that are too small"
        )
    names, estimates = on_shared_views([row.terms for row in rows])
    return tuple(names), estimates


def _by_sign(interval: Interval, if_negative: str, if_positive: str) -> str | None:
    return if_negative if interval[1] < 0 else if_positive if interval[0] > 0 else None
