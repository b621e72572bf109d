"""The coverage method: a draw from the pool, tilted until it matches the reference."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from eld_jax.arguments import as_numbers, checked
from eld_jax.errors import InputError
from eld_jax.stats.arrays import Array, is_traced, namespace, sort, where_true
from eld_jax.stats.bits import Seed
from eld_jax.stats.distances.wasserstein import doubled_ranks
from eld_jax.stats.selection.limits import Limit, groups_of, within_limits
from eld_jax.stats.selection.methods import lowest
from eld_jax.stats.selection.picking import draw_lots
from eld_jax.stats.selection.shares import require_room
from eld_jax.stats.selection.spaces import (
    ContentSpace,
    Rows,
    Space,
    ViewSpace,
    level_of_rank,
    spread_sample,
)
from eld_jax.stats.selection.tilt import Spring, fit_tilt

# The tilt is fitted on a sample of a larger pool, which is narrowed by at most this much a round.
_FITTED, _NARROWING = 2**15, 16
_MOST_FITS = 4
_FITTED_PER_GROUP, _MOST_FITTED = 16, 2**18

Priorities = Float[Array, " k"]


class Quotas(NamedTuple):
    """Exactly `take[g]` of the rows that have the code `g`."""

    codes: Int[np.ndarray, " k"]
    take: Int[np.ndarray, " g"]


@checked
def cover(
    views: Float[Array, "p v"],
    n: int,
    *,
    reference: Float[Array, "m v"],
    features: Float[Array, "p d"] | None = None,
    reference_features: Float[Array, "r d"] | None = None,
    seed: Seed = 0,
) -> Int[Array, " n"]:
    """The indices of `n` rows that match the reference in every column, in increasing order.

    Works under `jit`, with `n` static.

    Args:
        views: A column for each view. NaN marks an image that lacks one.
        features: Embeddings, to be matched to `reference_features` as well.
    """
    import jax

    if (features is None) != (reference_features is None):
        raise InputError("give both features and reference_features, or neither")
    given = views, reference, features, reference_features
    xp = namespace(*given, seed)
    x, y = _pair(views, reference, "views", xp)
    require_room(n := operator.index(n), len(x))
    if xp is np and np.isnan(y).all(axis=0).any():
        raise InputError("a column of the reference has no values")
    levels = [_levels(xp.append(own, real), real) for own, real in zip(x.T, y.T, strict=True)]
    rows = xp.arange(len(x), dtype=np.int32)
    spaces: list[Space] = [
        ViewSpace.of([each[: len(x)] for each in levels], [each[len(x) :] for each in levels])
    ]
    if features is not None:
        own, real = (each.astype(np.float32) for each in _pair(*given[2:], "features", xp))
        if len(own) != len(x):
            raise InputError(f"there are views of {len(x):,} images, and features of {len(own):,}")
        if xp is np and not (len(real) > 1 and np.isfinite(own.sum() + real.sum())):
            raise InputError("features must be finite, with those of at least two real images")
        spaces.append(ContentSpace.of(lambda some: [(some, own[some])], rows, real, seed))
    return jax.device_put(covering(spaces, rows, n, seed)[0])


def _pair(own: Any, real: Any, name: str, xp: Any) -> tuple[Array, Array]:
    x, y = (each if is_traced(each) else as_numbers(each, name) for each in (own, real))
    if x.ndim != 2 or x.shape[1:] != y.shape[1:] or not (x.size and y.size):
        raise InputError(
            f"{name} and their reference must be [n, k] and [m, k], "
            f"not {list(x.shape)} and {list(y.shape)}"
        )
    dtype = xp.result_type(x, y, np.float32)
    return xp.asarray(x, dtype), xp.asarray(y, dtype)


def _levels(values: Float[Array, " p"], real: Float[Array, " m"]) -> Array:
    """The reference's NaNs are sorted last, and its ranks stretched over their room."""
    xp, m = namespace(values, real), real.size
    known = 2 * xp.sum(~xp.isnan(real))
    ordered = sort(xp.nan_to_num(real, nan=xp.finfo(real.dtype).max))
    doubled = xp.minimum(doubled_ranks(xp.nan_to_num(values), ordered), known)
    stretched = xp.round(doubled / known * (2 * m)).astype(np.int32)
    return xp.asarray(level_of_rank(m))[xp.where(xp.isnan(values), -1, stretched)]


