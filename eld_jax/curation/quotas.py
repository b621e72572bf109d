"""Caps per source and quotas per label, as numbers of images."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, Literal

import numpy as np
from jaxtyping import Int

from eld_jax.errors import InputError
from eld_jax.stats.selection.limits import Limit
from eld_jax.stats.selection.shares import apportion
from eld_jax.table.columns import Column

# A whole number counts images, and a float is a share of the selection. `None` names all the rest.
Amount = int | float
Cap = Amount | Mapping[str | None, Amount]
Quota = Cap | Literal["equal"]

_LISTED = 10


def by_names(given: Any, names: Sequence[str], numbers: Mapping[str, str]) -> Any:
    """A class answers to its number as well as to its name."""
    if not isinstance(given, Mapping):
        return given
    keys = [None if key is None else str(key) for key in given]
    keys = [key if key is None or key in names else numbers.get(key, key) for key in keys]
    if len(set(keys)) < len(keys):
        raise InputError("one class is given twice, by its name and by its number")
    return dict(zip(keys, given.values(), strict=True))


def _amounts(given: Cap, names: Sequence[str], n: int, what: str) -> Int[np.ndarray, " k"]:
    """For each name, or -1 where none is given."""
    named = dict(given) if isinstance(given, Mapping) else {None: given}

    def count(amount: Amount) -> int:
        is_share = isinstance(amount, float)
        if not isinstance(amount, Real) or not 0 <= amount <= (1 if is_share else math.inf):
            raise InputError(f"{amount!r} is neither a number of images nor a share from 0 to 1")
        return math.floor(amount * n + 1e-6) if is_share else min(int(amount), 2**31)

    if unknown := [name for name in named if name is not None and name not in names]:
        listed = ", ".join(names[:_LISTED]) + (", ..." if len(names) > _LISTED else "")
        raise InputError(f"there is no {what} {unknown[0]!r}; the pool has {listed}")
    counts = {name: count(amount) for name, amount in named.items()}
    return np.array([counts.get(name, counts.get(None, -1)) for name in names])


def source_limit(
    cap: Cap | None, codes: Int[np.ndarray, " p"], names: Sequence[str], n: int
) -> Limit:
    most = np.bincount(codes, minlength=len(names))
    if cap is not None:
        caps = _amounts(cap, names, n, "source")
        most = np.where(caps < 0, most, np.minimum(most, caps))
        if most.sum() < n:
            raise InputError(f"the caps leave {most.sum():,} images, and {n:,} are asked for")
    return Limit(codes, np.zeros_like(most), most)


def label_limit(quota: Quota, labels: Column, n: int, seed: int) -> Limit:
    """`equal` shares `n` out as evenly as the labels' sizes allow. Any other quota is exact."""
    sizes = np.bincount(labels.codes, minlength=len(labels.values))
    if isinstance(quota, str) and quota == "equal":
        counts = apportion(np.ones(len(sizes)), n, sizes, seed)
        return Limit(labels.codes, counts, counts)
    counts = _amounts(quota, labels.values, n, "label")
    if (over := counts > sizes).any():
        first = over.argmax()
        raise InputError(
            f"the quota of {labels.values[first]!r} is {counts[first]:,}, and the pool has "
            f"{sizes[first]:,} usable images of it"
        )
    low, high = counts.clip(0), np.where(counts < 0, sizes, counts)
    if not low.sum() <= n <= high.sum():
        total = f"ask for {low.sum():,}" if low.sum() > n else f"allow {high.sum():,}"
        raise InputError(f"the quotas {total} images, and n is {n:,}")
    return Limit(labels.codes, low, high)
