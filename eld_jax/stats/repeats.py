"""Rows of hashes that repeat."""

import numpy as np
from jaxtyping import Int, Integer

from eld_jax.stats.arrays import Array, is_traced

_ODD_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_FILTER_BITS = 24
_CHUNK = 2**15


def count_duplicates(hashes: Integer[Array, "n words"]) -> Int[Array, ""]:
    """How many rows repeat an earlier one. A 128-bit hash is a row of four `uint32`."""
    import jax

    if not is_traced(hashes):
        return jax.device_put(len(repeated_rows(np.asarray(hashes))))
    columns = jax.lax.sort(tuple(hashes.T), num_keys=hashes.shape[1], is_stable=False)
    ordered = jax.numpy.stack(columns)
    return (ordered[:, 1:] == ordered[:, :-1]).all(axis=0).sum()


def repeated_rows(words: Integer[np.ndarray, "n words"], seed: int = 0) -> Int[np.ndarray, " k"]:
    """All but one of each set of equal rows. Which one stays is drawn by lot."""
    # One key sorts a hundred times faster than whole rows do, and leaves few rows to compare.
    keys = np.zeros(len(words), np.uint64)
    for start in range(0, len(words), _CHUNK):
        some = keys[start : start + _CHUNK]
        for word in words[start : start + _CHUNK].T:
            some *= _ODD_MULTIPLIER
            some += word.astype(np.uint64)
    low_bits = keys.astype(np.uint32) & (2**_FILTER_BITS - 1)
    keys.sort()
    is_suspect = np.zeros(2**_FILTER_BITS, bool)
    is_suspect[keys[1:][keys[1:] == keys[:-1]] & (2**_FILTER_BITS - 1)] = True
    suspects = np.random.default_rng(seed).permutation(np.flatnonzero(is_suspect[low_bits]))
    rows = np.ascontiguousarray(words[suspects]).view(f"V{words.itemsize * words.shape[1]}")
    return np.delete(suspects, np.unique(rows, return_index=True)[1])
