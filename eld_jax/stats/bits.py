"""Seeded random bits that are the same in NumPy and in JAX, so that `jit` changes no result."""

import math
from functools import lru_cache

import numpy as np
from jaxtyping import Int, UInt32

from eld_jax.stats.arrays import Array, is_traced, namespace

Seed = int | Int[Array, ""]

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = 0x1BD11BDA


def random_bits(seed: Seed, shape: tuple[int, ...], stream: int = 0) -> UInt32[Array, "*shape"]:
    """Stream 0 is what `jax.random.bits` gives for this seed: Threefry (Salmon et al., 2011)."""
    if is_traced(seed):
        return _threefry(seed, shape, stream)
    return _remembered(int(seed) % 2**32, shape, stream)


def _threefry(seed: Seed, shape: tuple[int, ...], stream: int) -> UInt32[Array, "*shape"]:
    xp = namespace(seed)
    first, second = xp.full(1, stream, xp.uint32), xp.asarray(seed).astype(xp.uint32).reshape(1)
    keys = first, second, first ^ second ^ xp.uint32(_PARITY)
    high, low = first, xp.arange(math.prod(shape), dtype=xp.uint32) + second
    for block in range(1, 6):
        for rotation in _ROTATIONS[(block - 1) % 2]:
            high = high + low
            low = (low << rotation | low >> (32 - rotation)) ^ high
        high, low = high + keys[block % 3], low + keys[(block + 1) % 3] + np.uint32(block)
    return (high ^ low).reshape(shape)


_remembered = lru_cache(maxsize=4)(_threefry)
