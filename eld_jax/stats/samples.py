"""Check and sort the two samples that every statistic starts from."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from eld_jax.errors import InputError

Energies = Float[ArrayLike, " n"]
Reference = Float[ArrayLike, " m"]
Result = TypeVar("Result")
Size = int | Int[Array, ""]

_PADDED_SIZES = (2**12, 2**15, 2**18)
_LARGEST_PADDED = _PADDED_SIZES[-1]


def order_keys(values: Float[Array, " n"]) -> Int[Array, " n"]:
    """Integers in the order of these finite values. Both zeros get the same one."""
    return _reflect_negatives(values.view(f"int{8 * values.dtype.itemsize}"))


def _reflect_negatives(bits: Int[Array, " n"]) -> Int[Array, " n"]:
    """From sign and magnitude to two's complement, or back."""
    return jnp.where(bits < 0, jnp.iinfo(bits.dtype).min - bits, bits)


@jax.custom_jvp
def _sort(values: Float[Array, " n"]) -> Float[Array, " n"]:
    """`jnp.sort` for finite values. On a CPU, XLA sorts integers several times faster."""
    return _reflect_negatives(jax.lax.sort(order_keys(values), is_stable=False)).view(values.dtype)


@_sort.defjvp
def _sort_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    order = jnp.argsort(primals[0])
    return primals[0][order], tangents[0][order]


sort = jax.jit(_sort)


def padded(energies: Energies) -> tuple[Any, int]:
    """The sample with its largest value repeated up to a round size, and its own size.

    Samples of many sizes then share one compilation. Sorting leaves the padding at the end.
    """
    values = _checked(energies, "energies")
    if isinstance(values, jax.core.Tracer) or values.size > _LARGEST_PADDED:
        return values, values.size
    size = next(size for size in _PADDED_SIZES if size >= values.size)
    return np.pad(values, (0, size - values.size), "maximum"), values.size


def on_samples(
    statistic: Callable[[Array, Array], Result], energies: Energies, reference: Reference
) -> Result:
    """Apply `statistic` to two checked samples.

    NumPy values that float32 would round are computed in float64, as rounding makes false ties.
    Traced values cannot be refused, so one that is not finite makes the float results NaN.
    """
    if reference is None:
        raise InputError("there is no reference: give the energies of real images")
    samples = [_checked(energies, "energies"), _checked(reference, "reference")]
    traced = any(isinstance(sample, jax.core.Tracer) for sample in samples)
    widen = not traced and any(map(_needs_float64, samples))
    usual = jax.dtypes.canonicalize_dtype(float)
    with jax.enable_x64() if widen else nullcontext():
        dtype = jax.dtypes.canonicalize_dtype(float)
        x, y = (jnp.asarray(sample, dtype) for sample in samples)
        result = statistic(x, y)

        def finish(leaf: Array) -> Array:
            if not jnp.issubdtype(leaf.dtype, jnp.floating):
                return leaf
            if traced:
                leaf = jnp.where(jnp.isfinite(x).all() & jnp.isfinite(y).all(), leaf, jnp.nan)
            return leaf.astype(usual)

        return jax.tree.map(finish, result)


def _checked(sample: Any, role: str) -> Any:
    traced = isinstance(sample, jax.core.Tracer)
    values = sample if traced else np.asarray(sample)
    if values.size == 0 or values.shape[:1] not in ((), (values.size,)):
        raise InputError(f"{role} must be a non-empty vector, not of shape {values.shape}")
    if not traced and not (finite := np.isfinite(values)).all():
        raise InputError(f"{role} has a value that is not finite, at index {finite.argmin()}")
    return values.reshape(-1)


def _needs_float64(values: np.ndarray) -> bool:
    if np.can_cast(values.dtype, np.float32):
        return False
    with np.errstate(over="ignore"):
        return bool((values.astype(np.float32) != values).any())
