"""Clusters of copies among any number of signatures, in near-linear time.

Each round sorts the images by a few bits of their hashes, and checks those that land together.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from jaxtyping import Bool, Int, Integer, UInt64

from eld_jax.stats.copies.signatures import HASH_BITS, Signatures, are_copies, distances, has_edges
from eld_jax.threads import available_cores, in_order

# Each image's label is the first image of its cluster.
Labels = Int[np.ndarray, " n"]
Pairs = Int[np.ndarray, "2 k"]
Places = Int[np.ndarray, " k"]

# Hashes further apart are not checked.
_MOST_BITS = 80
# There are enough rounds to miss only this share of pairs that are this far apart, within limits.
_FAR_BITS, _MISSED = 56, 0.002
_FEWEST_ROUNDS, _MOST_SORTED = 48, 16_000_000
# Among images that land together, each is checked against this many of the next.
_WINDOW = 8
_CHUNK, _SORTED_CHUNK = 2**14, 2**16
_THREADS_FROM, _MOST_THREADS = 50_000, 4
_MIXERS = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F], np.uint64)


def exact_labels(identities: Integer[np.ndarray, "n 4"]) -> Labels:
    """Of 128-bit hashes."""
    words = np.ascontiguousarray(identities).view(np.uint64)
    labels = np.arange(len(words), dtype=np.int32)

    def are_equal(a: Places, b: Places) -> np.ndarray:
        return (words.take(a, axis=0) == words.take(b, axis=0)).all(axis=1)

    # Only part of a key is sorted on, so unequal rows could keep equal ones apart.
    for mixer in _MIXERS:
        keys = (words[:, 0] * mixer + words[:, 1]) * mixer
        labels = joined(labels, _neighbours(keys, labels, are_equal))
    return labels


def cluster(signatures: Signatures, exact: Labels) -> Labels:
    """Copies of copies are in one cluster. `exact` says which images are the same already."""
    is_wanted = exact == np.arange(len(exact))
    for start in range(0, len(exact), _CHUNK):
        is_wanted[start : start + _CHUNK] &= has_edges(signatures.edges[start : start + _CHUNK])
    rows = np.flatnonzero(is_wanted).astype(np.int32)
    if len(rows) < 2:
        return exact

    def are_alike(a: Places, b: Places) -> np.ndarray:
        a, b = rows[a], rows[b]
        found = distances(*(signatures.hashes.take(each, axis=0) for each in (a, b))) <= _MOST_BITS
        if found.any():
            found[found] = are_copies(signatures.take(a[found]), signatures.take(b[found]))
        return found

    def search(known: Labels, masks: np.ndarray, words: list[int]) -> Pairs:
        return _neighbours(_keys(signatures.hashes, rows, masks, words), known, are_alike)

    own = np.arange(len(rows), dtype=np.int32)
    # A round that starts late knows of more pairs and skips them, which does not change the result.
    jobs = (partial(search, own, *draw) for draw in _rounds(len(rows)))
    threads = min(available_cores(), _MOST_THREADS)
    for pairs in in_order(jobs, threads) if len(rows) > _THREADS_FROM else (job() for job in jobs):
        own = joined(own, pairs)
    labels = exact.copy()
    labels[rows] = rows[own]
    return labels[exact]


def first_of_each(values: Integer[np.ndarray, " n"]) -> Labels:
    """Labels, from any numbers that are equal within a cluster."""
    firsts = np.zeros(values.max(initial=0) + 1, np.int32)
    firsts[values] = len(values)
    np.minimum.at(firsts, values, np.arange(len(values), dtype=np.int32))
    return firsts[values]


def count_clusters(labels: Labels) -> int:
    """An image with no copy is a cluster too."""
    return int(np.count_nonzero(labels == np.arange(len(labels), dtype=labels.dtype)))


def joined(labels: Labels, pairs: Pairs) -> Labels:
    """With the clusters of each pair made one."""
    ends = labels[pairs]
    if (ends := ends[:, ends[0] != ends[1]]).size == 0:
        return labels
    from scipy.sparse import coo_array, csgraph  # Slow to import, and most sets have no copies.

    is_touched = np.zeros(len(labels), bool)
    is_touched[ends] = True
    renamed, touched = np.arange(len(labels), dtype=labels.dtype), np.flatnonzero(is_touched)
    renamed[touched] = np.arange(len(touched))
    a, b = renamed[ends]
    graph = coo_array((np.ones(len(a), bool), (a, b)), shape=(len(touched),) * 2)
    parts = csgraph.connected_components(graph, directed=False)[1]
    renamed[touched] = touched[first_of_each(parts)]
    return renamed[labels]


def _rounds(count: int) -> Iterator[tuple[UInt64[np.ndarray, " 2"], list[int]]]:
    """Masks for a word that a mirror keeps and for one that it inverts, and those words."""
    bits, rng = count.bit_length(), np.random.default_rng(0)
    needed = math.log(_MISSED) / math.log1p(-((1 - _FAR_BITS / HASH_BITS) ** (bits + 1)))
    for index in range(min(math.ceil(needed), max(_FEWEST_ROUNDS, _MOST_SORTED // count))):
        kept, inverted = np.uint64(1) << rng.random((2, 64)).argsort().astype(np.uint64)
        masks = kept[: bits // 2 + 1].sum(), inverted[: (bits + 1) // 2].sum()
        yield np.array(masks), [index % 2, 2 + index // 2 % 2]


def _keys(hashes: np.ndarray, rows: Places, masks: np.ndarray, words: list[int]) -> np.ndarray:
    """It takes the lesser of the bits and their inverse, so a mirror image has the same key."""
    keys = np.empty(len(rows), np.uint64)
    for start in range(0, len(rows), _CHUNK):
        some = hashes.take(rows[start : start + _CHUNK], axis=0)
        kept, inverted = some[:, words[0]] & masks[0], some[:, words[1]] & masks[1]
        np.minimum(inverted, inverted ^ masks[1], out=inverted)
        kept *= _MIXERS[0]
        kept += inverted
        kept ^= kept >> np.uint64(32)
        np.multiply(kept, _MIXERS[1], out=keys[start : start + _CHUNK])
    return keys


def _neighbours(
    keys: UInt64[np.ndarray, " n"],
    known: Labels,
    are_alike: Callable[[Places, Places], Bool[np.ndarray, " k"]],
) -> Pairs:
    """Pairs that share their keys' high bits, are alike, and are not known. It spoils `keys`."""
    # With its place in its low bits, a key sorts many times faster than `argsort` would do it.
    low = np.uint64(2 ** len(keys).bit_length() - 1)
    for start in range(0, len(keys), _CHUNK):
        some = keys[start : start + _CHUNK]
        some &= ~low
        some |= np.arange(start, start + len(some), dtype=np.uint64)
    keys.sort()
    found = [np.empty((2, 0), np.int32)]

    def check(pairs: Pairs) -> np.ndarray:
        is_joined = known.take(pairs[0]) == known.take(pairs[1])
        new = pairs[:, unknown := np.flatnonzero(~is_joined)]
        is_joined[unknown] = (are := are_alike(*new))
        found.append(new[:, are])
        return is_joined

    for start in range(0, len(keys), _SORTED_CHUNK):
        some = keys[start : start + _SORTED_CHUNK + _WINDOW]
        is_with_next = np.append((some[1:] ^ some[:-1]) <= low, False)
        places, firsts = (some & low).astype(np.int32), np.flatnonzero(is_with_next)
        # In a heap of one image, each is joined to the next, and nothing more need be checked.
        is_break = np.ones(len(some), bool)
        is_break[firsts + 1] = ~check(places.take([firsts, firsts + 1]))
        chains, further = is_break.cumsum(dtype=np.int32), []
        for gap in range(2, _WINDOW + 1):
            firsts = firsts[is_with_next[firsts + gap - 1]]
            apart = firsts[chains[firsts] != chains[firsts + gap]]
            further.append(places.take([apart, apart + gap]))
        check(np.hstack(further))
    return np.hstack(found)
