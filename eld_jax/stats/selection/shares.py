"""Whole counts from weights."""

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from eld_jax.errors import InputError


def require_room(n: int, available: int) -> None:
    if n < 1:
        raise InputError(f"n must be at least 1, not {n}")
    if n > available:
        raise InputError(f"cannot pick {n:,} images from a pool of {available:,}")


def fill(weights: ArrayLike, n: int, capacities: ArrayLike) -> Float[np.ndarray, " k"]:
    """`n` shared out by weight. What a full source cannot take goes to the others, by weight."""
    room = np.asarray(capacities, np.float64)
    require_room(n, int(room.sum()))
    weights = np.maximum(np.asarray(weights, np.float64), 1e-12)
    is_full = np.zeros(len(room), bool)
    while not is_full.all():
        shares = weights * (n - room[is_full].sum()) / weights[~is_full].sum()
        if not (over := ~is_full & (shares > room)).any():
            return np.where(is_full, room, shares)
        is_full |= over
    return room


def apportion(
    weights: ArrayLike, n: int, capacities: ArrayLike, seed: int = 0
) -> Int[np.ndarray, " k"]:
    """`fill`, rounded by largest remainder. Equal remainders are drawn by lot."""
    exact = fill(weights, n, capacities).round(6)
    counts = np.floor(exact).astype(np.int64)
    lots = np.random.default_rng(seed).random(len(counts))
    counts[np.lexsort((lots, counts - exact))[: n - counts.sum()]] += 1
    return counts
