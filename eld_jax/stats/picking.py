"""Pick a given number from each cell of a large pool, at random, without sorting the pool."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, PRNGKeyArray, UInt32

_MIXING_ROUNDS = 3
_MAX_COUNTERS = 2**22


def _lots(size: int, key: PRNGKeyArray) -> UInt32[Array, " size"]:
    """Random numbers that all differ, as every step can be undone."""
    lots = jnp.arange(size, dtype=jnp.uint32)
    for offset, multiplier in jax.random.bits(key, (_MIXING_ROUNDS, 2), jnp.uint32):
        lots = (lots + offset) * (multiplier | 1)
        lots ^= lots >> 15
    return lots


def pick(cells: Int[Array, " p"], take: Int[Array, " c"], key: PRNGKeyArray) -> Bool[Array, " p"]:
    """The `take[c]` members of each cell with the lowest lots.

    Each cell's threshold is found a few bits at a time, from counts of the lots' next digit.
    """
    bits = next((b for b in (8, 4, 2) if take.size << b <= _MAX_COUNTERS), 1)
    lots, cells = _lots(cells.size, key), cells.astype(jnp.int32)

    def refine(done: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        threshold, wanted = state
        shift = (32 - bits * (done + 1)).astype(jnp.uint32)
        digit = (lots ^ threshold[cells]) >> shift  # Under 2^bits while the higher digits agree.
        counter = jnp.where(
            digit >> bits == 0, (cells << bits) + digit.astype(jnp.int32), 2**31 - 1
        )
        counts = jnp.zeros(take.size << bits, jnp.int32).at[counter].add(1, mode="drop")
        through = jnp.cumsum(counts.reshape(take.size, -1), axis=1, dtype=jnp.int32)
        is_short = through < wanted[:, None]
        threshold |= is_short.sum(axis=1).astype(jnp.uint32) << shift
        return threshold, wanted - through.max(axis=1, where=is_short, initial=0)

    start = jnp.zeros(take.size, jnp.uint32), take.astype(jnp.int32)
    threshold, _ = jax.lax.fori_loop(0, 32 // bits, refine, start)
    return (lots <= threshold[cells]) & (take > 0)[cells]


def positions(chosen: Bool[Array, " p"], n: int) -> Int[Array, " n"]:
    return jnp.flatnonzero(chosen, size=n).astype(jnp.int32)
