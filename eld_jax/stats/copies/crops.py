"""Whether one thumbnail is a crop of another: find the window that fits best, and check its edges.

Features cannot decide this, as two faces or two digits are nearer to each other than a crop is.
"""

from functools import cache, partial
from itertools import product

import numpy as np
from jaxtyping import Bool, Float, Float32, UInt8

from eld_jax.stats.copies.signatures import SIDE, edges_of, evidence, slopes
from eld_jax.threads import available_cores, in_order

Planes = Float32[np.ndarray, "n 64 64"]
# The start and the stop of each, as shares of the side.
Spans = Float[np.ndarray, "n k 2"]

_STEP, _MOST_STEPS_CUT = 0.045, 8
_COARSE_WAVES, _FINE_WAVES, _REFINEMENTS = 7, 12, 4
_MOVES = np.array(list(product((0, -1, 1), repeat=2)))
# A first fit that is worse than this is not refined.
_LEAST_CORRELATION = 0.6
# The best of many windows needs more evidence than a whole picture, unless it fits very closely.
_ENOUGH_EVIDENCE, _EVIDENCE_IF_CLOSE, _CLOSE_CORRELATION = 100, 70, 0.95
_MOST_CONFLICTS = 2
_PAIRS_AT_ONCE = 16
_WHOLE = np.array([[[0.0, 1.0]]])


def are_crops(
    first: UInt8[np.ndarray, "n 64 64"], second: UInt8[np.ndarray, "m 64 64"], pairs: np.ndarray
) -> Bool[np.ndarray, " k"]:
    """For `[2, k]` rows of the two. Either may be the crop, and it may be mirrored."""

    def check(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        x, y = np.float32(first[a]), np.float32(second[b])
        return _holds(np.concatenate([x, y]), np.concatenate([y, x])).reshape(2, -1).sum(axis=0) > 0

    starts = range(0, pairs.shape[1], _PAIRS_AT_ONCE)
    jobs = (partial(check, *pairs[:, start : start + _PAIRS_AT_ONCE]) for start in starts)
    return np.concatenate([np.empty(0, bool), *in_order(jobs, available_cores())])


def _holds(wholes: Planes, parts: Planes) -> Bool[np.ndarray, " n"]:
    spans, filters = _first_spans()
    both = np.stack([parts, parts[:, :, ::-1]], axis=1)
    fit, is_mirrored, *places = _best(wholes, filters, filters, _waves(both, _COARSE_WAVES))
    if not (found := fit >= _LEAST_CORRELATION).any():
        return found
    wholes, parts = wholes[found], both[found, is_mirrored[found]]
    windows, wanted = [spans[each[found]] for each in places], _waves(parts[:, None], _FINE_WAVES)
    for halvings in range(1, _REFINEMENTS + 1):
        tried = [(w[:, None] + _MOVES[None] * _STEP / 2**halvings).clip(0, 1) for w in windows]
        down, across = (_cosines(each, _FINE_WAVES) for each in tried)
        places = _best(wholes, down, across, wanted)[2:]
        windows = [each[np.arange(len(each)), at] for each, at in zip(tried, places, strict=True)]
    down, across, whole = (slopes(*each.T) for each in (*windows, _WHOLE[0]))
    inside, own = down @ wholes @ across.mT, whole @ parts @ whole.mT
    sizes = np.linalg.norm(inside, axis=(1, 2)) * np.linalg.norm(own, axis=(1, 2))
    is_close = (inside * own).sum(axis=(1, 2)) > _CLOSE_CORRELATION * sizes
    needed = np.where(is_close, _EVIDENCE_IF_CLOSE, _ENOUGH_EVIDENCE)
    found[found] = evidence(edges_of(inside), edges_of(own), _MOST_CONFLICTS) >= needed
    return found


@cache
def _first_spans() -> tuple[np.ndarray, np.ndarray]:
    cuts = [each for each in np.ndindex(*[_MOST_STEPS_CUT + 1] * 2) if sum(each) <= _MOST_STEPS_CUT]
    spans = np.abs(_WHOLE[0] - _STEP * np.array(cuts))
    return spans, _cosines(spans[None], _COARSE_WAVES)


def _cosines(spans: Spans, count: int) -> Float32[np.ndarray, "n k count 64"]:
    """Each pixel's share in the first waves of a span. Higher waves are weaker, so count more."""
    start, stop = np.moveaxis(spans.astype(np.float32), -1, 0)[..., None, None]
    along = ((np.arange(SIDE + 1, dtype=np.float32) / SIDE - start) / (stop - start)).clip(0, 1)
    waves = np.arange(1, count + 1, dtype=np.float32)[:, None]
    return np.diff(np.sin(np.pi * waves * along)) / waves**0.3


def _waves(parts: Float32[np.ndarray, "n m 64 64"], count: int) -> Float32[np.ndarray, "n m c c"]:
    filters = _cosines(_WHOLE, count)
    waves = filters @ parts @ filters.mT
    return waves / (np.linalg.norm(waves, axis=(2, 3), keepdims=True) + 1e-6)


def _best(wholes: Planes, down: np.ndarray, across: np.ndarray, wanted: np.ndarray) -> list:
    """The highest correlation of any window with any of `wanted`: which, and its two spans."""
    count, (spans, waves) = len(wholes), down.shape[1:3]
    rows = (down.reshape(len(down), -1, SIDE) @ wholes).reshape(count, spans, waves, SIDE)
    columns = across.swapaxes(1, 2).reshape(len(across), -1, SIDE)
    windows = (rows.reshape(count, -1, SIDE) @ columns.mT).reshape(count, spans, -1, spans)
    sizes = np.sqrt(np.einsum("ndwa,ndwa->nda", windows, windows)) + 1e-6
    fits = (wanted.reshape(count, 1, -1, waves**2) @ windows).swapaxes(1, 2) / sizes[:, None]
    flat = fits.reshape(count, -1)
    return [flat.max(axis=1), *np.unravel_index(flat.argmax(axis=1), fits.shape[1:])]
