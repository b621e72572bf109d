"""Check the two samples that every statistic starts from, and run it where they are."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import numpy as np
from jaxtyping import Float, Int

from eld_jax.arguments import as_numbers
from eld_jax.errors import InputError
from eld_jax.narrowing import in_32_bits
from eld_jax.stats.arrays import Array, is_traced

Energies = Float[Array, " n"]
Reference = Float[Array, " m"]
Scalar = Float[Array, ""]
Size = int | Int[Array, ""]
Result = TypeVar("Result")


def on_host(energies: Energies, reference: Reference) -> tuple[np.ndarray, np.ndarray]:
    """In float64 unless both fit float32, as rounding makes false ties."""
    x, y = _checked(energies, "energies"), _checked(reference, "reference")
    dtype = np.result_type(x, y, np.float32)
    return x.astype(dtype, copy=False), y.astype(dtype, copy=False)


@in_32_bits
def on_samples(
    statistic: Callable[..., Result],
    energies: Energies,
    reference: Reference,
    *others: Any,
    **static: Any,
) -> Result:
    """A public statistic: `statistic(x, y, *others, **static)` on checked samples, as JAX arrays.

    Traced values cannot be refused, so one that is not finite makes the float results NaN.
    """
    import jax

    if reference is None:
        raise InputError("there is no reference: give the energies of real images")
    if not is_traced(energies, reference, *others):
        result = statistic(*on_host(energies, reference), *others, **static)
        return jax.tree.map(lambda leaf: jax.device_put(np.asarray(leaf)), result)
    jnp = jax.numpy
    x, y = (
        jnp.asarray(_checked(sample, role), float)
        for sample, role in ((energies, "energies"), (reference, "reference"))
    )
    is_finite = jnp.isfinite(x).all() & jnp.isfinite(y).all()
    return jax.tree.map(
        lambda leaf: jnp.where(is_finite, leaf, jnp.nan) if leaf.dtype.kind == "f" else leaf,
        _compiled(statistic, tuple(static))(x, y, *others, **static),
    )


@cache
def _compiled(statistic: Callable[..., Result], static: tuple[str, ...]) -> Callable[..., Result]:
    import jax

    return jax.jit(statistic, static_argnames=static)


def _checked(sample: Any, role: str) -> Array:
    values = sample if is_traced(sample) else as_numbers(sample, role)
    if values.size == 0 or values.shape[:1] not in ((), (values.size,)):
        raise InputError(f"{role} must be a non-empty vector, not of shape {values.shape}")
    if not is_traced(sample) and not (finite := np.isfinite(values)).all():
        raise InputError(f"{role} has a value that is not finite, at index {finite.argmin()}")
    return values.reshape(-1)