def covering(
    spaces: Sequence[Space], rows: Rows, n: int, seed: Seed, quotas: Quotas | None = None
) -> tuple[Rows, Priorities]:
    """The places of `n` among the rows, and how much each row was wanted."""
    kept = max(n, len(rows) // _NARROWING) if len(rows) > _FITTED else n
    own = quotas and _scaled(quotas, kept / n)
    priorities = _priorities(spaces, rows, kept, seed, own)
    places = _best(priorities, own) if own else where_true(lowest(-priorities, kept, seed), kept)
    if kept > n:
        quotas = quotas and quotas._replace(codes=quotas.codes[places])
        places = places[covering(spaces, rows[places], n, seed + 1, quotas)[0]]
    return places, priorities


def covering_within(
    limits: Sequence[Limit], spaces: Sequence[Space], rows: Rows, n: int, seed: int
) -> Bool[np.ndarray, " k"]:
    """If a limit is broken, the least wanted images give way, and the tilt is fitted again.

    Only counts that are at their limits are held in that fit, so it may break other limits in turn.
    """
    quotas, are_held = None, [np.zeros(len(limit.low), bool) for limit in limits]
    for fit in range(1, _MOST_FITS + 1):
        places, priorities = covering(spaces, rows, n, seed, quotas)
        chosen = np.zeros(len(rows), bool)
        chosen[places] = True
        if all(limit.holds(chosen) for limit in limits):
            break
        standing = (priorities - priorities.min()) / (np.ptp(priorities) or 1)
        chosen = within_limits(chosen, standing, limits, even=False, seed=seed)
        for limit, is_held in zip(limits, are_held, strict=True):
            counts = np.bincount(limit.codes[chosen], minlength=len(is_held))
            is_held |= (counts == limit.high) | ((counts == limit.low) & (counts > 0))
            is_held |= fit == _MOST_FITS - 1
        # The codes that are not held all take the first of them.
        merged = [
            limit._replace(codes=np.where(is_held[limit.codes], limit.codes, is_held.argmin()))
            for limit, is_held in zip(limits, are_held, strict=True)
        ]
        codes_of_groups, group = groups_of(merged)
        quotas = Quotas(group, np.bincount(group[chosen], minlength=len(codes_of_groups[0])))
    return chosen


def _scaled(quotas: Quotas, factor: float) -> Quotas:
    sizes = np.bincount(quotas.codes, minlength=len(quotas.take))
    return quotas._replace(take=np.minimum(np.ceil(quotas.take * factor), sizes).astype(int))


def _priorities(
    spaces: Sequence[Space], rows: Rows, n: int, seed: Seed, quotas: Quotas | None
) -> Priorities:
    xp = namespace(rows, seed)
    odds = (draw_lots(len(rows), seed, xp) >> 9).astype(np.float32) + 0.5
    priorities = xp.log(odds / (2**23 - odds))
    if quotas is None:
        sample = spread_sample(len(rows), _FITTED, seed)
        groups, shares = np.zeros(len(sample), np.int32), np.array([n / len(rows)])
        order = np.arange(len(sample))
    else:
        count = np.clip(_FITTED_PER_GROUP * len(quotas.take), _FITTED, _MOST_FITTED)
        sample = spread_sample(len(rows), count, seed)
        groups = quotas.codes[sample][order := np.argsort(quotas.codes[sample], kind="stable")]
        shares = quotas.take / np.bincount(quotas.codes, minlength=len(quotas.take)).clip(1)
    features = xp.hstack([space.features(rows[sample]) for space in spaces])
    springs = [space.spring for space in spaces]
    spring = Spring(*map(np.concatenate, zip(*springs, strict=True)))
    tilt = fit_tilt(features[order], priorities[sample][order], groups, shares, spring)
    parts = xp.split(tilt, np.cumsum([len(each.slack) for each in springs[:-1]], dtype=int))
    for space, part in zip(spaces, parts, strict=True):
        priorities += space.pull(part, rows)
    return priorities


def _best(priorities: Priorities, quotas: Quotas) -> Rows:
    order = np.argsort(quotas.codes * (np.ptp(priorities).astype(float) + 1) - priorities)
    sizes = np.bincount(quotas.codes, minlength=len(quotas.take))
    runs = np.stack([quotas.take, sizes - quotas.take], axis=1).ravel()
    return np.sort(order[np.repeat(np.tile([True, False], len(sizes)), runs)])
