"""`jnp.sort` for finite values. On a CPU, XLA sorts integers several times faster than floats."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int


def _reflect_negatives(bits: Int[Array, " n"]) -> Int[Array, " n"]:
    """From sign and magnitude to two's complement, or back."""
    return jnp.where(bits < 0, jnp.iinfo(bits.dtype).min - bits, bits)


@jax.custom_jvp
def traced_sort(values: Float[Array, " n"]) -> Float[Array, " n"]:
    if values.dtype != jnp.float32:  # A TPU cannot view 64 bits as an integer.
        return jnp.sort(values)
    keys = jax.lax.sort(_reflect_negatives(values.view(jnp.int32)), is_stable=False)
    return _reflect_negatives(keys).view(jnp.float32)


@traced_sort.defjvp
def _sort_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    order = jnp.argsort(primals[0])
    return primals[0][order], tangents[0][order]
