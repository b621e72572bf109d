"""The count of repeated hashes, under `jit` too."""

import jax
from jaxtyping import Int, Integer

from eld_jax.arguments import as_array
from eld_jax.errors import InputError
from eld_jax.narrowing import in_32_bits
from eld_jax.stats.arrays import Array, is_traced
from eld_jax.stats.repeats import repeated_rows


@in_32_bits
def count_duplicates(hashes: Integer[Array, "n words"]) -> Int[Array, ""]:
    """How many rows repeat an earlier one. A 128-bit hash is a row of four `uint32`."""
    hashes = hashes if is_traced(hashes) else as_array(hashes)
    if hashes.ndim != 2 or hashes.dtype.kind not in "iu":
        raise InputError(f"hashes are integers [n, words], not {hashes.dtype} {list(hashes.shape)}")
    if not is_traced(hashes):
        return jax.device_put(len(repeated_rows(hashes)))
    columns = jax.lax.sort(tuple(hashes.T), num_keys=hashes.shape[1], is_stable=False)
    ordered = jax.numpy.stack(columns)
    return (ordered[:, 1:] == ordered[:, :-1]).all(axis=0).sum()
