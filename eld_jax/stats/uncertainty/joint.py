"""The sampling noise of several views together. The same images give them all, so it is correlated.

Each draw gives every image, or every group, one random weight. That moves the CDFs of all the views
as a fresh sample would. It runs on the host.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import xxhash
from jaxtyping import Float, Int

from eld_jax.stats.uncertainty.curve import Curves, areas, matched_curve, observed_curve, perturbed
from eld_jax.stats.uncertainty.noise import DRAWS, UNITS, Noise, pooled_units
from eld_jax.stats.uncertainty.resampling import FEW_GROUPS, ROUNDING

# The knots of a matched curve then lie on the cells' edges, where the noise is exact.
_KNOTS, _CELLS = 32, 64
_LEAST_PER_VIEW, _MOST_RANKED = 128, 2**16
BOOTSTRAP_DRAWS = 1000

Strays = Float[np.ndarray, "views draws cells+1"]
PerView = Float[np.ndarray, " views"]


class Sample(NamedTuple):
    """
    Attributes:
        values: For each view. NaN where an image takes no part in it.
        ordered: Those that are not NaN, sorted and perhaps `thinned`.
        counts: How many are not NaN.
        draws: How many independent images the whole sample is worth, but for its groups.
        order: A value for each image that does not depend on its row, such as its energy.
    """

    values: Sequence[Float[np.ndarray, " n"]]
    ordered: Sequence[Float[np.ndarray, " k"]]
    counts: Sequence[int]
    draws: int
    order: Float[np.ndarray, " n"]
    groups: Int[np.ndarray, " n"] | None = None

    @property
    def view_draws(self) -> PerView:
        shares = np.array(self.counts) / len(self.order)
        return np.maximum(self.draws * shares, 1)


class JointUncertainty(NamedTuple):
    """
    Attributes:
        floors: Two samples of one distribution stay under all of them, 19 times in 20.
        changes: How far each view's pELD moves in each draw. Candidates that have one reference
            and seed share its noise, draw for draw, and their own is independent.
    """

    floors: PerView
    changes: Float[np.ndarray, "views draws"]


def ordered(values: Float[np.ndarray, " n"]) -> Float[np.ndarray, " k"]:
    values = np.sort(values)
    return values[: values.searchsorted(np.float32(np.nan))]


def thinned(values: Float[np.ndarray, " n"]) -> Float[np.ndarray, " k"]:
    """Enough of some sorted values to give their quantiles."""
    step = -(-len(values) // _MOST_RANKED)
    return values[step // 2 :: step].copy()


def resample_together(candidate: Sample, reference: Sample, seed: int) -> JointUncertainty:
    unit = _of_one_image(reference, seed)
    real = _scaled(unit, reference)
    # If the two are alike, the reference shows the candidate's correlations, however few it has.
    alike = _scaled(np.roll(unit, DRAWS // 2, axis=1), candidate)
    matched = [matched_curve(each, _KNOTS) for each in reference.ordered]
    floors = _floors(matched, real, alike)
    if reference.groups is not None:
        real = _of_groups(reference, seed, side=0)
    own = alike
    if candidate.groups is not None:
        own = _of_groups(candidate, seed, side=1)
    elif candidate.draws >= _KNOTS:
        own = _scaled(_of_one_image(candidate, seed, side=1), candidate)
    if candidate.groups is not None or reference.groups is not None:
        floors = np.maximum(
            floors, _floors(matched, real, alike if candidate.groups is None else own)
        )

    lot = xxhash.xxh3_64_intdigest(candidate.ordered[0].tobytes())
    shuffled = np.random.default_rng(lot).permutation(own.shape[1])[:BOOTSTRAP_DRAWS]
    changes = []
    for x, y, *noise in zip(
        candidate.ordered,
        reference.ordered,
        real[:, :BOOTSTRAP_DRAWS],
        own[:, shuffled],
        strict=True,
    ):
        observed = observed_curve(x, y, _KNOTS)
        changes.append(areas(perturbed(observed, Noise(*noise))) - areas(observed))
    return JointUncertainty(np.minimum(floors, 0.5) + ROUNDING, np.array(changes))


def _floors(matched: list[Curves], reference: Strays, candidate: Strays) -> PerView:
    noises = map(Noise, reference, candidate)
    drawn = np.array([areas(perturbed(*each)) for each in zip(matched, noises, strict=True)])
    middle, high = np.quantile(drawn, [0.5, 0.95], axis=1, keepdims=True)
    scale = np.maximum(high - middle, ROUNDING)
    return (middle + scale * np.quantile(((drawn - middle) / scale).max(axis=0), 0.95))[:, 0]


def _scaled(of_one_image: Strays, sample: Sample) -> Strays:
    return of_one_image / np.sqrt(sample.view_draws, dtype=np.float32)[:, None, None]


def _of_one_image(sample: Sample, seed: int, side: int = 0) -> Strays:
    """Times the root of the sample's size, which makes it the same for any size."""
    rows = _representatives(sample)
    cells = np.array([_cells(each[rows], ordered(each[rows])) for each in sample.values], np.int8)
    return _remembered(cells.tobytes(), len(rows), seed, side)


