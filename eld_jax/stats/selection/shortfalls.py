"""Which bands of the reference's percentiles a pool lacks: what to generate next."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

_BANDS = 20
# A source covers a band if it has this much of the share that real images have there.
_COVERING = 0.2

# How many images have each doubled rank. The reference's are even, unless it is tiny or has ties.
Counts = Int[np.ndarray, " 2*m+1"]


class Shortfall(NamedTuple):
    """Between two percentiles, the pool is `missing` images short of an even selection."""

    low: int
    high: int
    missing: int


def _by_band(counts: Counts) -> np.ndarray:
    """Images outside the reference's whole range are in no band."""
    bands = np.arange(1, len(counts) - 1) * _BANDS // (len(counts) - 1)
    return np.bincount(bands, counts[1:-1], _BANDS)


def _runs(is_in: np.ndarray) -> list[tuple[int, int]]:
    edges = np.flatnonzero(np.diff(is_in, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def uncovered_bands(sources: Sequence[Counts], real: Counts) -> list[tuple[int, int]]:
    """The percentile ranges that no source covers."""
    best = np.max([_by_band(each) / each.sum() for each in sources], axis=0)
    runs = _runs(best < _COVERING * _by_band(real) / real.sum())
    return [(100 * start // _BANDS, 100 * stop // _BANDS) for start, stop in runs]


def shortfalls(pool: Counts, n: int, real: Counts) -> list[Shortfall]:
    missing = n * _by_band(real) // real.sum() - _by_band(pool)
    return [
        Shortfall(100 * start // _BANDS, 100 * stop // _BANDS, int(missing[start:stop].sum()))
        for start, stop in _runs(missing > 0)
    ]
