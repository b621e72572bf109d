"""64-bit hashes that stand in for ids, as ten million of those would take gigabytes."""

from itertools import repeat

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from jaxtyping import Bool, UInt64

Keys = UInt64[np.ndarray, " n"]


def id_keys(ids: pa.Array, seed: int = 0) -> Keys:
    encoded = ids.cast(pa.large_binary()).to_numpy(zero_copy_only=False)
    return np.fromiter(map(xxhash.xxh3_64_intdigest, encoded, repeat(seed)), np.uint64, len(ids))


def row_keys(*columns: pa.Array) -> Keys:
    """Of several columns together."""
    texts = (each.cast(pa.string()) for each in columns)
    return id_keys(pc.binary_join_element_wise(*texts, "\0", null_handling="replace"))


def among(keys: Keys, ordered: Keys) -> Bool[np.ndarray, " n"]:
    if len(ordered) == 0:
        return np.zeros(len(keys), bool)
    return ordered.take(ordered.searchsorted(keys), mode="clip") == keys


class KeySet:
    """Sorted runs whose lengths at least double, so that adding stays cheap."""

    def __init__(self) -> None:
        self._runs: list[Keys] = []

    def add(self, keys: Keys) -> None:
        while self._runs and len(self._runs[-1]) <= 2 * len(keys):
            keys = np.concatenate([self._runs.pop(), keys])
        self._runs.append(np.sort(keys))

    def has(self, keys: Keys) -> Bool[np.ndarray, " n"]:
        return np.any([np.zeros(len(keys), bool), *(among(keys, run) for run in self._runs)], 0)
