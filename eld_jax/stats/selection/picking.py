"""Pick a given number from each cell of a large pool, at random, without sorting the pool."""

import numpy as np
from jaxtyping import Bool, Int, UInt32

from eld_jax.stats.arrays import Array, namespace, tally
from eld_jax.stats.bits import Seed, random_bits

_MIXING_ROUNDS = 3
_MAX_COUNTERS = 2**22


def draw_lots(size: int, seed: Seed, xp: Array) -> UInt32[Array, " size"]:
    """Random numbers that all differ, as every step can be undone."""
    lots = xp.arange(size, dtype=xp.uint32)
    for offset, multiplier in random_bits(seed, (_MIXING_ROUNDS, 2)):
        lots += offset
        lots *= multiplier | 1
        lots ^= lots >> 15
    return lots


def pick(cells: Int[Array, " p"], take: Int[Array, " c"], seed: Seed) -> Bool[Array, " p"]:
    """The `take[c]` members of each cell with the lowest lots.

    Each cell's threshold is found a few bits at a time, from counts of the lots' next digit.
    """
    xp = namespace(cells, take, seed)
    bits = next((b for b in (8, 4, 2) if take.size << b <= _MAX_COUNTERS), 1)
    all_lots, all_cells = draw_lots(cells.size, seed, xp), xp.asarray(cells, xp.int32)
    lots, cells, is_undecided = all_lots, all_cells, None
    threshold, wanted = xp.zeros(take.size, xp.uint32), take
    for shift in range(32 - bits, -1, -bits):
        counters = (cells << bits) + ((lots >> shift) & (2**bits - 1)).astype(xp.int32)
        counts = tally(counters, take.size << bits, is_undecided)
        through = xp.cumsum(counts.reshape(take.size, -1), axis=1)
        is_short = through < wanted[:, None]
        threshold = threshold | (is_short.sum(axis=1).astype(xp.uint32) << shift)
        wanted = wanted - through.max(axis=1, where=is_short, initial=0)
        agrees = (lots ^ threshold[cells]) >> shift == 0
        if xp is np:  # Traced arrays cannot shrink.
            lots, cells = lots[agrees], cells[agrees]
        else:
            is_undecided = agrees.astype(xp.int32)
    return (all_lots <= threshold[all_cells]) & (take > 0)[all_cells]
