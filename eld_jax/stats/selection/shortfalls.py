"""Which bands of the reference's percentiles a pool lacks: what to generate next."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

_BANDS = 20
# A source covers a band if it has this much of the share that real images have there.
_COVERING = 0.2


class Shortfall(NamedTuple):
    """Between two percentiles, the pool is `missing` images short of an even selection."""

    low: int
    high: int
    missing: int


def _band_counts(ranks: Float[np.ndarray, " n"]) -> Int[np.ndarray, " bands"]:
    """Images outside the reference's whole range are in no band."""
    counts = np.bincount((ranks * _BANDS).astype(np.int8), minlength=_BANDS + 1)[:_BANDS]
    counts[0] -= np.count_nonzero(ranks == 0)
    return counts


def _runs(is_in: np.ndarray) -> list[tuple[int, int]]:
    edges = np.flatnonzero(np.diff(is_in, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def _real_shares(reference: Float[np.ndarray, " m"]) -> Float[np.ndarray, " bands"]:
    """A twentieth each, unless the reference is tiny or has ties."""
    _, counts = np.unique(reference, return_counts=True)
    ranks = (counts.cumsum() - counts / 2) / len(reference)
    return _band_counts(np.repeat(ranks, counts)) / len(reference)


def uncovered_bands(
    ranks: Sequence[Float[np.ndarray, " _"]], reference: Float[np.ndarray, " m"]
) -> list[tuple[int, int]]:
    """The percentile ranges that no source covers, from each source's ranks."""
    best = np.max([_band_counts(each) / len(each) for each in ranks], axis=0)
    runs = _runs(best < _COVERING * _real_shares(reference))
    return [(100 * start // _BANDS, 100 * stop // _BANDS) for start, stop in runs]


def shortfalls(
    ranks: Float[np.ndarray, " p"], n: int, reference: Float[np.ndarray, " m"]
) -> list[Shortfall]:
    missing = np.floor(n * _real_shares(reference)) - _band_counts(ranks)
    return [
        Shortfall(100 * start // _BANDS, 100 * stop // _BANDS, int(missing[start:stop].sum()))
        for start, stop in _runs(missing > 0)
    ]
