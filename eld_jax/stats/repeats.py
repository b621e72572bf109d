"""Rows of hashes that repeat."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int, Integer

_ODD_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_FILTER_BITS = 24
_CHUNK = 2**15
_HEAVIEST_PART = 20


def repeated_rows(words: Integer[np.ndarray, "n words"]) -> Int[np.ndarray, " k"]:
    """All but the first of each set of equal rows."""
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
    suspects = np.flatnonzero(is_suspect[low_bits])
    return np.delete(suspects, np.unique(_as_keys(words[suspects]), return_index=True)[1])


class Copies(NamedTuple):
    """`repeats` are all but one of each set of equal rows, and `draws` what the sample is worth."""

    repeats: Int[np.ndarray, " k"]
    draws: int


def count_copies(words: Integer[np.ndarray, "n words"]) -> Copies:
    """Equal rows are one draw. Draws of unequal weight are worth fewer, by Kish's formula.

    The most copied twentieth count as no heavier than the rest. Otherwise a set could hide any
    mismatch in its floor by repeating one image.
    """
    repeats = repeated_rows(words)
    distinct = len(words) - len(repeats)
    extra = np.sort(np.unique(_as_keys(words[repeats]), return_counts=True)[1])
    if len(extra) <= (heaviest := distinct // _HEAVIEST_PART + 1):
        return Copies(repeats, distinct)
    weights = 1.0 + extra.clip(max=extra[-heaviest - 1])
    single = distinct - len(extra)
    return Copies(repeats, round((single + weights.sum()) ** 2 / (single + weights @ weights)))


def joined_groups(
    groups: Int[np.ndarray, " n"], words: Integer[np.ndarray, "n words"]
) -> np.ndarray:
    """Equal rows all take the group of one of them."""
    _, firsts, inverse = np.unique(_as_keys(words), return_index=True, return_inverse=True)
    return groups[firsts[inverse]]


def _as_keys(words: Integer[np.ndarray, "n words"]) -> np.ndarray:
    return np.ascontiguousarray(words).view(f"V{words.itemsize * words.shape[1]}").ravel()