@lru_cache(maxsize=4)
def _remembered(cells: bytes, count: int, seed: int, side: int) -> Strays:
    """The sets of one comparison share their reference."""
    own = np.frombuffer(cells, np.int8).reshape(-1, count)
    draws = BOOTSTRAP_DRAWS if side else DRAWS
    sizes = np.sqrt((own < _CELLS).sum(axis=1), dtype=np.float32)[:, None, None]
    return (
        _strays(list(own), np.arange(count), _weights(seed, side, max(count, UNITS))[:draws])
        * sizes
    )


def _representatives(sample: Sample) -> Int[np.ndarray, " k"]:
    """Some rows, with enough of them for a view that few images have."""

    def spread(rows: np.ndarray, count: int) -> np.ndarray:
        rows = rows[:: -(-len(rows) // _MOST_RANKED)]
        places = np.linspace(0, len(rows) - 1, min(count, len(rows))).round().astype(int)
        return rows[np.argsort(sample.order[rows], kind="stable")[places]]

    total = len(sample.order)
    rows = spread(np.arange(0, total, -(-total // _MOST_RANKED)), UNITS)
    for values, count in zip(sample.values, sample.counts, strict=True):
        if np.count_nonzero(~np.isnan(values[rows])) < min(count, _LEAST_PER_VIEW):
            more = spread(np.flatnonzero(~np.isnan(values)), _LEAST_PER_VIEW)
            rows = np.append(rows, more[~np.isin(more, rows)])
    return rows


def _of_groups(sample: Sample, seed: int, side: int) -> Strays:
    units = pooled_units(sample.groups)
    cells = list(map(_cells, sample.values, sample.ordered))
    held = np.array([np.count_nonzero(np.bincount(units[each < _CELLS])) for each in cells])
    # Few groups understate their own noise, and one group says nothing of it.
    strays = _strays(cells, units, _weights(seed, side, UNITS))
    strays *= (1 + FEW_GROUPS / held).astype(np.float32)[:, None, None]
    if (held == 1).any():
        strays[held == 1] = np.roll(_of_one_image(sample, seed), 1, axis=1)[held == 1]
    return strays


def _cells(values: np.ndarray, own: np.ndarray) -> Int[np.ndarray, " n"]:
    """Each value's place among the quantiles of the sorted `own`. NaN lies past the last."""
    edges = own[(np.arange(1, _CELLS + 1) * len(own) - 1) // _CELLS]
    return np.where(np.isnan(values), _CELLS, edges[:-1].searchsorted(values)).astype(np.int8)


def _strays(cells: list[np.ndarray], units: np.ndarray, weights: np.ndarray) -> Strays:
    count, width = int(units.max()) + 1, _CELLS + 1
    tallies = [np.bincount(units * width + each, minlength=count * width) for each in cells]
    below = np.array(tallies, np.float32).reshape(-1, count, width)[..., :-1].cumsum(axis=2)
    total = below.sum(axis=1, keepdims=True)
    shares = (below - below[..., -1:] * (total / total[..., -1:])) / total[..., -1:]
    return weights[:, :count] @ np.pad(shares, ((0, 0), (0, 0), (1, 0)))


@lru_cache(maxsize=4)
def _weights(seed: int, side: int, count: int) -> Float[np.ndarray, "draws count"]:
    return np.random.default_rng([seed, side]).standard_normal((count, DRAWS), np.float32).T
